"""Plain mpi4py under mpistream-run takes device arrays, and waits for the work that fills them."""

import os

import numpy as np
from mpi4py import MPI

comm = MPI.COMM_WORLD
rank, peer = comm.rank, 1 - comm.rank

if os.environ["TEST_BACKEND"] == "cuda":
    import cupy

    kernel = cupy.RawKernel(
        r"""extern "C" __global__ void fill(double *array, int count, double value) {
            for (long long start = clock64(); clock64() - start < 40000000;) {}
            for (int i = threadIdx.x; i < count; i += blockDim.x) array[i] = value;
        }""",
        "fill",
    )
    zeros, get = cupy.zeros, cupy.asnumpy

    def fill_slowly(array, value):
        kernel((1,), (256,), (array, np.int32(array.size), np.float64(value)))

else:
    # Something has to stand for the GPU: the package reaches the world's cpu stream.
    import time

    import mpistream
    from harness import Guarded

    def zeros(count):
        return Guarded(np.zeros(count))

    def get(array):
        return array.array

    def fill_slowly(array, value):
        mpistream.Comm(comm).stream.Host_func_enqueue(time.sleep, 0.02)
        mpistream.Comm(comm).stream.Host_func_enqueue(array.array.fill, value)


for count in (1, 1 << 18):
    source, result = zeros(count), zeros(count)

    fill_slowly(source, rank + 1)
    comm.Allreduce(source, result)
    np.testing.assert_array_equal(get(result), 3)

    fill_slowly(source, rank + 10)
    comm.Sendrecv(source, peer, recvbuf=result, source=peer)
    np.testing.assert_array_equal(get(result), peer + 10)

    fill_slowly(source, rank + 20)
    MPI.Request.Waitall([comm.Isend(source, peer), comm.Irecv(result, peer)])
    np.testing.assert_array_equal(get(result), peer + 20)

    copy = comm.Dup()
    fill_slowly(source, rank + 30)
    copy.Bcast(source, root=1)
    np.testing.assert_array_equal(get(source), 31)
    copy.Free()

assert comm.allgather({"rank": rank}) == [{"rank": 0}, {"rank": 1}]
