"""Stream communicators on which MPI's operations and PyTorch's run in one order."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any, Callable

import torch
from mpi4py import MPI

from .._comm import Comm
from .._queues import relaxed_capture_mode
from .._stream import Stream
from ._watchdog import Watch
from ._work import CudaWork, HostWork, Tensors, Work


def stream_comm(comm: MPI.Intracomm, source: object | None) -> Comm:
    """Nothing synchronizes these streams, so an error on one ends the job, as it does in NCCL."""
    stream = None if source is None else Stream(source, background=True)
    created = Comm.From_stream(comm, stream)
    created.Set_errhandler(MPI.ERRORS_ARE_FATAL)
    if stream is not None:
        stream.Free()
    return created


class HostExecutor:
    device = torch.device("cpu")

    def __init__(self, comm: Comm) -> None:
        self.comm = comm
        self.lock = threading.RLock()  # keeps other threads' messages out of a group
        self._watch = Watch("an operation on the host", is_fatal=False)

    def on_device(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def begin(self) -> None:
        pass

    def empty(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(count, dtype=dtype, device=self.device)

    def run(self, function: Callable[[], object]) -> None:
        self.comm.stream.Host_func_enqueue(torch.inference_mode()(function))

    def end(self, origin: None, result: Tensors, used: Tensors, timeout: timedelta) -> Work:
        work = HostWork(self.comm.stream, result, used, timeout)
        self._watch.add(work.done.is_set, [], timeout)
        return work


class CudaExecutor:
    """torch.Stream and torch.Event take a fraction of the time of their twins in torch.cuda."""

    def __init__(self, comm: Comm, stream: torch.cuda.Stream) -> None:
        self.comm, self.device, self._index = comm, stream.device, stream.device_index
        self._stream = torch.Stream(stream.stream_id, stream.device_index, stream.device_type)
        self.lock = threading.RLock()  # as in HostExecutor
        self._event = torch.Event(self.device)
        self._watch = Watch(f"an operation on {self.device}", polling=self._polling)
        self._captured: list[Tensors] = []

    @classmethod
    def create(cls, comm: MPI.Intracomm, device: torch.device, priority: int) -> CudaExecutor:
        """Collective over comm. It has a stream of its own."""
        stream = torch.cuda.Stream(device, priority=priority)
        return cls(stream_comm(comm, stream), stream)

    def _polling(self) -> AbstractContextManager[None]:
        """A new thread would make a context on device 0, and its queries would spoil a capture."""
        torch.cuda.set_device(self.device)
        return relaxed_capture_mode()

    def on_device(self) -> Any:
        """The library takes a default stream for that of the current device."""
        return torch.cuda.device(self.device)

    def takes(self, tensor: torch.Tensor) -> bool:
        """Whether it is plain memory of the stream's device."""
        return (
            tensor.get_device() == self._index
            and tensor.layout is torch.strided
            and tensor.is_contiguous()
        )

    def begin(self) -> torch.Stream:
        """Follows the current stream, which is the operation's origin."""
        origin = torch.accelerator.current_stream(self._index)
        self._event.record(origin)
        self._event.wait(self._stream)
        return origin

    def empty(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        with self._stream:
            return torch.empty(count, dtype=dtype, device=self.device)

    def run(self, function: Callable[[], object]) -> None:
        with self._stream, torch.inference_mode():
            function()

    def end(self, origin: torch.Stream, result: Tensors, used: Tensors, timeout: timedelta) -> Work:
        """Takes over the list used. A captured event cannot be queried, so it is not watched."""
        work = CudaWork(self._stream, origin, result, used)
        if torch.cuda.is_current_stream_capturing():
            self._captured.append(used)
        else:
            self._captured.clear()
            self._watch.add(work.event.query, used, timeout)
        return work
