"""What the Python tests share: the kinds of array of each back end, and running cases."""

import faulthandler
import os
import sys
import traceback
from contextlib import contextmanager

import mpistream

import numpy as np
from mpi4py import MPI

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE
ON_CUDA = os.environ.get("TEST_BACKEND") == "cuda"
GUARDED_TWIN = 1 << 36

faulthandler.dump_traceback_later(int(os.environ.get("TEST_TIMEOUT", 60)), exit=True)


class OnlyDLPack:
    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldDLPack(OnlyDLPack):
    def __dlpack__(self, stream=None):
        return self.array.__dlpack__(stream=stream)


class OnlyInterface:
    def __init__(self, array, **changes):
        self.array = array
        self.changes = changes

    @property
    def __cuda_array_interface__(self):
        return {**self.array.__cuda_array_interface__, **self.changes}


class Guarded:
    """Device memory of the cpu back end, which faults if the package or the MPI touches it."""

    def __init__(self, values):
        info = MPI.Info.Create()
        info.Set("mpistream_guarded", "true")
        self.memory = MPI.Alloc_mem(max(values.nbytes, 1), info)
        info.Free()
        twin = type(self.memory).fromaddress(self.memory.address + GUARDED_TWIN, values.nbytes)
        self.array = np.frombuffer(twin, values.dtype).reshape(values.shape)
        self.array[...] = values
        self.__cuda_array_interface__ = {
            "version": 3,
            "shape": values.shape,
            "typestr": values.dtype.str,
            "data": (self.memory.address, False),
        }


class Kind:
    """A kind of array, with a stream and a communicator for it."""

    def __init__(self, name, source, put, get):
        self.name = name
        self.source = source
        self.stream = mpistream.Stream(source)
        self.comm = mpistream.Comm.From_stream(WORLD, self.stream)
        self.put = lambda values: put(np.array(values))
        self._get = get

    def get(self, array):
        self.stream.Synchronize()
        return self._get(array)


def cpu_kinds():
    yield Kind("numpy", "cpu", lambda a: a, lambda a: a)
    yield Kind("dlpack", "cpu", OnlyDLPack, lambda a: a.array)
    yield Kind("old dlpack", "cpu", OldDLPack, lambda a: a.array)
    yield Kind("guarded", "cpu", Guarded, lambda a: a.array)


def cuda_kinds():
    import cupy
    import torch

    with cupy.cuda.Stream(non_blocking=True) as stream:
        yield Kind("cupy", stream, cupy.asarray, cupy.asnumpy)
        yield Kind("numpy on cuda", stream, lambda a: a, lambda a: a)
    null = cupy.cuda.Stream.null
    yield Kind("interface", null, lambda a: OnlyInterface(cupy.asarray(a)), lambda a: a.array.get())
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):
        yield Kind("torch", stream, lambda a: torch.from_numpy(a).cuda(), lambda a: a.cpu().numpy())


def kinds():
    for kind in cuda_kinds() if ON_CUDA else cpu_kinds():
        yield kind
        kind.stream.Synchronize()
        kind.comm.Free()
        kind.stream.Free()


def window(count, comm):
    """A window of zeroed ints, and its memory. Open MPI 4.1 may refuse one over an array."""
    bare = MPI.Win.Allocate(4 * count, 4, comm=comm)
    exposed = np.frombuffer(bare.tomemory(), "i4")
    exposed[:] = 0
    return mpistream.Win.From_window(bare, comm), exposed


def same(got, wanted):
    np.testing.assert_array_equal(got, wanted)


@contextmanager
def refused(error_class, words):
    try:
        yield
    except MPI.Exception as error:
        assert error.Get_error_class() == error_class, (error.Get_error_class(), str(error))
        assert words in str(error) and words in error.error_string, str(error)
    else:
        raise AssertionError(f"nothing was raised, where '{words}' was expected")


def run(namespace, subjects):
    """Calls each function named case_* with each subject."""
    cases = [function for name, function in namespace.items() if name.startswith("case_")]
    failed = False
    for subject in subjects:
        for case in cases:
            try:
                case(subject)
            except Exception:
                name = getattr(subject, "name", subject)
                print(f"FAILED {case.__name__} ({name}) on rank {RANK}", flush=True)
                traceback.print_exc()
                failed = True
            WORLD.Barrier()
    sys.exit(failed or not cases)
