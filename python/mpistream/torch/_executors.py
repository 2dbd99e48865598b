"""Stream communicators on which MPI's operations and PyTorch's run in one order, and their Work."""

from __future__ import annotations

import threading
from contextlib import AbstractContextManager, nullcontext
from datetime import timedelta
from typing import Any, Callable

import torch
import torch.distributed as dist
from mpi4py import MPI

from .._comm import Comm
from .._stream import Stream

Tensors = list[torch.Tensor]


def stream_comm(comm: MPI.Intracomm, source: object | None) -> Comm:
    """Nothing synchronizes these streams, so an error on one ends the job, as it does in NCCL."""
    stream = None if source is None else Stream(source, background=True)
    created = Comm.From_stream(comm, stream)
    created.Set_errhandler(MPI.ERRORS_ARE_FATAL)
    if stream is not None:
        stream.Free()
    return created


class Work(dist.Work):
    def __init__(self, result: Tensors) -> None:
        super().__init__()
        self._result = result

    def result(self) -> Tensors:
        return self._result

    def is_success(self) -> bool:
        return True

    def synchronize(self) -> None:
        self.wait()


class HostWork(Work):
    def __init__(self, stream: Stream, result: Tensors, used: Tensors) -> None:
        super().__init__(result)
        self._stream, self._done = stream, threading.Event()
        stream.Host_func_enqueue(lambda _: self._done.set(), used)

    def is_completed(self) -> bool:
        return self._done.is_set()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if not self._done.wait(timeout.total_seconds() if timeout else None):
            raise RuntimeError(f"mpistream: the operation is not complete after {timeout}")
        self._stream._raise_failure()
        return True

    def get_future(self) -> Any:
        """Waits, since a callback on the stream's own thread could not wait for a collective."""
        self.wait()
        future = torch.futures.Future()
        future.set_result(self._result)
        return future


class CudaWork(Work):
    def __init__(self, stream: torch.Stream, device: torch.device, result: Tensors) -> None:
        super().__init__(result)
        self._stream, self._device, self._event = stream, device, stream.record_event()

    def is_completed(self) -> bool:
        return bool(self._event.query())

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Holds the current stream, not the caller."""
        self._event.wait()
        return True

    def get_future(self) -> Any:
        """Whoever waits for it, or follows it with a callback, follows the stream."""
        future = torch._C.Future([self._device])
        with self._stream:
            future.set_result(self._result)
        return future


class HostExecutor:
    device = torch.device("cpu")

    def __init__(self, comm: Comm) -> None:
        self.comm = comm

    def on_device(self) -> AbstractContextManager[Any]:
        return nullcontext()

    def begin(self) -> None:
        pass

    def empty(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        return torch.empty(count, dtype=dtype, device=self.device)

    def run(self, function: Callable[[], object]) -> None:
        self.comm.stream.Host_func_enqueue(torch.inference_mode()(function))

    def end(self, result: Tensors, used: Tensors) -> Work:
        return HostWork(self.comm.stream, result, used)


class CudaExecutor:
    """torch.Stream and torch.Event take a fraction of the time of their twins in torch.cuda."""

    def __init__(self, comm: Comm, stream: torch.cuda.Stream) -> None:
        self.comm, self.device, self._index = comm, stream.device, stream.device_index
        self._stream = torch.Stream(stream.stream_id, stream.device_index, stream.device_type)
        self._event = torch.Event(self.device)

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

    def begin(self) -> None:
        self._event.record(torch.accelerator.current_stream(self._index))
        self._event.wait(self._stream)

    def empty(self, count: int, dtype: torch.dtype) -> torch.Tensor:
        with self._stream:
            return torch.empty(count, dtype=dtype, device=self.device)

    def run(self, function: Callable[[], object]) -> None:
        with self._stream, torch.inference_mode():
            function()

    def end(self, result: Tensors, used: Tensors) -> Work:
        for tensor in used:
            tensor.record_stream(self._stream)
        return CudaWork(self._stream, self.device, result)
