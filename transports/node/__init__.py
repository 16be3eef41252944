"""What the ranks of one node can share."""
