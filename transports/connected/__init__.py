"""Communicators on which every rank uses this library, so large messages can go their own way."""
