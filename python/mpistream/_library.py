"""The C calls, and mpi4py's objects as their arguments. ctypes releases the GIL in each."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Iterable, Sequence
from typing import Any, Callable

from mpi4py import MPI

from ._error import Error, refuse
from ._loader import library

# MPICH's handles are ints, and Open MPI's pointers.
_HAS_INT_HANDLES = MPI._sizeof(MPI.Comm) == ctypes.sizeof(ctypes.c_int)
_Handle = ctypes.c_int if _HAS_INT_HANDLES else ctypes.c_void_p
_STATUS_IGNORE = 1 if _HAS_INT_HANDLES else 0


def integer(value: Any, bits: int = 64) -> int:
    """ctypes would silently cut a number down to size."""
    try:
        number = operator.index(value)
    except TypeError:
        raise refuse(MPI.ERR_ARG, f"expected an integer, not {value!r}") from None
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise refuse(MPI.ERR_ARG, f"{number} does not fit in {bits} bits")
    return number


def checked(obj: Any, kind: type) -> Any:
    if not isinstance(obj, kind):
        raise refuse(MPI.ERR_ARG, f"expected an MPI.{kind.__name__}, not {type(obj).__name__}")
    return obj


def handles(objects: Iterable[Any], kind: type) -> ctypes.Array[Any]:
    values = [MPI._handleof(checked(obj, kind)) for obj in objects]
    return (_Handle * len(values))(*values)


def set_handle(obj: MPI.Request | MPI.Win, handle: int) -> None:
    _Handle.from_address(MPI._addressof(obj)).value = handle


def _by_value(kind: type) -> Callable[[Any], Any]:
    return lambda obj: _Handle(MPI._handleof(checked(obj, kind)))


def _by_reference(kind: type) -> Callable[[Any], Any]:
    return lambda obj: ctypes.c_void_p(MPI._addressof(checked(obj, kind)))


def _status(status: MPI.Status | None) -> ctypes.c_void_p:
    if status is None:
        return ctypes.c_void_p(_STATUS_IGNORE)
    return ctypes.c_void_p(MPI._addressof(checked(status, MPI.Status)))


def _operation(op: MPI.Op) -> Any:
    if not checked(op, MPI.Op).is_predefined:
        raise refuse(
            MPI.ERR_OP,
            "an enqueued call takes predefined operations only, since a Python function would "
            "need the GIL while the stream waits; use mpi4py's own call",
        )
    return _Handle(MPI._handleof(op))


def _small(value: Any) -> ctypes.c_int:
    if not -(1 << 31) <= integer(value) < 1 << 31:
        raise OverflowError
    return ctypes.c_int(value)


def _smalls(values: Sequence[int]) -> ctypes.Array[ctypes.c_int]:
    return (ctypes.c_int * len(values))(*map(_small, values))


def _large(value: Any) -> ctypes.c_int64:
    return ctypes.c_int64(integer(value))


def _larges(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(values))(*map(_large, values))


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "b": ctypes.c_void_p,  # a buffer's address
    "n": _small,  # a count, or an array of counts or displacements
    "N": _smalls,
    "a": _large,  # MPI_Aint
    "A": _larges,
    "i": lambda value: ctypes.c_int(integer(value, 32)),
    "t": _by_value(MPI.Datatype),
    "D": _by_reference(MPI.Datatype),
    "T": lambda types: handles(types, MPI.Datatype),
    "o": _operation,
    "c": _by_value(MPI.Comm),
    "C": _by_reference(MPI.Comm),
    "r": _by_value(MPI.Prequest),
    "R": _by_reference(MPI.Request),
    "S": _status,
    "f": _by_value(MPI.Info),
    "g": _by_value(MPI.Group),
    "w": _by_value(MPI.Win),
    "*": lambda value: value,  # made by ctypes already
}

_LARGE_CONVERTERS = {**_CONVERTERS, "n": _large, "N": _larges}

# The parameters of each call, by the letters above.
_SIGNATURES = {
    "Info_set_hex": "f**i",
    "Stream_create": "f*",
    "Stream_free": "*",
    "Stream_synchronize": "i",
    "Stream_group_start": "i",
    "Stream_group_end": "i",
    "Stream_comm_create": "ciC",
    "Comm_get_stream": "ci*",
    "Type_get_half": "DD",
    "Host_func_enqueue": "**i",
    "Send_enqueue": "bntiic",
    "Ssend_enqueue": "bntiic",
    "Recv_enqueue": "bntiicS",
    "Sendrecv_enqueue": "bntiibntiicS",
    "Isend_enqueue": "bntiicR",
    "Issend_enqueue": "bntiicR",
    "Irecv_enqueue": "bntiicR",
    "Wait_enqueue": "RS",
    "Waitall_enqueue": "i*S",
    "Startall_enqueue": "i*",
    "Matchall": "i*",
    "Prequest_create": "rf*",
    "Prequest_free": "*",
    "Barrier_enqueue": "c",
    "Bcast_enqueue": "bntic",
    "Gather_enqueue": "bntbntic",
    "Gatherv_enqueue": "bntbNNtic",
    "Scatter_enqueue": "bntbntic",
    "Scatterv_enqueue": "bNNtbntic",
    "Allgather_enqueue": "bntbntc",
    "Allgatherv_enqueue": "bntbNNtc",
    "Alltoall_enqueue": "bntbntc",
    "Alltoallv_enqueue": "bNNtbNNtc",
    "Alltoallw_enqueue": "bNNTbNNTc",
    "Neighbor_allgather_enqueue": "bntbntc",
    "Neighbor_allgatherv_enqueue": "bntbNNtc",
    "Neighbor_alltoall_enqueue": "bntbntc",
    "Neighbor_alltoallv_enqueue": "bNNtbNNtc",
    "Neighbor_alltoallw_enqueue": "bNATbNATc",
    "Reduce_enqueue": "bbntoic",
    "Allreduce_enqueue": "bbntoc",
    "Reduce_scatter_enqueue": "bbNtoc",
    "Reduce_scatter_block_enqueue": "bbntoc",
    "Scan_enqueue": "bbntoc",
    "Exscan_enqueue": "bbntoc",
    "Put_enqueue": "bntiantw",
    "Get_enqueue": "bntiantw",
    "Accumulate_enqueue": "bntiantow",
    "Get_accumulate_enqueue": "bntbntiantow",
    "Win_fence_enqueue": "iw",
    "Win_post_enqueue": "giw",
    "Win_start_enqueue": "giw",
    "Win_complete_enqueue": "w",
    "Win_wait_enqueue": "w",
    "Win_flush_enqueue": "iw",
    "Win_flush_all_enqueue": "w",
}


def bind(name: str, *arguments: Any) -> Callable[[], None]:
    """MPIX_<name>, or its _c form if a count needs that, which not every MPI can serve."""
    signature = _SIGNATURES[name]
    assert len(arguments) == len(signature)
    try:
        values = [_CONVERTERS[letter](value) for letter, value in zip(signature, arguments)]
    except OverflowError:
        values = [_LARGE_CONVERTERS[letter](value) for letter, value in zip(signature, arguments)]
        name += "_c"
    function = getattr(library, f"MPIX_{name}")

    def bound() -> None:
        if code := function(*values):
            raise Error(code)

    return bound


def call(name: str, *arguments: Any) -> None:
    bind(name, *arguments)()
