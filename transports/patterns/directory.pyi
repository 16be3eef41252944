import numpy as np
from numpy.typing import NDArray

from datatypes.layout import Indices

def keepers_of(ids: Indices, size: int) -> NDArray[np.int32]: ...
def find_owners(ids: Indices, rows: Indices) -> Indices: ...
