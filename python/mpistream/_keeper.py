"""Keeps arrays alive until the operations that use them are over.

Everything here runs on the program's threads, inside the package's calls, and never waits.
"""

from __future__ import annotations

import atexit
import ctypes
import threading
from collections import deque
from typing import NamedTuple

from mpi4py import MPI

from ._arrays import Array
from ._queues import CpuQueue, CudaQueue, Mark

# Dropping a device array may call cudaFree, which waits for every stream, even for one that needs
# this thread to go on. So those wait until all streams are idle, or until there are this many.
MOST_PARKED = 256
MOST_PARKED_BYTES = 256 << 20


class _Held(NamedTuple):
    mark: Mark
    arrays: list[Array]
    others: object  # the stream, statuses and requests


_lock = threading.Lock()
_arrivals: deque[tuple[object, _Held]] = deque()  # appended to without the lock
_lines: dict[object, deque[_Held]] = {}  # by queue or number of a capture, oldest first
_orphans: deque[tuple[MPI.Request, list[Array], object]] = deque()
_parked: list[Array] = []
_parked_bytes = 0
open_groups: set[object] = set()  # whose requests may not be tested yet


def hold(queue: CpuQueue | CudaQueue, arrays: list[Array], others: object) -> None:
    """Until the queue is past what it has now; in a capture, until the graph is gone."""
    mark, capture = queue.mark()
    _arrivals.append((capture or queue, _Held(mark, arrays, others)))


def adopt(request: MPI.Request, arrays: list[Array], others: object = None) -> None:
    """Until the request, which the program has let go of, is complete."""
    _orphans.append((request, arrays, others))


def _is_complete(request: MPI.Request) -> bool:
    try:
        return request.Test()
    except MPI.Exception:
        return not request


def _take_finished() -> list[Array]:
    finished = []
    while _arrivals:
        key, held = _arrivals.popleft()
        _lines.setdefault(key, deque()).append(held)
    for key, line in list(_lines.items()):
        while line and line[0].mark.is_passed():
            finished += line.popleft().arrays
        if not line:
            del _lines[key]
    for _ in range(len(_orphans)):
        request, arrays, others = _orphans.popleft()
        if not open_groups and _is_complete(request):
            finished += arrays
        else:
            _orphans.append((request, arrays, others))
    return finished


def collect() -> None:
    """Drops what is no longer needed, unless another call is doing so."""
    global _parked_bytes

    if not _lock.acquire(blocking=False):
        return
    try:
        for array in _take_finished():
            if array.on_device:
                _parked.append(array)
                _parked_bytes += array.nbytes
        idle = all(isinstance(key, int) for key in _lines)
        if idle or len(_parked) > MOST_PARKED or _parked_bytes > MOST_PARKED_BYTES:
            _parked_bytes = 0
            _parked.clear()
    finally:
        _lock.release()


@atexit.register
def _outlive_interpreter() -> None:
    """mpi4py calls MPI_Finalize, which completes what is enqueued, after modules are torn down."""
    for holder in (_arrivals, _lines, _orphans, _parked):
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder))
