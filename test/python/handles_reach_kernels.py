"""Matched requests start on a stream, and a cpu stream's kernel takes their handles."""

import ctypes
import gc
import weakref
from pathlib import Path

import mpistream
from harness import NEXT, PREVIOUS, RANK, kinds, refused, run, same

import numpy as np
from mpi4py import MPI

LIBRARY = ctypes.CDLL("libmpistream.so.0")


def kernel(handles):
    for call in (LIBRARY.MPIX_Pstart, LIBRARY.MPIX_Pwait):
        for handle in handles:
            assert call(ctypes.c_void_p(int(handle))) == 0


def ring(kind, out, into):
    return [kind.comm.Send_init(out, NEXT), kind.comm.Recv_init(into, PREVIOUS)]


def case_a_kernel_meets_a_stream(kind):
    into = kind.put([0, 0])
    requests = ring(kind, kind.put([RANK, 7]), into)
    mpistream.Matchall(requests)
    prequests = [mpistream.Prequest(request) for request in requests]
    if RANK == 0:
        kind.stream.Host_func_enqueue(kernel, [prequest.handle for prequest in prequests])
    else:
        kind.comm.Startall_enqueue(requests)
        kind.comm.Waitall_enqueue(requests)
    same(kind.get(into), [PREVIOUS, 7])
    for thing in prequests + requests:
        thing.Free()


def case_a_handle_keeps_its_array(kind):
    into = np.zeros(2)
    is_there = weakref.ref(into)
    requests = ring(kind, np.ones(2), into)
    mpistream.Matchall(requests)
    prequest = mpistream.Prequest(requests[1])
    for request in requests:
        request.Free()
    del into, requests, request
    gc.collect()
    assert is_there() is not None
    prequest.Free()
    assert is_there() is None


def case_mistakes(kind):
    requests = ring(kind, np.ones(2), np.zeros(2))
    with refused(MPI.ERR_REQUEST, "call MPIX_Matchall first"):
        mpistream.Prequest(requests[0])
    with refused(MPI.ERR_ARG, "expected an MPI.Prequest"):
        mpistream.Matchall([MPI.Request()])
    mpistream.Matchall(requests)
    prequest = mpistream.Prequest(requests[0])
    for thing in (prequest, *requests):
        thing.Free()
    with refused(MPI.ERR_REQUEST, "has been freed"):
        print(prequest.handle)


assert Path(mpistream.get_include(), "mpistream_device/protocol.h").exists()
run(globals(), (kind for kind in kinds() if kind.name in ("numpy", "guarded")))
