"""A memset on pool memory is waited for, though it was made before the import, or through an
address that ctypes had by then. A kernel is not. TEST_CASE says where the first one is pending."""

import concurrent.futures
import ctypes
import importlib
import os

import cupy
import cupyx
import numpy

BYTES = 1000
CASE = os.environ["TEST_CASE"]
SOURCE = 'extern "C" __global__ void hold(volatile int *is_released) { while (!*is_released); }'

driver = ctypes.CDLL("libcuda.so.1")
memset = driver.cuMemsetD8_v2_ptds if CASE == "per-thread" else driver.cuMemsetD8_v2
default = cupy.cuda.Stream.ptds if CASE == "per-thread" else cupy.cuda.Stream.null
word = ctypes.c_void_p


def delay(microseconds):
    usleep = ctypes.CDLL(None).usleep
    assert driver.cuLaunchHostFunc(word(default.ptr), usleep, word(microseconds)) == 0


def set_by_ctypes(value):
    assert memset(word(array.data.ptr), value, word(BYTES)) == 0


def set_by_runtime(value):
    cupy.cuda.runtime.memset(array.data.ptr, value, BYTES)


def expect(value):
    got = numpy.zeros(BYTES, "u1")
    MPI.COMM_SELF.Sendrecv(MPI.memory.fromaddress(array.data.ptr, BYTES), 0, recvbuf=got)
    assert (got == value).all(), f"{got[0]} in place of {value}"


if CASE != "other-owner":  # whose cudaMalloc memory is set from another context
    cupy.cuda.set_allocator(cupy.cuda.malloc_async)
hold = cupy.RawKernel(SOURCE, "hold")
is_released = cupyx.zeros_pinned(1, "i4")
array = cupy.zeros(BYTES, "u1")
set_by_runtime(1)
cupy.cuda.runtime.deviceSynchronize()

context = word()
if CASE in ("own-context", "other-owner"):
    assert driver.cuCtxCreate_v2(ctypes.byref(context), 0, 0) == 0
delay(5_000_000)  # to outlast the imports
set_by_ctypes(2)
if CASE in ("per-thread", "own-context"):
    with concurrent.futures.ThreadPoolExecutor() as without_context:
        without_context.submit(ctypes.CDLL, "libmpistream.so.0", os.RTLD_GLOBAL).result()
importlib.import_module("mpistream")
MPI = importlib.import_module("mpi4py.MPI")
assert not default.done
expect(2)
if context:
    assert cupy.cuda.driver.ctxGetCurrent() == context.value
    assert driver.cuCtxPopCurrent_v2(ctypes.byref(context)) == 0

for value, set_to in enumerate((set_by_ctypes, set_by_runtime), 3):
    delay(50_000)
    set_to(value)
    expect(value)

hold((1,), (1,), (numpy.uint64(is_released.ctypes.data),), stream=default)
expect(value)
is_released[0] = 1
