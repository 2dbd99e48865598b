"""MPI operations on CUDA streams, for mpi4py. Import this before mpi4py.MPI."""

from . import _loader  # noqa: F401 (puts the library in front of the MPI, so it comes first)
from ._comm import Comm
from ._error import Error
from ._stream import Stream
from ._window import Win

__all__ = ["Comm", "Error", "Stream", "Win"]
