"""A cudaMemset on pool memory is waited for, though CUDA was in use before the import."""

import importlib

import cupy
import numpy
import torch

BYTES = 1000
runtime = cupy.cuda.runtime


def set_late(array, value):
    torch.cuda._sleep(cycles)
    runtime.memset(array.data.ptr, value, BYTES)


cupy.cuda.set_allocator(cupy.cuda.malloc_async)
early, late = (cupy.zeros(BYTES, "u1") for _ in range(2))
cycles = 1
set_late(early, 1)
runtime.deviceSynchronize()

cycles = 4 * 10**9  # to outlast the imports
set_late(early, 2)
importlib.import_module("mpistream")
comm = importlib.import_module("mpi4py.MPI").COMM_SELF


def expect(array, value):
    got = numpy.zeros(BYTES, "u1")
    comm.Sendrecv(array, 0, recvbuf=got)
    assert (got == value).all(), f"{got[0]} in place of {value}"


expect(early, 2)
cycles = 10**8
set_late(late, 3)
expect(late, 3)
