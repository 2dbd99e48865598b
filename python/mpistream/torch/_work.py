"""What the calls of a process group return."""

from __future__ import annotations

import threading
import time
from datetime import timedelta
from typing import Any, Callable

import torch
import torch.distributed as dist

from .._stream import Stream

Tensors = list[torch.Tensor]


def poll(is_completed: Callable[[], bool], timeout: timedelta) -> bool:
    """Whether it completes in time. The naps grow with the wait, to 1 ms."""
    began = time.monotonic()
    while not is_completed():
        waited = time.monotonic() - began
        if waited > timeout.total_seconds():
            return False
        time.sleep(min(waited / 16, 1e-3))
    return True


def timed_out(timeout: timedelta, cause: str = "another rank has not made its call") -> Exception:
    error: Exception = dist.DistBackendError(
        f"mpistream: the operation is not complete after {timeout}; likely {cause}"
    )
    return error


class Work(dist.Work):
    """An operation that fails on its stream ends the job, so any other is a success."""

    def __init__(self, result: Tensors) -> None:
        super().__init__()
        self._result = result

    def result(self) -> Tensors:
        return self._result

    def is_success(self) -> bool:
        return True

    def exception(self) -> None:
        return None

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def get_future(self) -> Any:
        """Waits, since a callback on a cpu stream's thread could not wait for a collective."""
        self.wait()
        future = torch.futures.Future(devices=list({t.device for t in self._result if t.is_cuda}))
        future.set_result(self._result)
        return future


class HostWork(Work):
    def __init__(self, stream: Stream, result: Tensors, used: Tensors, timeout: timedelta) -> None:
        super().__init__(result)
        self._stream, self._timeout, self.done = stream, timeout, threading.Event()
        stream.Host_func_enqueue(self._complete, used)

    def _complete(self, used: Tensors) -> None:
        used.clear()
        self.done.set()

    def is_completed(self) -> bool:
        return self.done.is_set()

    def wait(self, timeout: timedelta | None = None) -> bool:
        timeout = timeout or self._timeout
        if not self.done.wait(min(timeout.total_seconds(), threading.TIMEOUT_MAX)):
            raise timed_out(timeout)
        self._stream._raise_failure()
        return True


class CudaWork(Work):
    """Holds the tensors that the operation uses, since PyTorch would reuse their memory.

    It reuses memory in the order of the stream that allocated it. That is taken to be the origin,
    the stream on which the call was made, so they may go as soon as the origin waits.
    """

    def __init__(
        self, stream: torch.Stream, origin: torch.Stream, result: Tensors, used: Tensors
    ) -> None:
        super().__init__(result)
        self._stream, self._origin, self._used = stream, origin, used
        self.event = stream.record_event()

    def is_completed(self) -> bool:
        if not self.event.query():
            return False
        self._used.clear()
        return True

    def wait(self, timeout: timedelta | None = None) -> bool:
        """Holds the current stream, and the caller only if there is a timeout."""
        current = torch.accelerator.current_stream(self._stream.device_index)
        self.event.wait(current)
        if current == self._origin:
            self._used.clear()
        if timeout and not poll(self.is_completed, timeout):
            raise timed_out(timeout)
        return True

    def get_future(self) -> Any:
        """Whoever waits for it, or follows it with a callback, follows the stream."""
        future = torch._C.Future([self._stream.device])
        with self._stream:
            future.set_result(self._result)
        return future


class CoalescedWork(Work):
    def __init__(self, works: list[Work]) -> None:
        super().__init__([tensor for work in works for tensor in work.result()])
        self._works = works

    def is_completed(self) -> bool:
        return all(work.is_completed() for work in self._works)

    def wait(self, timeout: timedelta | None = None) -> bool:
        return all(work.wait(timeout) for work in self._works)


class RegisteredWork(CoalescedWork):
    """Under allow_inflight_collective_as_graph_input_ctx, a compiled graph waits for its result."""

    def __init__(self, work: Work) -> None:
        super().__init__([work])
        for tensor in self._result:
            torch._C._distributed_c10d._register_work(tensor, work)

    def wait(self, timeout: timedelta | None = None) -> bool:
        super().wait(timeout)
        for tensor in self._result:
            torch.ops._c10d_functional.wait_tensor(tensor)  # which takes it out of the registry
        return True

    def _source_rank(self) -> int:
        return int(self._works[0]._source_rank())
