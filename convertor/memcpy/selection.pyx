"""Chooses the module for a move, and starts it."""

from ..memory.pointer cimport pointer_to
from ..memory.pool cimport scratch
from ..moves.program cimport Program, lies_among

import posix

from datatypes.layout import Run

from .. import settings
from ..memory import in_flight
from .registry import failures, modules, ranked as _ranked

cdef object DONE = in_flight.DONE
cdef list ranked = _ranked
cdef dict environment = posix.environ  # which os.environ wraps, at the cost of a small pack


cpdef list allowed_modules(memcpy):
    """The modules that `memcpy` names, or else the environment, or None if neither names any."""
    if memcpy is None:
        if b"CONVERTOR_MEMCPY" not in environment or (memcpy := settings.memcpy()) is None:
            return None
    if not isinstance(memcpy, str):
        raise TypeError(f"memcpy must be the name of a module, got {memcpy!r}")
    known = [module.name for module in modules()]
    spelled = {name.lower(): name for name in known} | {name: name for name in known}
    names = [name.strip() for name in memcpy.split(",")]
    names = [spelled.get(name) or spelled.get(name.lower(), name) for name in names]
    for name in names:
        if name in failures and name not in known:
            raise ValueError(f"memcpy module {name!r} failed to load: {failures[name]}")
        if name not in known:
            raise ValueError(f"unknown memcpy module {name!r}; choose from {', '.join(known)}")
    return [module for module in modules() if module.name in names]


cpdef Module select(Move move, list allowed=None):
    """The allowed module of highest priority that serves `move`."""
    cdef list candidates = allowed if allowed is not None else ranked if len(ranked) else modules()
    for module in candidates:
        if (<Module>module).refusal(move) is None:
            return <Module>module
    raise unserved(move, candidates, allowed is not None)


def unserved(Move move, list candidates, bint is_forced):
    reasons = "; ".join([f"{module.name!r}: {module.refusal(move)}" for module in candidates])
    forced = ", and memcpy= or CONVERTOR_MEMCPY allows no other" if is_forced else ""
    return ValueError(
        f"no memcpy module can move a message in {move.user.place} to or from packed bytes in "
        f"{move.packed.place} ({reasons}){forced}"
    )


cpdef start(Move move, list allowed):
    """Start any move, also an empty one or one whose packed bytes lie among the message's."""
    if move.nbytes == 0:
        return DONE
    cdef Module module = select(move, allowed)
    return bounced(move, (<object>module).start, [module]) if aliased(move) else module.start(move)


cdef list start_all(list moves, list allowed):
    """Start moves of whole messages, those that can share a launch together."""
    cdef Move move
    cdef Module module
    cdef dict groups = {}
    cdef list completions = [None] * len(moves)
    for number, move in enumerate(moves):
        route = id(move.user.device), id(move.stream), move.packing
        groups.setdefault((select(move, allowed), route), []).append(number)
    for (module, _), numbers in groups.items():
        for number, completion in zip(numbers, module.start_all([moves[i] for i in numbers])):
            completions[number] = completion
    return completions


cpdef bint aliased(Move move) noexcept:
    """Whether the packed bytes lie among the message's own."""
    return move.user.device is move.packed.device and lies_among(
        move.user, move.program, move.packed.address, move.nbytes
    )


def bounced(Move move, begin, list allowed=None):
    """`begin` the move with its packed bytes in a bounce buffer beside the message.

    That serves packed bytes which are in another memory, or among the message's own.
    """
    move.fix_stream()
    cdef Move near = move.clone(), across = move.clone()
    near.packed = across.user = scratch(move.user.device, move.nbytes)
    across.program, across.start = Program(Run(move.nbytes)), 0
    if move.packing:
        near.watched = False
        begin(near)
        return start(across, allowed)
    across.watched = across.user.device is None or across.packed.device is None
    completion = start(across, allowed)
    if across.watched:
        completion.wait()
    return begin(near)


def move_now(layout, first, values, bint packing, stream=None):
    """Fetch a message's first bytes into a contiguous NumPy array, or store them from there."""
    cdef Move move = Move(layout, first, pointer_to(values), 0, values.nbytes, packing, stream)
    select(move).start(move).wait()
