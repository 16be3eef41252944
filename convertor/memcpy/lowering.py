"""Turns copies into instructions: a module's own where it has any, and else Python calls."""

from collections.abc import Iterator
from functools import cache, partial
from itertools import groupby
from typing import Any

from datatypes.layout import Run

from ..memory.in_flight import InFlight
from ..memory.pointer import Pointer
from ..memory.pool import scratch
from ..moves.instructions import Call, Fragments, Instruction, Step
from ..moves.move import Module, Move
from ..moves.program import Program
from . import combining
from .copies import BoxCopies, Copy, Queueing, Side
from .host import engine
from .registry import modules
from .selection import allowed_modules, select

HOST_COPY = Copy(Side(Run(1), Pointer(None, 0)), Side(Run(1), Pointer(None, 1)), 0, 1)


def instructions(copies: list[Any], queueing: Queueing) -> list[Instruction]:
    """Instructions that carry out some `Copy`s, and `BoxCopies` if `takes_box_copies`.

    Those with a device have all the same one.
    """
    chosen: dict[object, Module] = {}

    def way_of(copy: Copy | BoxCopies) -> tuple[Module, bool]:
        if isinstance(copy, BoxCopies):
            return _own_module("host"), True
        memories = copy.target.first.device, copy.source.first.device, copy.arithmetic is None
        if memories not in chosen:
            chosen[memories] = _module_for(copy)
        return chosen[memories], chosen[memories].encodes(copy, queueing)

    found: list[Instruction] = []
    for (module, is_encoded), group in groupby(copies, way_of):
        if is_encoded:
            found += module.instructions(list(group), queueing)
            if queueing.timeline and queueing.completions is not None:
                found.append(Call("record an event", partial(_record, queueing), queueing.timeline))
        else:
            found += [call for copy in group for call in _calls(copy, module, queueing)]
    return found


def takes_box_copies() -> bool:
    """Whether the module that serves host memory is the one that encodes them."""
    return _is_for_engine(HOST_COPY)


def moves_in_fragments(copy: Copy) -> bool:
    """Whether `fragments` serves a pack or an unpack, and as fast as an instruction would."""
    return _is_for_engine(copy) and engine.moves_in_fragments(copy)


def _is_for_engine(copy: Copy) -> bool:
    try:
        return isinstance(_module_for(copy), engine.Host)
    except ValueError:  # no module is allowed, which `instructions` reports
        return False


def fragments(copies: list[Copy], packing: bool, buffer: int) -> Fragments:
    """Whole packs into the buffer at an address, or unpacks from it, in the buffer's order."""
    return engine.HostFragments(copies, packing, buffer)


def _module_for(copy: Copy) -> Module:
    move = copy.as_move()
    module = select(move, allowed_modules(None))
    if copy.arithmetic is None:
        return module
    device = move.user.device or move.packed.device  # whose own loops have the arithmetic
    return _own_module(device.api if device else "host")


@cache
def _own_module(name: str) -> Module:
    return next(each for each in modules() if each.name == name)


def _record(queueing: Queueing, _: Step) -> None:
    assert queueing.timeline and queueing.completions is not None
    queueing.completions.append(InFlight(queueing.timeline.record(), []))


def _calls(copy: Copy, module: Module, queueing: Queueing) -> Iterator[Instruction]:
    nbytes, timeline = copy.stop - copy.start, queueing.timeline
    if copy.arithmetic:
        for call in combining.through_the_host(copy, queueing.stream):
            yield Call(f"compute on {nbytes} bytes by way of the host", call, timeline)
    else:
        programs = Program(copy.target.layout), Program(copy.source.layout)
        call = partial(_start, copy, *programs, module, queueing)
        yield Call(f"copy {nbytes} bytes with {module.name}", call, timeline)


def _start(
    copy: Copy, target: Program, source: Program, module: Module, queueing: Queueing, step: Step
) -> None:
    to, origin = step.pointer(copy.target), step.pointer(copy.source)
    start, nbytes = copy.start, copy.stop - copy.start
    how = queueing.stream, queueing.completions is not None
    if copy.is_pack:
        completion = module.start(Move(source, origin, to + start, start, nbytes, True, *how))
    elif isinstance(copy.source.layout, Run):
        completion = module.start(Move(target, to, origin + start, start, nbytes, False, *how))
    else:
        unpack = Move(target, to, origin, 0, nbytes, False, *how)
        if (copied := module.copy(unpack, source)) is None:
            unpack.fix_stream()
            unpack.packed = scratch(to.device, nbytes)
            module.start(Move(source, origin, unpack.packed, 0, nbytes, True, unpack.stream, False))
        completion = copied or module.start(unpack)
    if queueing.completions is not None:
        queueing.completions.append(completion)
