"""A thread that lets go of completed operations' tensors, and ends the job at a timeout."""

from __future__ import annotations

import atexit
import functools
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import timedelta
from typing import Any, Callable, NamedTuple

import mpi4py.run
from mpi4py import MPI

PERIOD = 0.1


class _Pending(NamedTuple):
    is_completed: Callable[[], bool]
    held: list[Any]
    began: float
    timeout: timedelta


class Watch:
    """Operations that complete in order. The thread asks after them inside of polling().

    Where a timeout is not fatal, the wait raises it, and only an exit ends the job.
    """

    def __init__(
        self,
        subject: str,
        is_fatal: bool = True,
        polling: Callable[[], AbstractContextManager[Any]] = nullcontext,
    ) -> None:
        self._subject, self._is_fatal, self._polling = subject, is_fatal, polling
        self._pending: deque[_Pending] = deque()
        _start_thread()

    def add(self, is_completed: Callable[[], bool], held: list[Any], timeout: timedelta) -> None:
        """Empties held once the operation is complete."""
        self._pending.append(_Pending(is_completed, held, time.monotonic(), timeout))
        _busy.add(self)

    def patrol(self) -> None:
        now = time.monotonic()
        with self._polling():
            while self._pending and self._pending[0].is_completed():
                self._pending.popleft().held.clear()

        _busy.discard(self)  # before the test, so that no add() is missed
        if not self._pending:
            return
        _busy.add(self)
        _, _, began, timeout = self._pending[0]
        if now - began > timeout.total_seconds() and (self._is_fatal or _exiting.is_set()):
            _end_job(
                f"{self._subject} is not complete after its timeout of {timeout}; likely another "
                "rank has not made the matching call"
            )


_busy: set[Watch] = set()
_exiting = threading.Event()


@contextmanager
def deadline(subject: str, timeout: timedelta) -> Iterator[None]:
    """For a call that blocks in the MPI."""
    done = threading.Event()
    Watch(subject).add(done.is_set, [], timeout)
    try:
        yield
    finally:
        done.set()


def _end_job(cause: str) -> None:
    print(f"mpistream: rank {MPI.COMM_WORLD.rank}: {cause}", file=sys.stderr, flush=True)
    time.sleep(0.05)  # launchers drop what is still in the pipe when the job is aborted
    MPI.COMM_WORLD.Abort(1)


def _patrol() -> None:
    for watch in list(_busy):
        try:
            watch.patrol()
        except RuntimeError:  # a CUDA error, which the program and the library get too
            _busy.discard(watch)


def _run() -> None:
    while not _exiting.wait(PERIOD):
        _patrol()


@functools.cache
def _start_thread() -> None:
    thread = threading.Thread(target=_run, name="mpistream watchdog", daemon=True)
    thread.start()
    atexit.register(_finish, thread)


def _finish(thread: threading.Thread) -> None:
    """MPI_Finalize waits with no timeout: for what is enqueued, and for the other ranks."""
    _exiting.set()
    thread.join()
    if hasattr(sys, "last_value"):  # an uncaught exception
        mpi4py.run.set_abort_status(1)
        return
    while _busy and not MPI.Is_finalized():
        _patrol()
        time.sleep(PERIOD / 100)
