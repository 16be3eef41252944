"""What NVIDIA's driver adds to a GPU: contexts, graphs, IPC, pinning and flags."""
