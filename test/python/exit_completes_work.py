"""Rank 0 ends with work enqueued. Its arrays, and its functions, last until that is done."""

import time

import mpistream
from harness import RANK, WORLD, same

import numpy as np

COUNT = 5 << 20  # so large that freeing the array unmaps it

first, second = (mpistream.Comm.From_stream(WORLD, mpistream.Stream("cpu")) for _ in range(2))
if RANK == 0:
    small = np.zeros(1)
    first.Recv_enqueue(None, 1)
    first.stream.Host_func_enqueue(small.fill, 7)
    first.Send_enqueue(small, 1)
    second.Recv_enqueue(None, 1)
    second.Send_enqueue(np.full(COUNT, 8.0), 1)
else:
    for comm, result, wanted in ((first, np.zeros(1), 7), (second, np.zeros(COUNT), 8)):
        time.sleep(0.7)
        comm.Send(b"", 0)
        comm.Recv(result, 0)
        same(result, wanted)
