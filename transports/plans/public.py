"""A plan as programs see it."""

from __future__ import annotations

import sys
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, NoReturn, Self

from convertor.tables import Operation, checked_operation

from ..core.request import Prequest
from .application import SUM, THE_CALLERS, Application, nested
from .caller import Caller
from .errors import PlanError
from .plan import Exchange
from .reading import Reading, as_given, flattened


class Combining(NamedTuple):
    """What a step does besides copying."""

    operation: Operation | None = None  # of its receives
    zeroes_sends: bool = False  # as the adjoint of a plan without an operation does

    def reversed(
        self, op: Any, is_adjoint: bool, receives_overlap: Callable[[], bool]
    ) -> Combining:
        """That of the adjoint, or else of the reverse with an `op`."""
        if not is_adjoint:
            return Combining(checked_operation(op))
        if self.operation and self.operation != SUM:
            raise ValueError(f"op={self.operation.name!r} is not linear, so it has no adjoint")
        if self.operation is None and receives_overlap():
            raise ValueError('receives that overlap have an adjoint only with op="sum"')
        return Combining() if self.zeroes_sends else Combining(SUM, self.operation is None)


class Origin(ABC):
    """What a plan was made from. Each method serves the one of its name, for that `plan`."""

    @abstractmethod
    def reversed(self, plan: Plan, op: Any, is_adjoint: bool) -> Plan: ...

    @abstractmethod
    def like(self, plan: Plan, arrays: tuple[Any, ...]) -> Plan: ...

    @abstractmethod
    def application(self, own: Reading) -> Application:
        """What `apply` does for a plan with some own arrays. It raises if it cannot serve."""


class Plan(Exchange, Prequest):
    """An exchange that has been matched, checked and compiled, for any number of steps."""

    __slots__ = ()

    __hash__ = object.__hash__  # so that it can be a static argument of `jax.jit`

    cancel, free = Exchange.Cancel, Exchange.Free

    @property
    def table(self) -> int:
        """The address of its `transports_table`, for the C header. It lasts as long as the plan."""
        if self._caller is None:
            self._caller = Caller(self)
        address: int = self._caller.address
        return address

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            "a plan is linked to other ranks, so it cannot be pickled or copied; keep it outside "
            "what you copy, or ask for it in each step"
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.Free()

    def reversed(self, op: Any = None) -> Plan:
        """The same pieces the other way, with the same arrays, stream and transport. Collective."""
        return self._made_from().reversed(self, op, is_adjoint=False)

    def adjoint(self) -> Plan:
        """The plan whose step is the transpose of this one's, as a linear map. It is collective.

        It reads the received elements, zeroes them unless `op` is a sum, and adds what it has read,
        times both scales, to the elements that they came from.
        """
        return self._made_from().reversed(self, None, is_adjoint=True)

    def like(self, *arrays: Any) -> Plan:
        """A pattern's plan for other fields on the same grid or rows. It is collective.

        They may have any dtypes, memory and trailing axes. Their lengths along the grid's axes are
        those of the plan's first array. The plan of a `redistribute` takes `src` and `dst`.
        """
        return self._made_from().like(self, arrays)

    def apply(self, *arrays: Any) -> Any:
        """New arrays, as a step would leave the given ones, which do not change.

        One comes alone, and several as a tuple. The plan of a `redistribute` or a `route` takes the
        side that it reads, and returns the side that it writes. On JAX's and PyTorch's arrays it
        has gradients, and can be compiled.
        """
        return self._apply(arrays)

    def _apply(self, arrays: tuple[Any, ...]) -> Any:
        """`transports.frameworks` replaces it with one that first looks for their arrays."""
        application = self._applied()
        given = list(map(as_given, flattened(arrays)))
        return nested(application.run(self, given, THE_CALLERS), application.nesting)

    def _applied(self) -> Application:
        if self._application is None:
            origin = self._made_from()
            assert self._table
            self._application = origin.application(self._table.arrays.own)
        application: Application = self._application
        return application

    def explain(self, steps: bool = False) -> str:
        """A line for each peer and direction: its pieces, bytes and transport.

        With `steps`, the instructions of `Start` and `Wait` follow.
        """
        self._made_from()
        assert self._table
        lines = self._table.channel.lines() or ["nothing to exchange"]
        return "\n".join(lines + self._table.lines() if steps else lines)

    def _made_from(self) -> Origin:
        if self._table is None:
            raise PlanError("the plan has been freed")
        origin: Origin = self._table.origin
        return origin


def untraced(make: Callable[..., Any]) -> Callable[..., Any]:
    """A function that makes a plan, hidden from `torch.compile`, which gets NumPy's calls wrong."""
    return sys.modules["torch"].compiler.disable(make) if "torch._dynamo" in sys.modules else make
