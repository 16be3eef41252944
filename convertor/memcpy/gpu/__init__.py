"""A GPU through CuPy's API alone, which is the same for NVIDIA's and AMD's."""
