"""`wrap`: communicators, windows and files of mpi4py's that take any message."""
