"""The process group. Its methods have the names and arguments by which PyTorch calls them."""

from __future__ import annotations

import atexit
import functools
import sys
from typing import Any

import mpi4py.run
import torch
import torch.distributed as dist
from mpi4py import MPI

from .._error import refuse
from .._messages import ABSENT, IN_PLACE
from .._queues import LEGACY
from . import NAME
from ._executors import CudaExecutor, HostExecutor, Tensors, Work, stream_comm
from ._operation import MessageWork, Operation, as_blocks, as_bytes, check_size, sum_in_place


@atexit.register
def _abort_after_exception() -> None:
    """MPI_Finalize would wait for the other ranks, which wait for this one."""
    if hasattr(sys, "last_value"):
        mpi4py.run.set_abort_status(1)


@functools.cache
def _world() -> MPI.Intracomm:
    return MPI.COMM_WORLD.Dup()


def _comm_of(rank: int, size: int, members: list[int]) -> MPI.Intracomm:
    """Collective over the members, which are none for the default group."""
    world = MPI.COMM_WORLD
    if not members and (rank, size) != (world.rank, world.size):
        raise refuse(
            MPI.ERR_RANK,
            f"PyTorch takes this process for rank {rank} of {size}, but MPI for rank {world.rank} "
            f"of {world.size}; start the job with mpiexec, and give no rank or world size",
        )
    everyone = _world().Get_group()
    group = everyone.Incl(members or range(size))
    comm = _world().Create_group(group)
    group.Free()
    everyone.Free()
    return comm


class ProcessGroup(dist.ProcessGroup):
    """Messages have communicators of their own, since they are in no order with collectives.

    Any two ranks may exchange the first message, so those are made at once, before the program may
    have chosen a GPU. Therefore messages are on the default stream.
    """

    supports_splitting = supports_coalescing = False

    def __init__(self, rank: int, size: int, members: list[int]) -> None:
        super().__init__(rank, size)
        self._rank, self._size, self._name, self._description = rank, size, "", ""
        self._comm = _comm_of(rank, size, members)
        self._host = HostExecutor(stream_comm(self._comm, "cpu"))
        self._host_messages = HostExecutor(stream_comm(self._comm, "cpu"))
        self._cuda_messages = stream_comm(self._comm, LEGACY if torch.cuda.is_available() else None)
        self._cuda: CudaExecutor | None = None

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def _get_backend(self, device: torch.device) -> ProcessGroup:
        return self

    def shutdown(self) -> None:
        comms = [self._host.comm, self._host_messages.comm, self._cuda_messages, self._comm]
        for comm in [*comms, self._cuda.comm] if self._cuda else comms:
            if comm and not MPI.Is_finalized():
                comm.Free()
        self._cuda = None

    def _begin(self, tensor: torch.Tensor) -> Operation:
        if not self._comm:
            raise refuse(MPI.ERR_COMM, "the process group has been destroyed")
        if not tensor.is_cuda:
            return Operation(self._host)
        if self._cuda is None:
            stream = torch.cuda.Stream(tensor.device, priority=-1)
            self._cuda = CudaExecutor(stream_comm(self._comm, stream), stream)
        return Operation(self._cuda)

    def _root(self, opts: Any) -> int:
        if not 0 <= opts.rootRank < self._size:
            raise refuse(MPI.ERR_ROOT, f"the root is {opts.rootRank}, of {self._size} ranks")
        return int(opts.rootRank)

    def _one_each(self, tensors: Tensors) -> Tensors:
        check_size(len(tensors), self._size, "tensors in the list")
        return tensors

    def allreduce(self, tensors: Tensors, opts: Any = None) -> Work:
        reduce_op = (opts or dist.AllreduceOptions()).reduceOp
        if (
            self._cuda
            and reduce_op == dist.ReduceOp.SUM
            and len(tensors) == 1
            and self._cuda.takes(tensors[0])
        ):
            return sum_in_place(self._cuda, tensors)
        operation = self._begin(tensors[0])
        for tensor in tensors:
            flat = operation.flat(tensor, reads=True, writes=True)
            operation.reduce("Allreduce", flat, flat, reduce_op, flat.numel())
        return operation.end(tensors)

    def reduce(self, tensors: Tensors, opts: Any) -> Work:
        (tensor,), root = tensors, self._root(opts)
        operation = self._begin(tensor)
        flat = operation.flat(tensor, reads=True, writes=root == self._rank)
        result = flat if root == self._rank else None
        operation.reduce("Reduce", flat, result, opts.reduceOp, flat.numel(), root)
        return operation.end(tensors)

    def broadcast(self, tensors: Tensors, opts: Any) -> Work:
        (tensor,), root = tensors, self._root(opts)
        operation = self._begin(tensor)
        flat = operation.flat(tensor, reads=root == self._rank, writes=root != self._rank)
        operation.enqueue("Bcast", *as_bytes(flat), root)
        return operation.end(tensors)

    def allgather(self, outputs: list[Tensors], inputs: Tensors, opts: Any = None) -> Work:
        (parts,), (own,) = outputs, inputs
        sizes = [part.nbytes for part in self._one_each(parts)]
        check_size(own.nbytes, sizes[self._rank], "bytes in the input")
        operation = self._begin(own)
        source, whole = operation.flat(own, reads=True), operation.joined(parts, writes=True)
        operation.enqueue("Allgatherv", *as_bytes(source), *as_blocks(whole, sizes))
        return operation.end(parts)

    def all_gather_single_coalesced(
        self, outputs: Tensors, inputs: Tensors, opts: Any = None
    ) -> Work:
        operation = self._begin(inputs[0])
        for output, own in zip(outputs, inputs):
            check_size(output.nbytes, own.nbytes * self._size, "bytes in the output")
            source, whole = operation.flat(own, reads=True), operation.flat(output, writes=True)
            in_place = source.data_ptr() == whole.data_ptr() + self._rank * own.nbytes
            send = (IN_PLACE, 0, MPI.BYTE) if in_place else as_bytes(source)
            operation.enqueue("Allgather", *send, *as_bytes(whole, self._size))
        return operation.end(outputs)

    def all_gather_single(self, output: torch.Tensor, own: torch.Tensor, opts: Any = None) -> Work:
        return self.all_gather_single_coalesced([output], [own])

    def reduce_scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        (own,), (parts,) = outputs, inputs
        counts = [part.numel() for part in self._one_each(parts)]
        check_size(own.numel(), counts[self._rank], "elements in the output")
        operation = self._begin(own)
        whole, result = operation.joined(parts, reads=True), operation.flat(own, writes=True)
        operation.reduce("Reduce_scatter", whole, result, opts.reduceOp, counts)
        return operation.end(outputs)

    def reduce_scatter_single_coalesced(self, outputs: Tensors, inputs: Tensors, opts: Any) -> Work:
        operation = self._begin(inputs[0])
        for own, tensor in zip(outputs, inputs):
            check_size(tensor.numel(), own.numel() * self._size, "elements in the input")
            whole, result = operation.flat(tensor, reads=True), operation.flat(own, writes=True)
            operation.reduce("Reduce_scatter_block", whole, result, opts.reduceOp, own.numel())
        return operation.end(outputs)

    def reduce_scatter_single(self, own: torch.Tensor, whole: torch.Tensor, opts: Any) -> Work:
        return self.reduce_scatter_single_coalesced([own], [whole], opts)

    def gather(self, outputs: list[Tensors], inputs: Tensors, opts: Any) -> Work:
        (own,), root = inputs, self._root(opts)
        operation, parts, recv = self._begin(own), [], ABSENT
        if root == self._rank:
            parts = self._one_each(outputs[0])
            for part in parts:
                check_size(part.nbytes, own.nbytes, "bytes in an output")
            recv = as_bytes(operation.joined(parts, writes=True), self._size)
        operation.enqueue("Gather", *as_bytes(operation.flat(own, reads=True)), *recv, root)
        return operation.end(parts)

    def scatter(self, outputs: Tensors, inputs: list[Tensors], opts: Any) -> Work:
        (own,), root = outputs, self._root(opts)
        operation, send = self._begin(own), ABSENT
        if root == self._rank:
            for part in self._one_each(inputs[0]):
                check_size(part.nbytes, own.nbytes, "bytes in an input")
            send = as_bytes(operation.joined(inputs[0], reads=True), self._size)
        operation.enqueue("Scatter", *send, *as_bytes(operation.flat(own, writes=True)), root)
        return operation.end(outputs)

    def alltoall(self, outputs: Tensors, inputs: Tensors, opts: Any = None) -> Work:
        operation = self._begin(self._one_each(inputs)[0])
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

    def all_to_all_single(
        self,
        output: torch.Tensor,
        tensor: torch.Tensor,
        output_rows: list[int],
        input_rows: list[int],
        opts: Any = None,
    ) -> Work:
        sent, received = self._split(tensor, input_rows), self._split(output, output_rows)
        operation = self._begin(tensor)
        source, result = operation.flat(tensor, reads=True), operation.flat(output, writes=True)
        if source.data_ptr() == result.data_ptr():
            source = operation.joined([source], reads=True)
        operation.enqueue("Alltoallv", *as_blocks(source, sent), *as_blocks(result, received))
        return operation.end([output])

    def barrier(self, opts: Any = None) -> Work:
        """Like NCCL's, it comes after the work on the current stream and the group's."""
        if self._cuda is not None:
            self._cuda.begin()
            self._cuda.comm.stream.Synchronize()
        operation = self._begin(torch.empty(0, device="cpu"))
        operation.enqueue("Barrier")
        return operation.end([])

    def _message(self, tensors: Tensors, sends: bool, peer: int, tag: int) -> Work:
        (tensor,) = tensors
        executor: HostExecutor | CudaExecutor = self._host_messages
        if not 0 <= peer < self._size and (sends or peer != MPI.ANY_SOURCE):
            raise refuse(MPI.ERR_RANK, f"the peer is {peer}, of {self._size} ranks")
        if tensor.is_cuda:
            executor = CudaExecutor(self._cuda_messages, torch.cuda.default_stream(tensor.device))
        operation = Operation(executor)
        flat = operation.flat(tensor, reads=sends, writes=not sends).detach()
        start = executor.comm.Isend_enqueue if sends else executor.comm.Irecv_enqueue
        with executor.on_device():
            return MessageWork(operation, start([flat, MPI.BYTE], peer, tag), tensors)

    def send(self, tensors: Tensors, dst: int, tag: int = 0) -> Work:
        return self._message(tensors, True, dst, tag)

    def recv(self, tensors: Tensors, src: int, tag: int = 0) -> Work:
        return self._message(tensors, False, src, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work:
        return self._message(tensors, False, MPI.ANY_SOURCE, tag)

    allreduce_coalesced = allreduce

    # The names in older releases of PyTorch.
    _allgather_base = all_gather_single
    allgather_into_tensor_coalesced = all_gather_single_coalesced
    _reduce_scatter_base = reduce_scatter_single
    reduce_scatter_tensor_coalesced = reduce_scatter_single_coalesced
    alltoall_base = all_to_all_single
