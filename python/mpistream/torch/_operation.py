"""One operation of a process group: its tensors and reduction as the arguments of MPI calls."""

from __future__ import annotations

import functools
import itertools
import warnings
from datetime import timedelta
from typing import Any, Callable

import torch
import torch.distributed as dist
from mpi4py import MPI

from .._datatypes import datatype_of
from .._error import refuse
from .._library import bind, call
from .._messages import IN_PLACE
from ._executors import CudaExecutor, HostExecutor
from ._work import Tensors, Work

_KINDS = {
    torch.bool: "b",
    torch.bfloat16: "E",
    **dict.fromkeys([torch.uint8, torch.uint16, torch.uint32, torch.uint64], "u"),
    **dict.fromkeys([torch.int8, torch.int16, torch.int32, torch.int64], "i"),
    **dict.fromkeys([torch.float16, torch.float32, torch.float64], "f"),
    **dict.fromkeys([torch.complex64, torch.complex128], "c"),
}

# For numbers, and for bool.
_OPS = {
    dist.ReduceOp.SUM: (MPI.SUM, MPI.LOR),
    dist.ReduceOp.AVG: (MPI.SUM, None),
    dist.ReduceOp.RedOpType.PREMUL_SUM: (MPI.SUM, None),
    dist.ReduceOp.PRODUCT: (MPI.PROD, MPI.LAND),
    dist.ReduceOp.MIN: (MPI.MIN, MPI.LAND),
    dist.ReduceOp.MAX: (MPI.MAX, MPI.LOR),
    dist.ReduceOp.BAND: (MPI.BAND, MPI.LAND),
    dist.ReduceOp.BOR: (MPI.BOR, MPI.LOR),
    dist.ReduceOp.BXOR: (MPI.BXOR, MPI.LXOR),
}
_BITWISE = (MPI.BAND, MPI.BOR, MPI.BXOR)


def check_size(got: int, wanted: int, what: str) -> None:
    if got != wanted:
        raise refuse(MPI.ERR_COUNT, f"there are {got} {what}, where {wanted} are needed")


def as_bytes(tensor: torch.Tensor, blocks: int = 1) -> tuple[int, int, MPI.Datatype]:
    return tensor.data_ptr(), tensor.nbytes // blocks, MPI.BYTE


def as_blocks(
    tensor: torch.Tensor, sizes: list[int]
) -> tuple[int, list[int], list[int], MPI.Datatype]:
    """Consecutive blocks of so many bytes."""
    return tensor.data_ptr(), sizes, [0, *itertools.accumulate(sizes[:-1])], MPI.BYTE


@functools.cache
def _arithmetic(kind: Any, dtype: torch.dtype) -> tuple[MPI.Datatype, MPI.Op, str]:
    """Also tells how the sum is scaled. That of float16 could overflow before it is divided."""
    datatype = datatype_of(_KINDS.get(dtype, ""), dtype.itemsize)
    op = _OPS[kind][dtype == torch.bool]
    if datatype is None or op is None or (dtype.is_floating_point and op in _BITWISE):
        raise refuse(MPI.ERR_OP, f"{kind} is not defined for {dtype}")
    if kind == dist.ReduceOp.AVG:
        return datatype, op, "before" if dtype == torch.float16 else "after"
    return datatype, op, "by factor" if kind == dist.ReduceOp.RedOpType.PREMUL_SUM else ""


@functools.lru_cache(1024)
def _bind_sum(
    executor: CudaExecutor, address: int, count: int, dtype: torch.dtype
) -> Callable[[], None]:
    datatype, op, _ = _arithmetic(dist.ReduceOp.SUM, dtype)
    return bind("Allreduce_enqueue", IN_PLACE, address, count, datatype, op, executor.comm)


def sum_in_place(executor: CudaExecutor, tensors: Tensors, timeout: timedelta) -> Work:
    """DistributedDataParallel sums the same buckets in every step, whose launches wait for this."""
    enqueue = _bind_sum(executor, tensors[0].data_ptr(), tensors[0].numel(), tensors[0].dtype)
    origin = executor.begin()
    enqueue()
    return executor.end(origin, tensors, [*tensors], timeout)


def _is_inside(part: torch.Tensor | None, whole: torch.Tensor) -> bool:
    """As NCCL has the output of a reduce-scatter in place, and MPI cannot."""
    return part is not None and bool(0 <= part.data_ptr() - whole.data_ptr() < whole.nbytes)


class Operation:
    """Gives MPI contiguous tensors. Where those are copies, end() copies the results back."""

    def __init__(self, executor: HostExecutor | CudaExecutor, timeout: timedelta) -> None:
        self.executor, self.timeout = executor, timeout
        self._used: Tensors = []
        self._afterward: list[Callable[[], object]] = []
        self._origin: Any = executor.begin()

    def _use(self, tensor: torch.Tensor) -> torch.Tensor:
        device = self.executor.device
        if tensor.device.type != device.type or tensor.layout != torch.strided:
            raise refuse(
                MPI.ERR_BUFFER,
                f"expected a dense tensor on {device}, not one of layout {tensor.layout} on "
                f"{tensor.device}",
            )
        if tensor.device != device:
            warnings.warn(
                f"mpistream: tensors on {tensor.device} are copied by way of the group's GPU, "
                f"{device}; choose the GPU before making a group, and have a group for each",
                stacklevel=1,
            )
        self._used.append(tensor)
        return tensor

    def joined(self, tensors: Tensors, reads: bool = False, writes: bool = False) -> torch.Tensor:
        """A new tensor that stands for these, one after another."""
        sizes = [self._use(tensor).numel() for tensor in tensors]
        if any(tensor.dtype != tensors[0].dtype for tensor in tensors):
            raise refuse(MPI.ERR_TYPE, "the tensors of a list must have one dtype")
        whole = self._use(self.executor.empty(sum(sizes), tensors[0].dtype))
        pairs = [(t, part.view(t.shape)) for t, part in zip(tensors, whole.split(sizes))]
        if reads:
            self.executor.run(lambda: [part.copy_(tensor) for tensor, part in pairs])
        if writes:
            self._afterward.append(lambda: [tensor.copy_(part) for tensor, part in pairs])
        return whole

    def flat(self, tensor: torch.Tensor, reads: bool = False, writes: bool = False) -> torch.Tensor:
        is_plain = tensor.layout == torch.strided and not (tensor.is_conj() or tensor.is_neg())
        if is_plain and tensor.is_contiguous() and tensor.device == self.executor.device:
            self._used.append(tensor)
            return tensor
        return self.joined([tensor], reads, writes)

    def enqueue(self, name: str, *arguments: Any) -> None:
        call(f"{name}_enqueue", *arguments, self.executor.comm)

    def reduce(
        self,
        name: str,
        source: torch.Tensor,
        result: torch.Tensor | None,
        reduce_op: dist.ReduceOp,
        counts: int | list[int],
        *root: int,
    ) -> None:
        """Both tensors are flat. The result may be the source, or a part of it."""
        datatype, op, scaling = _arithmetic(reduce_op.op, source.dtype)
        if result is not None and result.dtype != source.dtype:
            raise refuse(
                MPI.ERR_TYPE, f"the input is {source.dtype}, and the output {result.dtype}"
            )

        if scaling in ("by factor", "before") or (
            result is not source and _is_inside(result, source)
        ):
            source = self.joined([source], reads=True)
        if scaling == "by factor":
            factor = reduce_op.__getstate__()[1]
            self.executor.run(lambda: source.mul_(factor))
        elif scaling == "before":
            self._average(source)

        origin = IN_PLACE if source is result else source.data_ptr()
        self.enqueue(
            name, origin, 0 if result is None else result.data_ptr(), counts, datatype, op, *root
        )
        if scaling == "after" and result is not None:
            self._average(result)

    def _average(self, tensor: torch.Tensor) -> None:
        size = self.executor.comm.size
        rounding = None if tensor.is_floating_point() or tensor.is_complex() else "trunc"
        self.executor.run(lambda: tensor.div_(size, rounding_mode=rounding))

    def end(self, result: Tensors) -> Work:
        while self._afterward:
            self.executor.run(self._afterward.pop(0))
        return self.executor.end(self._origin, result, self._used, self.timeout)
