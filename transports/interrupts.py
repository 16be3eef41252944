"""Ctrl-C, held back while a transfer is half-way through a step.

Python would raise it between any two lines, such as after MPI has completed a receive and before
its bytes are unpacked.
"""

import importlib
import threading
from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec, TypeVar

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

_signal = importlib.import_module("_signal")  # `signal` takes four times as long, for its enums
SIGINT = _signal.SIGINT

_theirs: Callable[..., Any] | None = None  # the program's handler, while ours stands in for it
_caught: list[tuple[int, Any]] = []


def shielded(call: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    """`call`, in which Ctrl-C acts only at `let_through` and at the end."""

    @wraps(call)
    def guarded(*arguments: Arguments.args, **keywords: Arguments.kwargs) -> Result:
        global _theirs
        if _theirs or not _in_main_thread() or not callable(handler := _signal.getsignal(SIGINT)):
            return call(*arguments, **keywords)
        try:
            _signal.signal(SIGINT, _catch)
            _theirs = handler
            return call(*arguments, **keywords)
        finally:
            _theirs = None
            _signal.signal(SIGINT, handler)
            if _caught:
                handler(*_caught.pop())

    return guarded


def let_through() -> None:
    if _caught and _theirs and _in_main_thread():
        _theirs(*_caught.pop())


def _catch(number: int, frame: Any) -> None:
    _caught[:] = [(number, frame)]


def _in_main_thread() -> bool:
    return threading.get_ident() == threading.main_thread().ident
