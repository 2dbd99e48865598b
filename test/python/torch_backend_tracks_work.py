"""The back end's CUDA half holds tensors, times out and places messages as it should.

PyTorch's streams and events are stand-ins, which complete when a case says so.
"""

import weakref
from contextlib import nullcontext
from datetime import timedelta
from types import SimpleNamespace
from unittest import mock

from harness import RANK, WORLD, refused, run
from mpistream.torch import _executors, _messages, _watchdog
from mpistream.torch._operation import Operation, sum_in_place
from mpistream.torch._work import poll

import torch
from mpi4py import MPI

CPU, LONG = torch.device("cpu"), timedelta(seconds=20)
cuda = SimpleNamespace(current="origin", is_capturing=False, is_initialized=False)


class Event:
    def __init__(self, *_):
        self.is_done, self.is_captured, self.waiters = False, cuda.is_capturing, []

    def record(self, stream):
        pass

    def wait(self, stream):
        self.waiters.append(stream)

    def query(self):
        assert not self.is_captured
        return self.is_done


class Stream(str):
    device, device_index, device_type, stream_id = CPU, -1, 0, 0
    record_event = Event

    def __new__(cls, *_, **__):
        return super().__new__(cls, "cpu")


class Status(MPI.Status):
    """One that can have weak references."""


def summed(executor, timeout=LONG):
    """An operation whose input nothing else refers to."""
    operation = Operation(executor, timeout)
    source = weakref.ref(operation.flat(torch.ones(3), reads=True))
    return operation.end([]), source


def case_origin_releases_tensors(executor):
    work, source = summed(executor)
    cuda.current = "another"
    work.wait()
    cuda.current = "origin"
    assert source() is not None
    work.wait()
    assert source() is None and work.event.waiters == ["another", "origin"]
    work.event.is_done = True


def case_completion_releases_tensors(executor):
    (first, first_source), (second, second_source) = summed(executor), summed(executor)
    events = first.event, second.event
    del first, second
    events[0].is_done = True
    assert poll(lambda: first_source() is None, LONG) and second_source() is not None
    events[1].is_done = True
    assert poll(lambda: second_source() is None, LONG)


def case_result_outlasts_wait(executor):
    tensors = [torch.ones(3)]
    work = sum_in_place(executor, tensors, LONG)
    executor.comm.stream.Synchronize()
    work.wait()
    work.event.is_done = True
    assert work.result()[0].tolist() == tensors[0].tolist() == [WORLD.size] * 3


def case_capture_holds_tensors_unwatched(executor):
    cuda.is_capturing = True
    source = summed(executor)[1]
    cuda.is_capturing = False
    assert source() is not None
    work, later_source = summed(executor)
    assert source() is None
    work.event.is_done = True
    assert poll(lambda: later_source() is None, LONG)


def case_timeout_ends_job(executor):
    with mock.patch.object(_watchdog, "_end_job") as end_job:
        work, source = summed(executor, timedelta(milliseconds=1))
        assert poll(lambda: end_job.called, LONG)
        work.event.is_done = True
        assert poll(lambda: source() is None, LONG)
    assert "after its timeout of 0:00:00.001" in end_job.call_args.args[0]


def case_status_outlives_dropped_receive(executor):
    """The stream writes it when it gets past the wait."""
    got = torch.zeros(3)
    if RANK == 0:
        work = _messages.MessageWork(Operation(executor, LONG), [got], False, MPI.ANY_SOURCE, 0)
        status = work._status = Status()
        alive = weakref.ref(status)
        work._end().event.is_done = True
        del work, status
        status = alive()
    WORLD.Barrier()
    if RANK == 1:
        executor.comm.Send_enqueue(got + 1, 0)
    executor.comm.stream.Synchronize()
    assert RANK == 1 or (status.source, got.tolist()) == (1, [1, 1, 1])


def may_capture(messages):
    with mock.patch.object(cuda, "is_capturing", True):
        return messages.executor(CPU).comm is messages.comm


def case_messages_leave_default_stream(_):
    messages = _messages.CudaMessages(WORLD)
    with refused(MPI.ERR_UNSUPPORTED_OPERATION, "call torch.cuda.set_device first"):
        may_capture(messages)
    messages.move_to(WORLD, CPU)
    assert may_capture(messages)


def case_started_message_keeps_all_ranks_in_place(_):
    with mock.patch.object(cuda, "is_initialized", RANK == 0):
        messages = _messages.CudaMessages(WORLD)
    comm = messages.comm
    assert RANK != 0 or may_capture(messages)
    messages.move_to(WORLD, CPU)
    assert comm and messages.comm is comm


torch.Stream = torch.cuda.Stream = torch.cuda.default_stream = Stream
torch.Event = Event
torch.accelerator.current_stream = lambda _: cuda.current
torch.cuda.is_current_stream_capturing = lambda: cuda.is_capturing
torch.cuda.is_initialized = lambda: cuda.is_initialized
torch.cuda.is_available = lambda: False
torch.cuda.device_count = lambda: 1
torch.cuda.current_device = lambda: 0
torch.cuda.set_device = lambda _: None
torch.cuda.device = nullcontext
_executors.relaxed_capture_mode = nullcontext

run(globals(), [_executors.CudaExecutor.create(WORLD, CPU, priority=0)])
