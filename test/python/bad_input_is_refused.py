"""Bad input raises an MPI.Exception that names the cause, and the communicator goes on working."""

import mpistream
from harness import RANK, SIZE, WORLD, Guarded, Kind, OnlyDLPack, OnlyInterface, refused, run, same

import numpy as np
from mpi4py import MPI

NOBODY = MPI.PROC_NULL


class OnDevice(OnlyDLPack):
    def __init__(self, device):
        self.device = device

    def __dlpack_device__(self):
        return self.device, 0


def case_arrays_with_gaps(kind):
    grid = np.zeros((4, 4))
    for array in (
        *(grid[:, 0], grid[::-1], grid[:, :2]),
        *(OnlyDLPack(grid[:, 0]), OnlyDLPack(grid[:, :2])),
        OnlyInterface(Guarded(grid), strides=(64, 8)),
        OnlyInterface(Guarded(grid), strides=(0, 8)),
    ):
        with refused(MPI.ERR_BUFFER, "not contiguous"):
            kind.comm.Send_enqueue(array, NOBODY)


def case_read_only_arrays(kind):
    frozen, guarded = np.zeros(4), Guarded(np.zeros(4))
    frozen.flags.writeable = False
    arrays = [frozen, b"bytes", OnlyInterface(guarded, data=(guarded.memory.address, True))]
    if np.lib.NumpyVersion(np.__version__) >= "2.1.0":
        arrays.append(OnlyDLPack(frozen))
    for array in arrays:
        kind.comm.Send_enqueue(array, NOBODY)
        for call in (kind.comm.Recv_enqueue, kind.comm.Irecv_enqueue):
            with refused(MPI.ERR_BUFFER, "read-only"):
                call(array, NOBODY)
        with refused(MPI.ERR_BUFFER, "read-only"):
            kind.comm.Allreduce_enqueue(MPI.IN_PLACE, array)


def case_unusable_arrays(kind):
    guarded = Guarded(np.zeros(4))
    for error_class, words, array in (
        (MPI.ERR_BUFFER, "neither the buffer protocol", "text"),
        (MPI.ERR_BUFFER, "neither the buffer protocol", [1, 2]),
        (MPI.ERR_BUFFER, "Python objects", [np.array([None]), MPI.BYTE]),
        (MPI.ERR_BUFFER, "MPI.IN_PLACE", MPI.IN_PLACE),
        (MPI.ERR_BUFFER, "mask", OnlyInterface(guarded, mask=guarded)),
        (MPI.ERR_BUFFER, "from a CUDA stream", OnlyInterface(guarded, stream=1)),
        (MPI.ERR_BUFFER, "from a CUDA stream", OnDevice(2)),
        (MPI.ERR_BUFFER, "neither host nor CUDA", OnDevice(10)),
        (MPI.ERR_TYPE, "no datatype", np.zeros(2, "S3")),
        (MPI.ERR_TYPE, "no datatype", np.zeros(2, np.dtype("i4").newbyteorder())),
        (MPI.ERR_TYPE, "no datatype", OnlyInterface(guarded, typestr=">f8")),
    ):
        with refused(error_class, words):
            kind.comm.Send_enqueue(array, NOBODY)


def case_specifications(kind):
    comm, four = kind.comm, np.zeros(4, "i4")
    column = MPI.INT.Create_vector(2, 1, 4).Commit()
    for error_class, words, spec in (
        (MPI.ERR_BUFFER, "the array has 16", [four, 5]),
        (MPI.ERR_BUFFER, "the array has 16", [four, (2, 3)]),
        (MPI.ERR_BUFFER, "the array has 16", [four, (1, -1)]),
        (MPI.ERR_BUFFER, "the array has 16", [four, 1, column]),
        (MPI.ERR_BUFFER, "the array has 0", [None, 1, MPI.INT]),
        (MPI.ERR_COUNT, "negative", [four, -1]),
        (MPI.ERR_COUNT, "give the count", [four[:3], MPI.DOUBLE]),
        (MPI.ERR_TYPE, "DATATYPE_NULL", [four, MPI.DATATYPE_NULL]),
        (MPI.ERR_ARG, "integer", [four, 1.5]),
        (MPI.ERR_ARG, "malformed", [four, 1, 2, 3]),
    ):
        with refused(error_class, words):
            comm.Recv_enqueue(spec, NOBODY)
    column.Free()

    for error_class, words, call, *arguments in (
        (MPI.ERR_COUNT, "4 elements, where 3", comm.Allreduce_enqueue, four, four[:3].copy()),
        (MPI.ERR_TYPE, "differ", comm.Allreduce_enqueue, four, np.zeros(4, "f4")),
        (MPI.ERR_COUNT, "equal block", comm.Allgather_enqueue, four, four[:3].copy()),
        (MPI.ERR_BUFFER, "array has 16", comm.Allgather_enqueue, four, [four.copy(), 4]),
        (MPI.ERR_ARG, "2 counts", comm.Allgatherv_enqueue, four, [four.copy(), [1]]),
        (MPI.ERR_BUFFER, "array has 16", comm.Allgatherv_enqueue, four, [four.copy(), [4, 4]]),
        (MPI.ERR_ARG, "malformed", comm.Alltoallw_enqueue, four, four.copy()),
        (MPI.ERR_COUNT, "are needed", comm.Reduce_scatter_enqueue, four, four.copy(), [4, 4]),
        (MPI.ERR_COUNT, "are needed", comm.Reduce_scatter_block_enqueue, four, four.copy()),
        (MPI.ERR_TOPOLOGY, "topology", comm.Neighbor_alltoall_enqueue, four, four.copy()),
    ):
        with refused(error_class, words):
            call(*arguments)


def case_arguments(kind):
    comm, array = kind.comm, np.zeros(1)
    with refused(MPI.ERR_RANK, "mpistream: "):
        comm.Send_enqueue(array, SIZE)
    with refused(MPI.ERR_ARG, "32 bits"):
        comm.Send_enqueue(array, NOBODY, 1 << 32)
    with refused(MPI.ERR_ARG, "MPI.Status"):
        comm.Recv_enqueue(array, NOBODY, status=[])
    with refused(MPI.ERR_ARG, "MPI.Request"):
        comm.Waitall_enqueue([None])
    with refused(MPI.ERR_ARG, "statuses"):
        comm.Waitall_enqueue([MPI.Request()], [])
    op = MPI.Op.Create(lambda *_: None)
    with refused(MPI.ERR_OP, "predefined"):
        comm.Allreduce_enqueue(MPI.IN_PLACE, array, op)
    op.Free()


def case_streams_and_communicators(kind):
    for source in ("gpu", None, -1):
        with refused(MPI.ERR_ARG, "is not a stream"):
            mpistream.Stream(source)
    with refused(MPI.ERR_ARG, "mpistream.Stream"):
        mpistream.Comm.From_stream(WORLD, "cpu")
    with refused(MPI.ERR_COMM, "no mpistream.Stream"):
        mpistream.Comm(WORLD).Barrier_enqueue()

    stream = mpistream.Stream("cpu")
    comm = mpistream.Comm.From_stream(WORLD, stream)
    stream.Free()
    with refused(MPI.ERR_ARG, "freed already"):
        stream.Free()
    request = comm.Isend_enqueue(None, NOBODY)
    with refused(MPI.ERR_REQUEST, "another stream"):
        kind.comm.Wait_enqueue(request)
    comm.Wait_enqueue(request)
    comm.Free()
    with refused(MPI.ERR_COMM, ""):
        comm.Barrier_enqueue()


def case_deferred_errors_come_once(kind):
    peer = 1 - RANK
    kind.comm.Sendrecv_enqueue(np.zeros(4), peer, 0, np.zeros(2), peer)
    with refused(MPI.ERR_TRUNCATE, "mpistream: "):
        kind.stream.Synchronize()
    kind.stream.Synchronize()

    kind.stream.Host_func_enqueue(MPI.COMM_SELF.Send, np.zeros(1), 5)
    with refused(MPI.ERR_RANK, ""):
        kind.stream.Synchronize()
    kind.stream.Synchronize()


def case_all_still_works(kind):
    array = np.ones(3)
    kind.comm.Allreduce_enqueue(MPI.IN_PLACE, array)
    same(kind.get(array), SIZE)


run(globals(), [Kind("numpy", "cpu", lambda a: a, lambda a: a)])
