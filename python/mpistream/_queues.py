"""The two kinds of stream, and marks that tell how far one has got without waiting for it.

No Python runs on a thread of CUDA's. It would need the GIL, which the program may hold while it
is in a CUDA call that waits for the stream.
"""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Iterator
from contextlib import contextmanager
from ctypes import byref, c_int, c_uint64, c_void_p
from typing import Any, Protocol

from mpi4py import MPI

from ._error import refuse
from ._library import call

LEGACY = 1
PER_THREAD = 2

_NOT_READY = 600
_CAPTURE_ACTIVE = 1
_CAPTURE_MODE_RELAXED = 2
_EVENT_DISABLE_TIMING = 2
_USER_OBJECT_NO_DESTRUCTOR_SYNC = 1
_GRAPH_USER_OBJECT_MOVE = 1

_libc = ctypes.PyDLL(None)


class Mark(Protocol):
    def is_passed(self) -> bool:
        """Never blocks. Is not asked again once it has said yes."""


class Flag:
    """A mark that C code sets, by calling Flag.set on its address."""

    set = ctypes.cast(_libc.sem_post, c_void_p)

    def __init__(self) -> None:
        self.address = (c_uint64 * 16)()  # room for any sem_t
        _libc.sem_init(self.address, 0, 0)

    def is_passed(self) -> bool:
        return not _libc.sem_trywait(self.address)


class CpuQueue:
    def __init__(self, stream: int) -> None:
        self._stream = stream

    def is_capturing(self) -> bool:
        return False

    def mark(self) -> tuple[Mark, int]:
        flag = Flag()
        call("Host_func_enqueue", Flag.set, flag.address, self._stream)
        return flag, 0


@functools.cache
def _driver() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def _cuda(name: str, *arguments: Any) -> None:
    if result := getattr(_driver(), name)(*arguments):
        text = ctypes.c_char_p()
        _driver().cuGetErrorName(result, byref(text))
        raise refuse(MPI.ERR_OTHER, f"{name} failed: {(text.value or b'unknown error').decode()}")


@contextmanager
def relaxed_capture_mode() -> Iterator[None]:
    """Keeps this thread's calls from breaking a capture, whichever stream has it."""
    mode = c_int(_CAPTURE_MODE_RELAXED)
    _driver().cuThreadExchangeStreamCaptureMode(byref(mode))
    try:
        yield
    finally:
        _driver().cuThreadExchangeStreamCaptureMode(byref(mode))


@contextmanager
def _inside(context: c_void_p) -> Iterator[None]:
    _cuda("cuCtxPushCurrent_v2", context)
    try:
        with relaxed_capture_mode():
            yield
    finally:
        _driver().cuCtxPopCurrent_v2(byref(c_void_p()))


def has_current_context() -> bool:
    context = c_void_p()
    return not _driver().cuCtxGetCurrent(byref(context)) and bool(context)


def _default_context() -> c_void_p:
    """The context that the library takes a default stream to mean."""
    count, flags, active, context = c_int(), c_int(), c_int(), c_void_p()
    if not _driver().cuCtxGetCurrent(byref(context)) and context:
        return context
    _cuda("cuInit", 0)
    _cuda("cuDeviceGetCount", byref(count))
    for device in range(count.value):
        _cuda("cuDevicePrimaryCtxGetState", device, byref(flags), byref(active))
        if active:
            break
    _cuda("cuDevicePrimaryCtxRetain", byref(context), device if active else 0)
    return context


def _capture(stream: c_void_p) -> tuple[int, c_void_p]:
    """A number for the stream's capture, or 0, and the graph that it makes."""
    status, number, graph = c_int(), c_uint64(), c_void_p()
    _cuda(
        "cuStreamGetCaptureInfo_v2", stream, byref(status), byref(number), byref(graph), None, None
    )
    return (number.value + 1 if status.value == _CAPTURE_ACTIVE else 0), graph


def _record(stream: c_void_p) -> c_void_p:
    event = c_void_p()
    _cuda("cuEventCreate", byref(event), _EVENT_DISABLE_TIMING)
    try:
        _cuda("cuEventRecord", event, stream)
    except MPI.Exception:
        _driver().cuEventDestroy_v2(event)
        raise
    return event


class _Event:
    def __init__(self, context: c_void_p, event: c_void_p) -> None:
        self._context = context
        self._event = event

    def is_passed(self) -> bool:
        """After a CUDA error the stream runs nothing more, which the library reports."""
        try:
            with _inside(self._context):
                if _driver().cuEventQuery(self._event) == _NOT_READY:
                    return False
                _driver().cuEventDestroy_v2(self._event)
        except MPI.Exception:
            pass
        return True


def _flag_at_end_of(graph: c_void_p) -> Flag:
    """CUDA sets it when the graph, its copies, its instances and their launches are all gone."""
    flag, owner = Flag(), c_void_p()
    _cuda(
        "cuUserObjectCreate",
        *(byref(owner), flag.address, Flag.set, 1, _USER_OBJECT_NO_DESTRUCTOR_SYNC),
    )
    _cuda("cuGraphRetainUserObject", graph, owner, 1, _GRAPH_USER_OBJECT_MOVE)
    return flag


class CudaQueue:
    def __init__(self, stream: int) -> None:
        self.number = stream or LEGACY
        self._stream = c_void_p(self.number)
        self._own_context = c_void_p()
        if self.number > PER_THREAD:
            _cuda("cuStreamGetCtx", self._stream, byref(self._own_context))

    def _context(self) -> c_void_p:
        return self._own_context or _default_context()

    def is_capturing(self) -> bool:
        with _inside(self._context()):
            return bool(_capture(self._stream)[0])

    def mark(self) -> tuple[Mark, int]:
        """Also gives the number of the capture, or 0. There, the mark is the end of the graph."""
        context = self._context()
        with _inside(context):
            capture, graph = _capture(self._stream)
            if capture:
                return _flag_at_end_of(graph), capture
            return _Event(context, _record(self._stream)), 0

    def _order(self, other: int, first: c_void_p, second: c_void_p) -> None:
        if other == self.number:
            return
        with _inside(self._context()):
            # A graph is not ordered with work outside it. That is for whoever launches it.
            if _capture(self._stream)[0] and (other == LEGACY or not _capture(c_void_p(other))[0]):
                return
            event = _record(first)
            try:
                _cuda("cuStreamWaitEvent", second, event, 0)
            finally:
                _driver().cuEventDestroy_v2(event)

    def follow(self, stream: int) -> None:
        """Makes this stream wait for what the other has now."""
        self._order(stream, c_void_p(stream), self._stream)

    def lead(self, stream: int) -> None:
        """Makes the other stream wait for what this one has now."""
        self._order(stream, self._stream, c_void_p(stream))
