from ..messages.region import Region

class Packer:
    region: Region
    nbytes: int
