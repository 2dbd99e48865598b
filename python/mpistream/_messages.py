"""mpi4py's buffer specifications, such as [array, count, datatype], as arguments of C calls."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import Any

from mpi4py import MPI

from ._arrays import Array, describe
from ._error import refuse
from ._library import checked, integer
from ._queues import CpuQueue, CudaQueue

Plain = tuple[int, int, MPI.Datatype]
Vector = tuple[int, list[int], list[int], MPI.Datatype]
Mixed = tuple[int, list[int], list[int], list[MPI.Datatype]]

IN_PLACE = int(MPI.IN_PLACE)
_NOTHING = Array(0, 0, MPI.BYTE, False, False, None)
ABSENT: Plain = (0, 0, MPI.BYTE)


def _extent(datatype: MPI.Datatype) -> int:
    if checked(datatype, MPI.Datatype) == MPI.DATATYPE_NULL:
        raise refuse(MPI.ERR_TYPE, "the datatype is MPI.DATATYPE_NULL")
    return datatype.extent


def _check_inside(array: Array, offset: int, count: int, datatype: MPI.Datatype) -> None:
    if count < 0:
        raise refuse(MPI.ERR_COUNT, f"the count is {count}, but cannot be negative")
    last = (count - 1) * _extent(datatype)
    low, length = datatype.Get_true_extent()
    begin, end = offset + low + min(last, 0), offset + low + length + max(last, 0)
    if count and length and (begin < 0 or end > array.nbytes):
        raise refuse(
            MPI.ERR_BUFFER,
            f"the message takes bytes {begin} to {end}, but the array has {array.nbytes}",
        )


def _count_of(nbytes: int, datatype: MPI.Datatype, blocks: int) -> int:
    """The elements in each of the equal blocks that make up so many bytes."""
    if nbytes <= 0 or not blocks:
        return 0
    extent = _extent(datatype)
    if extent <= 0 or nbytes % (extent * blocks):
        raise refuse(
            MPI.ERR_COUNT,
            f"{nbytes} bytes do not make {blocks} equal block(s) of elements of {extent} bytes; "
            "give the count",
        )
    return nbytes // (extent * blocks)


def per_block(values: Any, blocks: int, what: str) -> list[int]:
    numbers = [integer(value) for value in values] if hasattr(values, "__len__") else []
    if len(numbers) != blocks:
        raise refuse(MPI.ERR_ARG, f"expected a sequence of {blocks} {what}, not {values!r}")
    return numbers


def _is_number(value: Any) -> bool:
    return not hasattr(value, "__len__")


def _malformed(forms: str) -> MPI.Exception:
    return refuse(MPI.ERR_ARG, f"the buffer specification is malformed; expected {forms}")


class Messages:
    """Reads the specifications of one call, and collects the arrays that they name.

    A block is what goes to, or comes from, one peer.
    """

    def __init__(self, queue: CpuQueue | CudaQueue) -> None:
        self._queue = queue
        self.arrays: list[Array] = []

    def _array(self, obj: Any, writes: bool) -> Array:
        if obj is MPI.IN_PLACE or obj is MPI.BOTTOM:
            raise refuse(MPI.ERR_BUFFER, "MPI.IN_PLACE or MPI.BOTTOM cannot stand for this array")
        if obj is None:
            return _NOTHING
        self.arrays.append(describe(obj, self._queue, writes))
        return self.arrays[-1]

    def _split(self, spec: Any, writes: bool) -> tuple[Array, list[Any], MPI.Datatype]:
        """The array, what stands between it and the datatype, and the datatype."""
        obj, *middle = spec if isinstance(spec, (list, tuple)) and spec else [spec]
        array = self._array(obj, writes)
        datatype = array.datatype
        if middle and isinstance(middle[-1], MPI.Datatype):
            datatype = middle.pop()
        if datatype is None:
            raise refuse(
                MPI.ERR_TYPE,
                "MPI has no datatype for the array's elements; convert them, or in a call that "
                "does not reduce pass [array, MPI.BYTE]",
            )
        return array, middle, datatype

    def plain(self, spec: Any, writes: bool, blocks: int = 1, in_place: bool = False) -> Plain:
        if in_place and spec is MPI.IN_PLACE:
            return IN_PLACE, 0, MPI.BYTE
        array, middle, datatype = self._split(spec, writes)
        if len(middle) == 1 and isinstance(middle[0], (list, tuple)):
            middle = list(middle[0])
        if len(middle) > 2:
            raise _malformed("[array, count, datatype] or [array, (count, displ), datatype]")
        count, displ = [*middle, None, None][:2]

        offset = 0 if displ is None else integer(displ) * _extent(datatype)
        if count is None:
            count = _count_of(array.nbytes - offset, datatype, blocks)
        count = integer(count)
        _check_inside(array, offset, count * blocks, datatype)
        return array.address + offset, count, datatype

    def vector(self, spec: Any, writes: bool, blocks: int, in_place: bool = False) -> Vector:
        if in_place and spec is MPI.IN_PLACE:
            return IN_PLACE, [0] * blocks, [0] * blocks, MPI.BYTE
        array, middle, datatype = self._split(spec, writes)
        # As in mpi4py, a tuple of two is counts and displacements, and a list is counts.
        if len(middle) == 1 and isinstance(middle[0], tuple) and len(middle[0]) == 2:
            middle = list(middle[0])
        if len(middle) > 2:
            raise _malformed("[array, counts, displs, datatype]")
        counts, displs = [*middle, None, None][:2]

        if counts is None:
            share, left = divmod(_count_of(array.nbytes, datatype, 1), blocks or 1)
            counts = [share + (i < left) for i in range(blocks)]
        counts = per_block([counts] * blocks if _is_number(counts) else counts, blocks, "counts")
        if displs is None:
            displs = list(itertools.accumulate(counts, initial=0))[:-1]
        elif _is_number(displs):
            displs = [i * integer(displs) for i in range(blocks)]
        displs = per_block(displs, blocks, "displacements")

        for count, displ in zip(counts, displs):
            _check_inside(array, displ * _extent(datatype), count, datatype)
        return array.address, counts, displs, datatype

    def mixed(self, spec: Any, writes: bool, blocks: int, in_place: bool = False) -> Mixed:
        if in_place and spec is MPI.IN_PLACE:
            return IN_PLACE, [0] * blocks, [0] * blocks, [MPI.BYTE] * blocks
        obj, *middle = spec if isinstance(spec, (list, tuple)) and spec else [spec]
        types = middle.pop() if middle else None
        if len(middle) == 1 and isinstance(middle[0], (list, tuple)):
            middle = list(middle[0])
        if len(middle) not in (0, 2) or not isinstance(types, Sequence) or len(types) != blocks:
            raise _malformed(f"[array, counts, displs, datatypes], with {blocks} of each")
        counts = per_block(middle[0], blocks, "counts") if middle else [1] * blocks
        displs = per_block(middle[1], blocks, "displacements") if middle else [0] * blocks

        array = self._array(obj, writes)
        for count, displ, datatype in zip(counts, displs, types):
            _check_inside(array, displ, count, datatype)
        return array.address, counts, displs, list(types)

    def reduction(self, sendbuf: Any, recvbuf: Any) -> tuple[int, int, int, MPI.Datatype]:
        """Both addresses, and the count and datatype that the two sides have to agree on."""
        result, count, datatype = self.plain(recvbuf, True)
        if sendbuf is MPI.IN_PLACE:
            return IN_PLACE, result, count, datatype
        source, source_count, source_type = self.plain(sendbuf, False)
        check_agree(source_count, source_type, count, datatype)
        return source, result, count, datatype


def check_agree(count: int, datatype: MPI.Datatype, wanted: int, wanted_type: MPI.Datatype) -> None:
    if datatype != wanted_type and count and wanted:
        raise refuse(
            MPI.ERR_TYPE,
            f"the buffers' datatypes differ: {datatype.Get_name()} and {wanted_type.Get_name()}",
        )
    if count != wanted:
        raise refuse(MPI.ERR_COUNT, f"a buffer has {count} elements, where {wanted} are needed")
