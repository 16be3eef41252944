"""The API that this process drives its GPUs with. A build of CuPy serves one vendor."""

from cupy.cuda import runtime

from ... import settings

API = "hip" if runtime.is_hip or settings.forces_hip() else "cuda"
