"""MPI operations on CUDA streams, for mpi4py. Import this before mpi4py.MPI."""

from . import _loader  # noqa: F401 (puts the library in front of the MPI, so it comes first)

# isort: split
from mpi4py import MPI as _MPI

from . import _autoload, _datatypes
from ._comm import Cartcomm, Comm, Distgraphcomm, Graphcomm
from ._error import Error
from ._loader import get_include
from ._matched import Matchall, Prequest
from ._stream import Stream
from ._window import Win

__all__ = [
    "Cartcomm",
    "Comm",
    "Distgraphcomm",
    "Error",
    "Graphcomm",
    "Matchall",
    "Prequest",
    "Stream",
    "Win",
    "get_include",
]


def __getattr__(name: str) -> _MPI.Datatype:
    """FLOAT16 and BFLOAT16, which exist once MPI is initialized."""
    if name not in _datatypes.HALVES:
        raise AttributeError(f"module 'mpistream' has no attribute {name!r}")
    return _datatypes.halves()[name]


if _MPI.Is_initialized() and not _MPI.Is_finalized():
    _datatypes.halves()
_autoload.import_with("torch", "mpistream.torch")
