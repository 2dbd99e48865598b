"""A group's messages. They are in no order with its collectives, so they have their own streams."""

from __future__ import annotations

import weakref
from array import array
from collections.abc import Callable, Iterable
from datetime import timedelta
from typing import Any

import torch
from mpi4py import MPI

from .. import _keeper
from .._error import refuse
from .._library import bind, call
from .._queues import LEGACY, has_current_context
from ._executors import CudaExecutor, HostExecutor, stream_comm
from ._operation import Operation, as_bytes
from ._work import Tensors, Work, poll, timed_out


def _has_chosen_gpu() -> bool:
    is_initialized = torch.cuda.is_initialized()
    return bool(is_initialized and (torch.cuda.device_count() == 1 or has_current_context()))


class CudaMessages:
    """Gives the executor of the messages on CUDA tensors.

    Any two ranks may exchange the first message, so the communicator is made with the group. A rank
    that has not chosen its GPU by then can have only the default stream, which cannot be captured.
    """

    def __init__(self, comm: MPI.Intracomm) -> None:
        self._executor: CudaExecutor | None = None
        self._is_used = False
        self._has_own_stream = _has_chosen_gpu()
        if self._has_own_stream:
            device = torch.device("cuda", torch.cuda.current_device())
            self._executor = CudaExecutor.create(comm, device, priority=0)
            self.comm = self._executor.comm
        else:
            self.comm = stream_comm(comm, LEGACY if torch.cuda.is_available() else None)

    def move_to(self, comm: MPI.Intracomm, device: torch.device) -> None:
        """Collective over comm. Once any rank has started a message, all have to stay."""
        is_elsewhere = self._executor is None or self._executor.device != device
        flags = array("i", [is_elsewhere, self._is_used])
        comm.Allreduce(MPI.IN_PLACE, flags, MPI.LOR)
        any_is_elsewhere, any_is_used = flags
        if any_is_elsewhere and not any_is_used:
            self.comm.Free()
            self._executor = CudaExecutor.create(comm, device, priority=0)
            self.comm, self._has_own_stream = self._executor.comm, True

    def executor(self, device: torch.device) -> CudaExecutor:
        if not self._has_own_stream and torch.cuda.is_current_stream_capturing():
            raise refuse(
                MPI.ERR_UNSUPPORTED_OPERATION,
                "this group's messages cannot be captured, since it was made before the GPU was "
                "chosen; call torch.cuda.set_device first, or give it a device_id",
            )
        if self._executor is None:
            self._executor = CudaExecutor(self.comm, torch.cuda.default_stream(device))
        self._is_used = True
        return self._executor


def _in_groups(works: Iterable[MessageWork], enqueue: Callable[[MessageWork], None]) -> None:
    """Makes one launch for each stream."""
    by_executor: dict[HostExecutor | CudaExecutor, list[MessageWork]] = {}
    for work in works:
        by_executor.setdefault(work._executor, []).append(work)
    for executor, members in by_executor.items():
        with executor.lock, executor.on_device(), executor.comm.stream.group():
            for work in members:
                enqueue(work)


class Batch:
    """Messages that start in one launch. As in NCCL, a stream that waits for one waits for all."""

    def __init__(self) -> None:
        self._unstarted: list[MessageWork] = []
        self._members: list[weakref.ref[MessageWork]] = []

    def add(self, work: MessageWork) -> None:
        self._unstarted.append(work)
        self._members.append(weakref.ref(work))

    def start(self) -> None:
        works, self._unstarted = self._unstarted, []
        _in_groups(works, lambda work: work._start())

    def end(self, executor: HostExecutor | CudaExecutor) -> None:
        """With the executor's lock."""
        alive = [work for member in self._members if (work := member())]
        works = [work for work in alive if work._executor is executor]
        _in_groups(works, MessageWork._enqueue_wait)
        for work in works:
            work._end()


class MessageWork(Work):
    """A message holds its stream only from its wait on, so sends and receives go in any order."""

    def __init__(
        self,
        operation: Operation,
        tensors: Tensors,
        sends: bool,
        peer: int,
        tag: int,
        batch: Batch | None = None,
    ) -> None:
        """With the executor's lock."""
        super().__init__(tensors)
        self._operation, self._executor, self._peer = operation, operation.executor, peer
        self._request, self._batch = MPI.Request(), batch
        self._status = MPI.Status() if peer == MPI.ANY_SOURCE else None
        self._ended: Work | None = None

        (tensor,) = tensors
        buffer = as_bytes(operation.flat(tensor, reads=sends, writes=not sends))
        name = "Isend_enqueue" if sends else "Irecv_enqueue"
        self._start = bind(name, *buffer, peer, tag, self._executor.comm, self._request)
        with self._executor.on_device():
            self._executor.comm.stream._collect()
            if batch:
                batch.add(self)
            else:
                self._start()

    def __del__(self) -> None:
        if self._request:
            _keeper.adopt(self._request, [], self._operation)

    def _is_under_way(self) -> bool:
        """A program may ask before its batch is over."""
        if self._batch:
            self._batch.start()
        return bool(self._request)

    def _enqueue_wait(self) -> None:
        if self._request:
            call("Wait_enqueue", self._request, self._status)
            if self._status is not None:
                self._executor.comm.stream._hold([], self._status)

    def _end(self) -> Work:
        with self._executor.lock, self._executor.on_device():
            if self._is_under_way() and self._batch:
                self._batch.end(self._executor)
            if self._ended is None:
                self._enqueue_wait()
                self._ended = self._operation.end(self._result)
        return self._ended

    def _has_arrived(self) -> bool:
        with self._executor.lock:
            return not self._is_under_way() or self._request.Test(self._status)

    def is_completed(self) -> bool:
        return self._has_arrived() and bool(self._end().is_completed())

    def wait(self, timeout: timedelta | None = None) -> bool:
        """A caller that blocks leaves the stream free, for other threads and after a timeout."""
        if timeout or not self._result[0].is_cuda:
            timeout = timeout or self._operation.timeout
            if not poll(self._has_arrived, timeout):
                raise timed_out(timeout)
        return bool(self._end().wait(timeout))

    def get_future(self) -> Any:
        return self._end().get_future() if self._result[0].is_cuda else super().get_future()

    def _source_rank(self) -> int:
        if self._status is None:
            return self._peer
        if self._result[0].is_cuda and torch.cuda.is_current_stream_capturing():
            raise refuse(MPI.ERR_RANK, "a captured receive has no source to tell; give it a src")
        self.wait(self._operation.timeout)
        return int(self._status.source)

    source_rank = _source_rank
