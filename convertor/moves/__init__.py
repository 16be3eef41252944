"""What a memcpy module is given: programs, the moves of their bytes, and instructions."""
