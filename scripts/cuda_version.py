"""Prints the newest CUDA that both the NVIDIA driver and CuPy support: 13, 12 or none."""

import ctypes

version = ctypes.c_int()
try:
    ctypes.CDLL("libcuda.so.1").cuDriverGetVersion(ctypes.byref(version))
except OSError:
    print("none")
else:
    major = version.value // 1000
    print(min(major, 13) if major >= 12 else "none")
