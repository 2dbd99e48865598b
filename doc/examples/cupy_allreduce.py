"""Kernels and allreduces on one CuPy stream: mpiexec -n 2 python cupy_allreduce.py"""

import mpistream  # before mpi4py.MPI

import cupy
from mpi4py import MPI

with cupy.cuda.Stream() as cuda_stream:
    stream = mpistream.Stream(cuda_stream)
    comm = mpistream.Comm.From_stream(MPI.COMM_WORLD, stream)
    x = cupy.ones(1000)
    for _ in range(10):  # the host waits for nothing in this loop
        x += 1
        comm.Allreduce_enqueue(MPI.IN_PLACE, x)
    stream.Synchronize()

expected = 1
for _ in range(10):
    expected = (expected + 1) * comm.size
assert (x.get() == expected).all()
comm.Free()
stream.Free()
