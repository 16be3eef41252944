"""A plan's `apply` as a linear map, for the frameworks that differentiate it."""

from __future__ import annotations

from typing import NamedTuple

from mpi4py import MPI

from ..plans.public import Plan


class Linear(NamedTuple):
    """A plan, and the one whose `apply` is the transpose of its own; or why there is none."""

    plan: Plan
    adjoint: Plan | str

    @staticmethod
    def of(plan: Plan) -> Linear:
        """The first call for a plan is collective, so that no backward pass sets anything up."""
        if plan._adjoint is None:
            is_scatter = plan._applied().is_scatter
            try:
                plan._adjoint = plan.reversed("sum") if is_scatter else plan.adjoint()
            except ValueError as error:
                plan._adjoint = str(error)
        return Linear(plan, plan._adjoint)

    def check_differentiable(self) -> None:
        if isinstance(self.adjoint, str):
            raise ValueError(f"this plan has no gradient: {self.adjoint}")

    def transposed(self) -> Linear:
        self.check_differentiable()
        assert isinstance(self.adjoint, Plan)
        return Linear(self.adjoint, self.plan)


def check_threads(framework: str) -> None:
    """Refuse an MPI that the threads of a framework may not call."""
    if MPI.Query_thread() != MPI.THREAD_MULTIPLE:
        raise RuntimeError(
            f"{framework} runs steps on threads of its own, so MPI needs THREAD_MULTIPLE; leave "
            "mpi4py.rc.thread_level as it is"
        )
