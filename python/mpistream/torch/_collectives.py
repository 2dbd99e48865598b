"""A process group's collectives, with the names and arguments by which PyTorch calls them."""

from __future__ import annotations

import functools
import inspect
from datetime import timedelta
from typing import Any, Callable

import torch
import torch.distributed as dist
from mpi4py import MPI

from .._error import refuse
from .._messages import ABSENT, IN_PLACE
from ._executors import CudaExecutor
from ._operation import Operation, as_blocks, as_bytes, check_size, sum_in_place
from ._work import Tensors, Work

_Method = Callable[..., Work]
_OPTIONS = {"op": "reduceOp", "root": "rootRank", "timeout": "timeout"}
_ZERO = timedelta()


def _options_of(given: dict[str, Any]) -> Any:
    options = dist.ReduceOptions()
    for name, value in given.items():
        if name not in _OPTIONS:
            raise TypeError(f"mpistream: a collective has no argument {name!r}")
        if value is not None:
            setattr(options, _OPTIONS[name], value)
    return options


def _collective(*short: str, takes_lists: bool = True) -> Callable[[_Method], _Method]:
    """Counts the calls of a method, and gives it PyTorch's short form.

    That has these arguments and a timeout in place of the options, and one level of lists less.
    """

    def decorate(method: _Method) -> _Method:
        _, *operands, _ = inspect.signature(method).parameters

        def long_form(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> tuple[Any, ...]:
            given = dict(zip([*operands, *short, "timeout"], arguments), **keywords)
            missing = [name for name in operands if name not in given]
            if missing:
                raise TypeError(f"mpistream: {method.__name__} lacks the arguments {missing}")
            values = [given.pop(name) for name in operands]
            if takes_lists and any(isinstance(value, torch.Tensor) for value in values):
                values = [[value] for value in values]
            return *values, given.get("opts") or _options_of(given)

        @functools.wraps(method)
        def call(group: Collectives, *arguments: Any, **keywords: Any) -> Work:
            if not arguments or not hasattr(arguments[-1], "timeout"):
                arguments = long_form(arguments, keywords)
            group._sequence_number += 1
            work: Work = group._issued(method(group, *arguments))
            return work

        return call

    return decorate


class Collectives(dist.ProcessGroup):
    """The half of ProcessGroup that turns tensors into MPI's collectives."""

    _cuda: CudaExecutor | None = None

    def __init__(self, rank: int, size: int, timeout: timedelta) -> None:
        super().__init__(rank, size)
        self._rank, self._size, self._timeout, self._sequence_number = rank, size, timeout, 0

    def _timeout_of(self, opts: Any) -> timedelta:
        timeout: timedelta = opts.timeout
        return timeout if timeout > _ZERO else self._timeout

    def _begin(self, tensor: torch.Tensor, opts: Any) -> Operation:
        return Operation(self._executor(tensor.device), self._timeout_of(opts))

    def _root(self, opts: Any) -> int:
        if not 0 <= opts.rootRank < self._size:
            raise refuse(MPI.ERR_ROOT, f"the root is {opts.rootRank}, of {self._size} ranks")
        return int(opts.rootRank)

    def _one_each(self, tensors: Tensors) -> Tensors:
        check_size(len(tensors), self._size, "tensors in the list")
        return tensors

    @_collective("op")
    def allreduce(self, tensors: Tensors, opts: Any) -> Work:
        reduce_op = opts.reduceOp
        if (
            self._cuda
            and reduce_op == dist.ReduceOp.SUM
            and len(tensors) == 1
            and self._cuda.takes(tensors[0])
        ):
            return sum_in_place(self._cuda, tensors, self._timeout_of(opts))
        operation = self._begin(tensors[0], opts)
        for tensor in tensors:
            flat = operation.flat(tensor, reads=True, writes=True)
            operation.reduce("Allreduce", flat, flat, reduce_op, flat.numel())
        return operation.end(tensors)

    @_collective("root", "op")
    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        (tensor,), root = tensors, self._root(opts)
        operation = self._begin(tensor, opts)
        flat = operation.flat(tensor, reads=True, writes=root == self._rank)
        result = flat if root == self._rank else None
        operation.reduce("Reduce", flat, result, opts.reduceOp, flat.numel(), root)
        return operation.end(tensors)

    @_collective("root")
    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        (tensor,), root = tensors, self._root(opts)
        operation = self._begin(tensor, opts)
        flat = operation.flat(tensor, reads=root == self._rank, writes=root != self._rank)
        operation.enqueue("Bcast", *as_bytes(flat), root)
        return operation.end(tensors)

    def _gather_lists(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        check_size(len(outputs), len(inputs), "outputs")
        operation = self._begin(inputs[0], opts)
        for parts, own in zip(outputs, inputs):
            sizes = [part.nbytes for part in self._one_each(parts)]
            check_size(own.nbytes, sizes[self._rank], "bytes in the input")
            source, whole = operation.flat(own, reads=True), operation.joined(parts, writes=True)
            operation.enqueue("Allgatherv", *as_bytes(source), *as_blocks(whole, sizes))
        return operation.end([part for parts in outputs for part in parts])

    @_collective()
    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        return self._gather_lists(outputs, inputs, opts)

    @_collective()
    def allgather_coalesced(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        """Has a list of outputs for each rank, where allgather has one for each input."""
        for parts in self._one_each(outputs):
            check_size(len(parts), len(inputs), "outputs for a rank")
        return self._gather_lists([list(parts) for parts in zip(*outputs)], inputs, opts)

    def _gather_singles(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        operation = self._begin(inputs[0], opts)
        for output, own in zip(outputs, inputs):
            check_size(output.nbytes, own.nbytes * self._size, "bytes in the output")
            source, whole = operation.flat(own, reads=True), operation.flat(output, writes=True)
            in_place = source.data_ptr() == whole.data_ptr() + self._rank * own.nbytes
            send = (IN_PLACE, 0, MPI.BYTE) if in_place else as_bytes(source)
            operation.enqueue("Allgather", *send, *as_bytes(whole, self._size))
        return operation.end(outputs)

    all_gather_single_coalesced = _collective()(_gather_singles)

    @_collective(takes_lists=False)
    def all_gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any) -> Work:
        return self._gather_singles([output], [own], opts)

    @_collective("op")
    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        (own,), (parts,) = outputs, inputs
        counts = [part.numel() for part in self._one_each(parts)]
        check_size(own.numel(), counts[self._rank], "elements in the output")
        operation = self._begin(own, opts)
        whole, result = operation.joined(parts, reads=True), operation.flat(own, writes=True)
        operation.reduce("Reduce_scatter", whole, result, opts.reduceOp, counts)
        return operation.end(outputs)

    def _scatter_singles(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        operation = self._begin(inputs[0], opts)
        for own, tensor in zip(outputs, inputs):
            check_size(tensor.numel(), own.numel() * self._size, "elements in the input")
            whole, result = operation.flat(tensor, reads=True), operation.flat(own, writes=True)
            operation.reduce("Reduce_scatter_block", whole, result, opts.reduceOp, own.numel())
        return operation.end(outputs)

    reduce_scatter_single_coalesced = _collective("op")(_scatter_singles)

    @_collective("op", takes_lists=False)
    def reduce_scatter_single(self, own: torch.Tensor, whole: torch.Tensor, opts: Any) -> Work:
        return self._scatter_singles([own], [whole], opts)

    @_collective("root")
    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        (own,), root = inputs, self._root(opts)
        operation, parts, recv = self._begin(own, opts), [], ABSENT
        if root == self._rank:
            parts = self._one_each(outputs[0])
            for part in parts:
                check_size(part.nbytes, own.nbytes, "bytes in an output")
            recv = as_bytes(operation.joined(parts, writes=True), self._size)
        operation.enqueue("Gather", *as_bytes(operation.flat(own, reads=True)), *recv, root)
        return operation.end(parts)

    @_collective("root", takes_lists=False)
    def gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any) -> Work:
        root = self._root(opts)
        operation, recv = self._begin(own, opts), ABSENT
        if root == self._rank:
            check_size(output.nbytes, own.nbytes * self._size, "bytes in the output")
            recv = as_bytes(operation.flat(output, writes=True), self._size)
        operation.enqueue("Gather", *as_bytes(operation.flat(own, reads=True)), *recv, root)
        return operation.end([output] if root == self._rank else [])

    @_collective("root")
    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        (own,), root = outputs, self._root(opts)
        operation, send = self._begin(own, opts), ABSENT
        if root == self._rank:
            for part in self._one_each(inputs[0]):
                check_size(part.nbytes, own.nbytes, "bytes in an input")
            send = as_bytes(operation.joined(inputs[0], reads=True), self._size)
        operation.enqueue("Scatter", *send, *as_bytes(operation.flat(own, writes=True)), root)
        return operation.end(outputs)

    @_collective()
    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        operation = self._begin(self._one_each(inputs)[0], opts)
        source = operation.joined(inputs, reads=True)
        result = operation.joined(self._one_each(outputs), writes=True)
        send = as_blocks(source, [part.nbytes for part in inputs])
        operation.enqueue("Alltoallv", *send, *as_blocks(result, [part.nbytes for part in outputs]))
        return operation.end(outputs)

    def _split(self, tensor: torch.Tensor, rows: list[int]) -> list[int]:
        """The bytes for each rank."""
        rows = list(rows) or [len(tensor) // self._size] * self._size
        check_size(len(rows), self._size, "split sizes")
        check_size(len(tensor), sum(rows), "rows in the tensor")
        return [count * tensor.nbytes // (len(tensor) or 1) for count in rows]

    @_collective(takes_lists=False)
    def all_to_all_single(
        self,
        output: torch.Tensor,
        tensor: torch.Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any,
    ) -> Work:
        sent, received = self._split(tensor, input_rows), self._split(output, output_rows)
        operation = self._begin(tensor, opts)
        source, result = operation.flat(tensor, reads=True), operation.flat(output, writes=True)
        if source.data_ptr() == result.data_ptr():
            source = operation.joined([source], reads=True)
        operation.enqueue("Alltoallv", *as_blocks(source, sent), *as_blocks(result, received))
        return operation.end([output])

    @_collective()
    def barrier(self, opts: Any) -> Work:
        """Like NCCL's, it comes after the work on the current stream and the group's."""
        if self._cuda is not None:
            self._cuda.begin()
            self._cuda.comm.stream.Synchronize()
        operation = self._begin(torch.empty(0, device="cpu"), opts)
        operation.enqueue("Barrier")
        return operation.end([])

    allreduce_coalesced = allreduce

    # The names in older releases of PyTorch.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
