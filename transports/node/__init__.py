"""The runtime under requests, plans and `connect`: waits, pending work, and what a node shares."""
