"""Transfers that a running kernel starts."""
