"""The errors of a plan's step."""

from mpi4py import MPI


class PlanError(MPI.Exception):
    """A plan cannot go on, for a reason that MPI has no words for."""

    def __init__(self, text: str) -> None:
        super().__init__(MPI.ERR_REQUEST)
        self.text = text

    def __str__(self) -> str:
        return self.text

    Get_error_string = __str__
