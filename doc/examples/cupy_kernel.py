"""One CuPy kernel passes a count round a ring many times: mpiexec -n 2 python cupy_kernel.py"""

import mpistream  # before mpi4py.MPI

import cupy
import numpy
from mpi4py import MPI

SOURCE = """
#include <mpistream_device.h>

extern "C" __global__ void count_up(MPIX_Prequest send, MPIX_Prequest receive, int *out,
                                    const int *in, int steps)
{
    while (steps--) {
        out[threadIdx.x] = in[threadIdx.x] + 1;
        if (MPIX_Pstart(receive) || MPIX_Pstart(send) || MPIX_Pwait(send) || MPIX_Pwait(receive))
            return;
    }
}
"""

count_up = cupy.RawKernel(SOURCE, "count_up", ("--std=c++17", f"-I{mpistream.get_include()}"))

with cupy.cuda.Stream() as cuda_stream:
    stream = mpistream.Stream(cuda_stream)
    comm = mpistream.Comm.From_stream(MPI.COMM_WORLD, stream)
    out, into = cupy.zeros(64, "i4"), cupy.zeros(64, "i4")
    requests = [
        comm.Send_init(out, (comm.rank + 1) % comm.size),
        comm.Recv_init(into, (comm.rank - 1) % comm.size),
    ]
    mpistream.Matchall(requests)
    send, receive = map(mpistream.Prequest, requests)
    count_up((1,), (64,), (send.handle, receive.handle, out, into, numpy.int32(100)))
    stream.Synchronize()

assert (into.get() == 100).all()
for handle, request in zip((send, receive), requests):
    handle.Free()
    request.Free()
comm.Free()
stream.Free()
