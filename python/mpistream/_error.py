"""The exception that the package raises."""

from __future__ import annotations

from mpi4py import MPI


class Error(MPI.Exception):
    """An MPI.Exception that keeps its cause. The MPI's text lasts only until the next error."""

    def __init__(self, code: int, cause: str | None = None) -> None:
        super().__init__(code)
        self._cause = MPI.Get_error_string(code) if cause is None else cause

    def __str__(self) -> str:
        return self._cause

    def Get_error_string(self) -> str:
        return self._cause

    error_string = property(Get_error_string)


def refuse(error_class: int, cause: str) -> Error:
    return Error(error_class, f"mpistream: {cause}")
