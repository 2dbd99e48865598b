"""The datatypes of arrays' elements."""

from __future__ import annotations

import functools

from mpi4py import MPI

from ._error import refuse
from ._library import call

# Their kinds, and mpi4py's letters for them.
HALVES = {"FLOAT16": ("f", "e"), "BFLOAT16": ("E", "E")}

# By NumPy's letter for the kind, and the size. halves() adds to it.
_DATATYPES = {
    ("b", 1): MPI.C_BOOL,
    ("i", 1): MPI.INT8_T,
    ("i", 2): MPI.INT16_T,
    ("i", 4): MPI.INT32_T,
    ("i", 8): MPI.INT64_T,
    ("u", 1): MPI.UINT8_T,
    ("u", 2): MPI.UINT16_T,
    ("u", 4): MPI.UINT32_T,
    ("u", 8): MPI.UINT64_T,
    ("f", 4): MPI.FLOAT,
    ("f", 8): MPI.DOUBLE,
    ("g", 16): MPI.LONG_DOUBLE,
    ("c", 8): MPI.C_FLOAT_COMPLEX,
    ("c", 16): MPI.C_DOUBLE_COMPLEX,
    ("G", 32): MPI.C_LONG_DOUBLE_COMPLEX,
}


@functools.cache
def halves() -> dict[str, MPI.Datatype]:
    """Also tells mpi4py of them, so that its own calls take such arrays."""
    if not MPI.Is_initialized() or MPI.Is_finalized():
        raise refuse(
            MPI.ERR_OTHER, "half precision has datatypes between MPI.Init and MPI.Finalize"
        )
    found = {name: MPI.Datatype() for name in HALVES}
    call("Type_get_half", *found.values())
    for name, (kind, letter) in HALVES.items():
        _DATATYPES[kind, 2] = MPI._typedict[letter] = found[name]
    return found


def datatype_of(kind: str, size: int) -> MPI.Datatype | None:
    return _DATATYPES.get((kind, size))
