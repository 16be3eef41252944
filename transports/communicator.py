"""The name by which the pickles of release 0.2.0 make a wrapped communicator."""

from .wrapped.communicator import from_pickle as _wrapped

__all__ = ["_wrapped"]
