"""Streams."""

from __future__ import annotations

import atexit
import ctypes
import itertools
import os
import sys
import threading
import weakref
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, Callable

from mpi4py import MPI

from . import _keeper
from ._arrays import Array
from ._datatypes import halves
from ._error import refuse
from ._library import call
from ._queues import LEGACY, PER_THREAD, CpuQueue, CudaQueue

_STREAM_NULL = 0x3C000000

_streams: weakref.WeakValueDictionary[int, Stream] = weakref.WeakValueDictionary()
_unfreed: set[Stream] = set()
_functions: dict[int, tuple[Stream, Callable[..., object], tuple[Any, ...]]] = {}
_tickets = itertools.count(1)


def _cuda_handle(source: Any) -> int:
    if hasattr(source, "__cuda_stream__"):
        described = source.__cuda_stream__
        handle = (described() if callable(described) else described)[1]
    else:
        handle = getattr(source, "cuda_stream", getattr(source, "ptr", source))
    if isinstance(handle, int) and 0 <= handle < 1 << 64:
        return handle
    raise refuse(
        MPI.ERR_ARG,
        f'{source!r} is not a stream; pass "cpu", a CuPy or PyTorch stream, or a cudaStream_t',
    )


def _create(cuda_stream: int | None, background: bool) -> int:
    handle, info = ctypes.c_int(), MPI.Info.Create()
    try:
        info.Set("type", "cpu" if cuda_stream is None else "cudaStream_t")
        info.Set("mpistream_background", "true" if background else "false")
        if cuda_stream is not None:
            value = ctypes.c_void_p(cuda_stream)
            call("Info_set_hex", info, b"value", ctypes.byref(value), ctypes.sizeof(value))
        call("Stream_create", info, ctypes.byref(handle))
    finally:
        info.Free()
    return handle.value


@ctypes.CFUNCTYPE(None, ctypes.c_void_p)  # type: ignore[untyped-decorator]
def _run_function(ticket: int) -> None:
    stream, function, arguments = _functions[ticket]
    try:
        function(*arguments)
    except BaseException as error:
        stream._failure = stream._failure or error
    finally:
        del _functions[ticket]


@atexit.register
def _finish_functions() -> None:
    """They need the interpreter. After an exception, `python -m mpi4py` aborts the job instead."""
    if "mpi4py.run" in sys.modules and hasattr(sys, "last_value"):
        return
    for stream in {stream for stream, _, _ in list(_functions.values())}:
        stream.Synchronize()


class _Group:
    """What the calls of an open group use. The stream gets to them only after its end."""

    def __init__(self) -> None:
        self.depth = 0
        self.arrays: list[Array] = []
        self.others: list[object] = []


class Stream:
    """An MPIX_Stream.

    The source is "cpu", a CuPy or PyTorch stream, an object with __cuda_stream__, or a
    cudaStream_t as an int. It is kept alive as long as this is. background is for one whose
    collectives overlap kernels on other streams.
    """

    def __init__(self, source: object, background: bool = False) -> None:
        if not MPI.Is_initialized() or MPI.Is_finalized():
            raise refuse(MPI.ERR_OTHER, "make streams between MPI.Init and MPI.Finalize")
        cuda_stream = None if isinstance(source, str) and source == "cpu" else _cuda_handle(source)
        self._adopt(_create(cuda_stream, background), cuda_stream, source)

    def _adopt(self, handle: int, cuda_stream: int | None, source: object) -> None:
        halves()
        self._handle = handle
        self._source = source
        self._queue = CpuQueue(handle) if cuda_stream is None else CudaQueue(cuda_stream)
        self._failure: BaseException | None = None
        self._groups: dict[int, _Group] = {}  # by thread
        _streams[handle] = self
        _unfreed.add(self)

    def _hold(self, arrays: list[Array], other: object) -> None:
        """After the call that ends the use of the arrays."""
        if self._groups and (group := self._groups.get(threading.get_ident())):
            group.arrays += arrays
            group.others.append(other)
            return
        _keeper.hold(self._queue, arrays, (self, other))
        if isinstance(self._queue, CudaQueue):
            for stream in {array.stream for array in arrays if array.stream is not None}:
                self._queue.lead(stream)

    def _collect(self) -> None:
        if not self._queue.is_capturing():
            _keeper.collect()

    def _enqueue(self, arrays: list[Array], other: object, name: str, *arguments: Any) -> None:
        """Makes a call, and holds what it uses."""
        self._collect()
        try:
            call(name, *arguments)
        except MPI.Exception:
            raise
        except BaseException:  # KeyboardInterrupt comes as the call returns
            self._hold(arrays, other)
            raise
        self._hold(arrays, other)

    def Group_start(self) -> None:
        """For a group that a with statement cannot enclose."""
        call("Stream_group_start", self._handle)
        group = self._groups.setdefault(threading.get_ident(), _Group())
        group.depth += 1
        _keeper.open_groups.add(group)

    def Group_end(self) -> None:
        stays_open = False
        try:
            call("Stream_group_end", self._handle)
        except MPI.Exception as error:
            stays_open = error.Get_error_class() == MPI.ERR_PENDING
            raise
        finally:
            if not stays_open:
                self._leave_group()

    def _leave_group(self) -> None:
        group = self._groups.get(threading.get_ident())
        if group is None:
            return
        group.depth -= 1
        if not group.depth:
            del self._groups[threading.get_ident()]
            _keeper.open_groups.remove(group)
            if group.others:
                self._hold(group.arrays, group.others)

    @contextmanager
    def group(self) -> Iterator[None]:
        """Makes one launch of the point-to-point enqueue calls in the with statement.

        They act as if all were started before any is waited for. After an exception, those that
        were made are still enqueued.
        """
        self.Group_start()
        try:
            yield
        finally:
            self.Group_end()

    def Synchronize(self) -> None:
        """Blocks until the stream is idle, then raises its first deferred error, once."""
        try:
            call("Stream_synchronize", self._handle)
        finally:
            _keeper.collect()
        self._raise_failure()

    def _raise_failure(self) -> None:
        failure, self._failure = self._failure, None
        if failure is not None:
            raise failure

    def Host_func_enqueue(self, function: Callable[..., object], *arguments: Any) -> None:
        """Runs the function on a cpu stream's thread. Synchronize raises what it raises."""
        if isinstance(self._queue, CudaQueue):
            raise refuse(
                MPI.ERR_UNSUPPORTED_OPERATION,
                "Python functions run on cpu streams only, since a CUDA stream that waits for "
                "the GIL can deadlock",
            )
        ticket = next(_tickets)
        _functions[ticket] = self, function, arguments
        try:
            call("Host_func_enqueue", _run_function, ctypes.c_void_p(ticket), self._handle)
        except MPI.Exception:
            del _functions[ticket]
            raise

    def Free(self) -> None:
        """Does not wait. Communicators and enqueued work keep the stream alive."""
        call("Stream_free", ctypes.byref(ctypes.c_int(self._handle)))
        _unfreed.discard(self)


def _handle_of(comm: MPI.Comm) -> int:
    handle = ctypes.c_int()
    call("Comm_get_stream", comm, 0, ctypes.byref(handle))
    return handle.value


def stream_of(comm: MPI.Comm) -> Stream:
    handle = _handle_of(comm)
    if stream := _streams.get(handle):
        return stream

    world_streams = {"legacy": LEGACY, "per-thread": PER_THREAD, "cpu": None}
    mode = os.environ.get("MPISTREAM_WORLD", "")
    if handle == _STREAM_NULL or mode not in world_streams or handle != _handle_of(MPI.COMM_WORLD):
        raise refuse(
            MPI.ERR_COMM,
            "the communicator has no mpistream.Stream to enqueue on; make one that has with "
            "mpistream.Comm.From_stream",
        )
    stream = Stream.__new__(Stream)
    stream._adopt(handle, world_streams[mode], None)
    return stream


def handle_of_stream(stream: Stream | None) -> int:
    if stream is not None and not isinstance(stream, Stream):
        raise refuse(MPI.ERR_ARG, f"expected an mpistream.Stream, not {type(stream).__name__}")
    return _STREAM_NULL if stream is None else stream._handle
