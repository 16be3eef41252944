"""Any object that a user passes as a message, as a `Region`."""
