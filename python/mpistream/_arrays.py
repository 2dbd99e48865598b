"""Finds an array's memory, by the buffer protocol, DLPack or __cuda_array_interface__."""

from __future__ import annotations

import ctypes
import math
import sys
from collections.abc import Sequence
from contextlib import suppress
from ctypes import c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from typing import Any, NamedTuple

from mpi4py import MPI

from ._datatypes import datatype_of
from ._error import refuse
from ._queues import LEGACY, CpuQueue, CudaQueue


class Array(NamedTuple):
    address: int
    nbytes: int
    datatype: MPI.Datatype | None  # None where MPI has none for the elements
    readonly: bool
    on_device: bool
    owner: object  # keeps the memory alive
    stream: int | None = None  # its own, which has to wait for our use of it


_KIND_OF_FORMAT = {
    **dict.fromkeys("bhilqn", "i"),
    **dict.fromkeys("cBHILQN", "u"),
    **{"?": "b", "e": "f", "f": "f", "d": "f", "g": "g", "Zf": "c", "Zd": "c", "Zg": "G"},
}
_KIND_OF_DLPACK = {0: "i", 1: "u", 2: "f", 4: "E", 5: "c", 6: "b"}
_NATIVE_ORDER = "@=|" + ("<" if sys.byteorder == "little" else ">")

_DL_HOST = (1, 3)  # pageable, pinned
_DL_CUDA = (2, 13)  # device, managed
_DL_READ_ONLY = 1
_DL_IS_COPIED = 2


class _DLTensor(ctypes.Structure):
    _fields_ = [
        ("data", c_void_p),
        ("device", c_int32 * 2),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", ctypes.POINTER(c_int64)),
        ("strides", ctypes.POINTER(c_int64)),
        ("byte_offset", c_uint64),
    ]


class _DLVersioned(ctypes.Structure):
    _fields_ = [
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p),
        ("deleter", c_void_p),
        ("flags", c_uint64),
        ("tensor", _DLTensor),
    ]


_capsule_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)(
    ("PyCapsule_GetName", ctypes.pythonapi)
)
_capsule_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)
_Buffer: Any = getattr(MPI, "buffer", None) or getattr(MPI, "memory")  # noqa: B009 (mpi4py 3)


def _refuse_gaps() -> MPI.Exception:
    return refuse(
        MPI.ERR_BUFFER,
        "the array is not contiguous; pass a contiguous copy, or the whole array with a "
        "derived datatype",
    )


def _check_contiguous(shape: Sequence[int], strides: Sequence[int], unit: int) -> None:
    axes = [(length, stride) for length, stride in zip(shape, strides) if length != 1]
    lengths = [length for length, _ in axes]
    if not (
        0 in shape
        or all(stride == unit * math.prod(lengths[i + 1 :]) for i, (_, stride) in enumerate(axes))
        or all(stride == unit * math.prod(lengths[:i]) for i, (_, stride) in enumerate(axes))
    ):
        raise _refuse_gaps()


def _needs_cuda(queue: CpuQueue | CudaQueue) -> CudaQueue:
    if isinstance(queue, CudaQueue):
        return queue
    raise refuse(
        MPI.ERR_BUFFER,
        "a cpu stream cannot follow the CUDA stream that writes this array; make the "
        "communicator from a CUDA stream",
    )


def _is_bfloat16(obj: Any) -> bool:
    """NumPy gets this type from ml_dtypes, and its protocols have no name for it."""
    return str(getattr(obj, "dtype", "")) == "bfloat16"


def _from_buffer(obj: Any, view: memoryview) -> Array:
    if not view.contiguous:
        raise _refuse_gaps()
    if view.format == "O":
        raise refuse(MPI.ERR_BUFFER, "the array holds Python objects, which cannot be sent")
    kind = _KIND_OF_FORMAT.get(view.format.lstrip(_NATIVE_ORDER), "")
    datatype = datatype_of(kind, view.itemsize)
    memory = _Buffer.frombuffer(obj, readonly=True)
    return Array(memory.address, view.nbytes, datatype, view.readonly, False, (obj, memory))


def _from_dlpack(obj: Any, stream: int | None) -> Array:
    """The producer orders the stream after its own. The capsule is kept as it is, unconsumed, and
    so gives the memory back when it is dropped."""
    try:
        capsule = obj.__dlpack__(stream=stream, max_version=(1, 0))
    except TypeError:
        capsule = obj.__dlpack__(stream=stream)

    name = _capsule_name(capsule)
    if name == b"dltensor_versioned":
        versioned = _DLVersioned.from_address(_capsule_pointer(capsule, name))
        if versioned.major != 1:
            raise BufferError(f"it gives version {versioned.major} of DLPack, not 1")
        tensor = versioned.tensor
        readonly = bool(versioned.flags & (_DL_READ_ONLY | _DL_IS_COPIED))
    else:
        tensor = _DLTensor.from_address(_capsule_pointer(capsule, b"dltensor"))
        readonly = False
        with suppress(AttributeError, KeyError):  # this older form cannot say so itself
            readonly = obj.__cuda_array_interface__["data"][1]

    shape = tensor.shape[: tensor.ndim]
    if tensor.strides:
        _check_contiguous(shape, tensor.strides[: tensor.ndim], 1)
    kind = _KIND_OF_DLPACK.get(tensor.code, "") if tensor.lanes == 1 else ""
    return Array(
        (tensor.data or 0) + tensor.byte_offset,
        math.prod(shape) * tensor.bits * tensor.lanes // 8,
        datatype_of(kind, tensor.bits // 8),
        readonly,
        stream is not None,
        (obj, capsule),
    )


def _from_interface(obj: Any, interface: dict[str, Any], queue: CpuQueue | CudaQueue) -> Array:
    typestr, shape = interface["typestr"], interface["shape"]
    size = int(typestr[2:].partition("[")[0])
    if interface.get("mask") is not None:
        raise BufferError("it has a mask")
    if interface.get("strides") is not None:
        _check_contiguous(shape, interface["strides"], size)
    stream = None if interface.get("stream") is None else interface["stream"] or LEGACY
    if stream is not None:
        _needs_cuda(queue).follow(stream)
    address, readonly = interface["data"]
    kind = "E" if _is_bfloat16(obj) else typestr[1]
    datatype = datatype_of(kind, size) if typestr[0] in _NATIVE_ORDER else None
    return Array(address or 0, math.prod(shape) * size, datatype, readonly, True, obj, stream)


def _find(obj: Any, queue: CpuQueue | CudaQueue) -> Array:
    device = obj.__dlpack_device__()[0] if hasattr(obj, "__dlpack_device__") else None
    if device in _DL_CUDA:
        return _from_dlpack(obj, _needs_cuda(queue).number)
    if device is None and (interface := getattr(obj, "__cuda_array_interface__", None)):
        return _from_interface(obj, interface, queue)
    if device is not None and device not in _DL_HOST:
        raise BufferError(f"its DLPack device, of type {int(device)}, is neither host nor CUDA")
    try:
        view = memoryview(obj)
    except ValueError:
        if not _is_bfloat16(obj):
            raise
        return _find(obj.view("u2"), queue)._replace(datatype=datatype_of("E", 2))
    except TypeError:
        if device is None:
            raise TypeError(
                "it has neither the buffer protocol, DLPack nor __cuda_array_interface__"
            ) from None
        return _from_dlpack(obj, None)
    return _from_buffer(obj, view)


def describe(obj: Any, queue: CpuQueue | CudaQueue, writes: bool) -> Array:
    """Also makes the queue wait for the stream that produces the array."""
    try:
        array = _find(obj, queue)
    except MPI.Exception:
        raise
    except (BufferError, KeyError, RuntimeError, TypeError, ValueError) as error:
        raise refuse(MPI.ERR_BUFFER, f"cannot use this {type(obj).__name__}: {error}") from error
    if writes and array.readonly:
        raise refuse(MPI.ERR_BUFFER, "the array is read-only, but the call writes to it")
    return array
