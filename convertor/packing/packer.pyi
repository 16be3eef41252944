from typing_extensions import disjoint_base

from ..messages.region import Region

@disjoint_base
class Packer:
    region: Region
    nbytes: int
