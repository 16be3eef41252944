"""Communicators on which every rank uses this library, so that a large message can go its own way."""
