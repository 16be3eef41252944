"""The public calls that move a message's bytes."""
