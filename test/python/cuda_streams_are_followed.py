"""A call waits for the stream that produces its arrays, and graphs keep their arrays alive."""

import time
import weakref

import mpistream
from harness import RANK, SIZE, WORLD, OnlyInterface, refused, run, same

import cupy
import numpy as np
import torch
from mpi4py import MPI

kernel = cupy.RawKernel(
    r"""extern "C" __global__ void add(double *array, double value, long long cycles) {
        for (long long start = clock64(); clock64() - start < cycles;) {}
        array[threadIdx.x] += value;
    }""",
    "add",
)


def add(array, value, cycles=0):
    kernel((1,), (array.size,), (array, np.float64(value), np.int64(cycles)))


def communicator(source):
    return mpistream.Comm.From_stream(WORLD, mpistream.Stream(source))


def eventually(comm, condition):
    deadline = time.monotonic() + 5
    while not condition() and time.monotonic() < deadline:
        comm.stream.Synchronize()
        time.sleep(0.001)
    return condition()


def case_cupy_producer(_):
    comm = communicator(cupy.cuda.Stream(non_blocking=True))
    for producer in (cupy.cuda.Stream(non_blocking=True), cupy.cuda.Stream.null):
        for wrap in (lambda array: array, OnlyInterface):
            with producer:
                array = cupy.zeros(4)
                add(array, 1, 60000000)
                comm.Allreduce_enqueue(MPI.IN_PLACE, wrap(array))
                comm.stream.Synchronize()
                same(array.get(), SIZE)


def case_own_stream_waits(_):
    ours = cupy.cuda.Stream(non_blocking=True)
    comm = communicator(ours)

    def exchange(array):
        receive = comm.Irecv_enqueue(array, RANK)
        comm.Waitall_enqueue([comm.Isend_enqueue(sent, RANK), receive])

    sent = cupy.full(4, SIZE, "f8")
    for use in (lambda array: comm.Allreduce_enqueue(MPI.IN_PLACE, array), exchange):
        with ours:
            add(cupy.zeros(4), 0, 60000000)
        with cupy.cuda.Stream(non_blocking=True):
            array = cupy.ones(4)
            use(OnlyInterface(array))
            same(array.get(), SIZE)


def case_bfloat16_is_known(_):
    comm = communicator(torch.cuda.current_stream())
    tensor = torch.full((3,), 1.5, dtype=torch.bfloat16, device="cuda")
    comm.Allreduce_enqueue(MPI.IN_PLACE, tensor)
    same(tensor.float().cpu().numpy(), 1.5 * SIZE)


def case_torch_producer(_):
    side, default = torch.cuda.Stream(), torch.cuda.default_stream()
    for ours, producer in ((side, default), (default, side), (side, torch.cuda.Stream())):
        comm = communicator(ours)
        with torch.cuda.stream(producer):
            tensor = torch.zeros(4, device="cuda").add_(0)
            torch.cuda._sleep(60000000)
            comm.Allreduce_enqueue(MPI.IN_PLACE, tensor.add_(1))
            comm.stream.Synchronize()
            same(tensor.cpu().numpy(), SIZE)


def case_cupy_graph(_):
    with cupy.cuda.Stream(non_blocking=True) as stream:
        comm = communicator(stream)
        source, result = cupy.zeros(4), cupy.zeros(4)
        hidden = OnlyInterface(cupy.zeros(4))
        add(source, 0)
        comm.Barrier_enqueue()  # leaves a mark that is still to be looked at
        stream.begin_capture()
        add(source, 1)
        comm.Allreduce_enqueue(source, hidden)
        comm.Allreduce_enqueue(hidden, result)
        graph = stream.end_capture()
        reference = weakref.ref(hidden)
        del hidden

        for launch in range(1, 4):
            graph.launch(stream)
            comm.stream.Synchronize()
            same(result.get(), launch * SIZE * SIZE)
        assert reference() is not None
        del graph
        assert eventually(comm, lambda: reference() is None)


def case_torch_graph(_):
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    comm = communicator(stream)
    source = torch.zeros(4, device="cuda")
    result = source.add_(0) * 2
    with torch.cuda.graph(graph, stream=stream):
        result = source.add_(1) * 2
        comm.Allreduce_enqueue(MPI.IN_PLACE, result)
    for launch in range(1, 4):
        graph.replay()
        same(result.cpu().numpy(), 2 * launch * SIZE)


def case_refusals(_):
    comm = communicator(cupy.cuda.Stream.null)
    grid, tensor = cupy.zeros((4, 4)), torch.zeros(4, 4, device="cuda")
    for array in (grid[:, 0], OnlyInterface(grid[:, 0]), tensor[:, 0]):
        with refused(MPI.ERR_BUFFER, "not contiguous"):
            comm.Send_enqueue(array, RANK)
    with refused(MPI.ERR_BUFFER, "detach"):
        comm.Send_enqueue(tensor.requires_grad_(), RANK)
    with refused(MPI.ERR_BUFFER, "from a CUDA stream"):
        communicator("cpu").Send_enqueue(grid, RANK)
    with refused(MPI.ERR_UNSUPPORTED_OPERATION, "cpu streams only"):
        comm.stream.Host_func_enqueue(print)


run(globals(), ["cuda"])
