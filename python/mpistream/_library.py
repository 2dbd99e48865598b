"""The C calls, and mpi4py's objects as their arguments. ctypes releases the GIL in each."""

from __future__ import annotations

import ctypes
import operator
from collections.abc import Iterable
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


def _counts(values: Iterable[int]) -> ctypes.Array[ctypes.c_int64]:
    numbers = [integer(value) for value in values]
    return (ctypes.c_int64 * len(numbers))(*numbers)


_CONVERTERS: dict[str, Callable[[Any], Any]] = {
    "b": ctypes.c_void_p,  # a buffer's address
    "n": lambda value: ctypes.c_int64(integer(value)),  # MPI_Count or MPI_Aint
    "N": _counts,
    "i": lambda value: ctypes.c_int(integer(value, 32)),
    "t": _by_value(MPI.Datatype),
    "T": lambda types: handles(types, MPI.Datatype),
    "o": _operation,
    "c": _by_value(MPI.Comm),
    "C": _by_reference(MPI.Comm),
    "R": _by_reference(MPI.Request),
    "S": _status,
    "f": _by_value(MPI.Info),
    "g": _by_value(MPI.Group),
    "w": _by_value(MPI.Win),
    "*": lambda value: value,  # made by ctypes already
}

# The parameters of each call, by the letters above.
_SIGNATURES = {
    "Info_set_hex": "f**i",
    "Stream_create": "f*",
    "Stream_free": "*",
    "Stream_synchronize": "i",
    "Stream_comm_create": "ciC",
    "Comm_get_stream": "ci*",
    "Host_func_enqueue": "**i",
    "Send_enqueue_c": "bntiic",
    "Ssend_enqueue_c": "bntiic",
    "Recv_enqueue_c": "bntiicS",
    "Sendrecv_enqueue_c": "bntiibntiicS",
    "Isend_enqueue_c": "bntiicR",
    "Issend_enqueue_c": "bntiicR",
    "Irecv_enqueue_c": "bntiicR",
    "Wait_enqueue": "RS",
    "Waitall_enqueue": "i*S",
    "Startall_enqueue": "i*",
    "Barrier_enqueue": "c",
    "Bcast_enqueue_c": "bntic",
    "Gather_enqueue_c": "bntbntic",
    "Gatherv_enqueue_c": "bntbNNtic",
    "Scatter_enqueue_c": "bntbntic",
    "Scatterv_enqueue_c": "bNNtbntic",
    "Allgather_enqueue_c": "bntbntc",
    "Allgatherv_enqueue_c": "bntbNNtc",
    "Alltoall_enqueue_c": "bntbntc",
    "Alltoallv_enqueue_c": "bNNtbNNtc",
    "Alltoallw_enqueue_c": "bNNTbNNTc",
    "Neighbor_allgather_enqueue_c": "bntbntc",
    "Neighbor_allgatherv_enqueue_c": "bntbNNtc",
    "Neighbor_alltoall_enqueue_c": "bntbntc",
    "Neighbor_alltoallv_enqueue_c": "bNNtbNNtc",
    "Neighbor_alltoallw_enqueue_c": "bNNTbNNTc",
    "Reduce_enqueue_c": "bbntoic",
    "Allreduce_enqueue_c": "bbntoc",
    "Reduce_scatter_enqueue_c": "bbNtoc",
    "Reduce_scatter_block_enqueue_c": "bbntoc",
    "Scan_enqueue_c": "bbntoc",
    "Exscan_enqueue_c": "bbntoc",
    "Put_enqueue_c": "bntinntw",
    "Get_enqueue_c": "bntinntw",
    "Accumulate_enqueue_c": "bntinntow",
    "Get_accumulate_enqueue_c": "bntbntinntow",
    "Win_fence_enqueue": "iw",
    "Win_post_enqueue": "giw",
    "Win_start_enqueue": "giw",
    "Win_complete_enqueue": "w",
    "Win_wait_enqueue": "w",
    "Win_flush_enqueue": "iw",
    "Win_flush_all_enqueue": "w",
}

_CALLS = {
    name: (getattr(library, f"MPIX_{name}"), [_CONVERTERS[letter] for letter in signature])
    for name, signature in _SIGNATURES.items()
}


def call(name: str, *arguments: Any) -> None:
    """Makes the call MPIX_<name>."""
    function, converters = _CALLS[name]
    assert len(arguments) == len(converters)
    if code := function(*[convert(value) for convert, value in zip(converters, arguments)]):
        raise Error(code)
