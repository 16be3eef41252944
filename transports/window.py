"""mpi4py's windows, taking any message.

Device memory is always staged, since most CUDA-aware libraries exclude one-sided calls.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cache, partial, wraps
from typing import Any
from weakref import WeakValueDictionary

from mpi4py import MPI
from mpi4py.MPI import Win

from .core.argument import Argument, Use, argument_of, unpacking
from .core.collective import Completes
from .core.elements import check_computable, check_match
from .core.forms import Form, to_reduce
from .core.own import is_mpi4pys
from .core.request import Request
from .core.targets import is_plain, target_of
from .core.transfer import keeping, progressing, receiving_all
from .core.wire import in_elements, mpi_type
from .methods import Method, by_name, parameters
from .wrapping import Wrapped

# The calls after which MPI has finished with the buffers for one target, or for all.
FOR_ONE = ["Flush", "Flush_local", "Unlock"]
FOR_ALL = ["Complete", "Fence", "Flush_all", "Flush_local_all", "Free", "free", "Unlock_all"]


class Window(Wrapped):
    """The type of every wrapped window, which is also an `MPI.Win`."""

    @staticmethod
    def _method(row: Method, theirs: Callable[..., Any]) -> Callable[..., Any]:
        names = parameters(getattr(Win, row.name))[1:]
        uses: dict[str, Use] = {name: Use.SEND for name in ("origin", "compare") if name in names}
        if row.recv:
            uses["result" if "result" in names else "origin"] = Use.RECEIVE

        def access(self: Any, *given: Any, stream: Any = None, **named: Any) -> Any:
            call = by_name(names, given, named)
            rank = call.get("target_rank", MPI.PROC_NULL)
            if rank == MPI.PROC_NULL:  # then mpi4py looks at no buffer, but would at a view
                return theirs(self, **call | ({"target": None} if "target" in call else {}))
            op = call.get("op", MPI.SUM) if row.send is Form.REDUCTION else None
            arguments = _prepare(self, call, uses, op, stream, "target" in names)
            request = theirs(self, **call)
            if not arguments:
                return request
            return _epoch(self).follow(rank, arguments, request, row.completes)

        return access

    @staticmethod
    def _others(base: type) -> Iterator[tuple[str, Callable[..., Any]]]:
        return ((name, _synchronizing(getattr(base, name), name)) for name in FOR_ONE + FOR_ALL)


class Epoch:
    """By target, the arguments that MPI may still use, and the requests that have results."""

    def __init__(self) -> None:
        self.arguments: dict[int, set[Argument]] = defaultdict(set)
        self.requests: dict[int, WeakValueDictionary[int, Request]] = defaultdict(
            WeakValueDictionary
        )

    def follow(self, rank: int, arguments: list[Argument], request: Any, when: Completes) -> Any:
        """Take on the arguments of a call, and return what the call does."""
        if when is Completes.AT_SYNCHRONIZATION:
            self.arguments[int(rank)].update(arguments)
            return None
        if not (arguments[-1].arrived and arguments[-1].staged):
            return keeping(request)
        ours = receiving_all(Request, request, arguments[-1])
        self.requests[int(rank)][id(ours)] = ours
        return ours

    def complete(self, synchronize: Callable[[], None], ranks: list[int]) -> None:
        """Synchronise, and put the results from some targets in place."""
        taken = {rank: list(self.arguments.get(rank, ())) for rank in ranks}
        requests = [each for rank in ranks for each in self.requests.get(rank, {}).values()]
        unpacking(synchronize, [each for arguments in taken.values() for each in arguments])
        for request in requests:
            while not request.Get_status():
                pass
        for rank, arguments in taken.items():
            self.arguments[rank].difference_update(arguments)


def _epoch(win: Win) -> Epoch:
    """It is an attribute of MPI's, so all wrappers of a window share it, and it ends with that."""
    epoch = win.Get_attr(_keyval())
    if not isinstance(epoch, Epoch):
        win.Set_attr(_keyval(), epoch := Epoch())
    return epoch


@cache
def _keyval() -> int:
    return Win.Create_keyval()


def _synchronizing(theirs: Callable[..., None], name: str) -> Callable[..., None]:
    def synchronize(self: Any, *given: Any, **named: Any) -> None:
        epoch = self.Get_attr(_keyval()) if self else None
        if epoch is None:
            return theirs(self, *given, **named)
        if name in FOR_ONE:
            ranks = [int(rank) for rank in (*given, *named.values())]
        else:
            ranks = list(epoch.arguments.keys() | epoch.requests.keys())
        epoch.complete(partial(theirs, self, *given, **named), ranks)
        return None

    return wraps(theirs)(progressing(synchronize))


def _prepare(
    win: Any, call: dict[str, Any], uses: dict[str, Use], op: Any, stream: Any, has_target: bool
) -> list[Argument]:
    """Turn a call's arguments into ones for mpi4py. If it can serve them all, there are none."""
    order, given = win._options.order, call.get("target")
    messages = {name: call[name] for name in uses if call.get(name) is not None}
    for name, message in messages.items():
        check_computable(message, op)
        if name != "origin":
            check_match(messages.get("origin"), message, f"origin and {name}")
    if is_plain(given) and all(is_mpi4pys(each, order) for each in messages.values()):
        return []
    if op == MPI.NO_OP:
        messages.pop("origin", None)
    if not messages:
        raise TypeError("a view as the target needs a message to go with it")

    computes = op is not None and op not in (MPI.REPLACE, MPI.NO_OP)
    whole = {
        name: argument_of(messages[name], order, uses[name], None, stream) for name in messages
    }
    first = next(iter(messages))
    target = target_of(win, given, messages[first], whole[first], op if computes else None)
    if has_target:
        call["target"] = target.displacement, target.count, mpi_type(target.datatype)
    nbytes, arguments = target.count * target.datatype.size, []
    for name, argument in whole.items():
        # As in a receive, the side that is written may have room to spare.
        spare = argument.nbytes - nbytes if uses[name] is Use.RECEIVE else nbytes - argument.nbytes
        if spare < 0 or (spare and (computes or target.is_view)):
            raise ValueError(f"{name} has {argument.nbytes} bytes, but the target has {nbytes}")
        if computes:
            argument = to_reduce(messages[name], order, False, uses[name], stream, 1, op)
        else:
            argument = argument.fragment(0, nbytes)
        in_pairs = op in (MPI.MINLOC, MPI.MAXLOC)
        call[name] = argument.spec() if in_pairs else in_elements(argument, target.datatype)
        argument.pack()
        argument.arrived = argument.nbytes if uses[name] is Use.RECEIVE else 0
        arguments.append(argument)
    if op == MPI.NO_OP:  # MPI ignores the origin, but mpi4py wants one that fits
        call["origin"] = call.get("result")
    return arguments
