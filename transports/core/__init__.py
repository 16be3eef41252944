"""Messages as arguments of MPI's calls, and the requests that unpack them."""
