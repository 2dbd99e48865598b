"""An array lives as long as an operation needs it, and not much longer."""

import contextlib
import functools
import time
import weakref

import mpistream
from harness import RANK, WORLD, kinds, refused, run, same, window

import numpy as np
from mpi4py import MPI

COUNT = 50000
VALUES = np.arange(COUNT, dtype="i4")


def watched(kind, values=VALUES):
    array = kind.put(values)
    kind.stream.Synchronize()
    return [array], weakref.ref(array)


def stir(kind):
    """Gives the package every chance to drop an array, while the peer holds the stream up."""
    for _ in range(3):
        kind.comm.Send_enqueue(None, MPI.PROC_NULL)
    time.sleep(0.02)
    kind.comm.Send_enqueue(None, MPI.PROC_NULL)


def wait_until_gone(kind, reference):
    deadline = time.monotonic() + 10
    while reference() is not None and time.monotonic() < deadline:
        kind.stream.Synchronize()
    assert reference() is None


def send_late(kind, send):
    """Rank 1 receives only once rank 0 has let go of its array."""
    if RANK == 1:
        result = kind.put(0 * VALUES)
        WORLD.Barrier()
        kind.comm.Recv_enqueue(result, 0)
        same(kind.get(result), VALUES)
        return
    box, reference = watched(kind)
    request = send(box.pop())
    stir(kind)
    alive = reference() is not None
    WORLD.Barrier()
    if request:
        request.Wait()
        del request
    assert alive
    wait_until_gone(kind, reference)


def case_blocking_call(kind):
    send_late(kind, lambda array: kind.comm.Ssend_enqueue(array, 1))


def case_enqueued_wait(kind):
    def send(array):
        request = kind.comm.Issend_enqueue(array, 1)
        kind.comm.Wait_enqueue(request)
        return request

    send_late(kind, send)
    send_late(kind, lambda array: kind.comm.Waitall_enqueue([kind.comm.Issend_enqueue(array, 1)]))


def case_group(kind):
    def send(array, call):
        with kind.stream.group():
            with kind.stream.group():
                call(array, 1)
            del array
            stir(kind)
            with refused(MPI.ERR_OTHER, "a group is open"):
                kind.stream.Synchronize()

    for call in kind.comm.Ssend_enqueue, kind.comm.Issend_enqueue:  # whose request is dropped
        send_late(kind, functools.partial(send, call=call))


def case_group_ends_after_exception(kind):
    sent, result, status = kind.put(VALUES), kind.put(0 * VALUES), MPI.Status()
    with contextlib.suppress(KeyError), kind.stream.group():
        kind.comm.Recv_enqueue(result, 1 - RANK, status=status)
        kind.comm.Ssend_enqueue(sent, 1 - RANK, 5)
        raise KeyError
    same(kind.get(result), VALUES)
    assert status.tag == 5
    with refused(MPI.ERR_OTHER, "no group is open"):
        kind.stream.Group_end()


def case_legacy_wait(kind):
    send_late(kind, lambda array: kind.comm.Issend_enqueue(array, 1))


def case_freed_or_dropped_request(kind):
    send_late(kind, lambda array: kind.comm.Issend_enqueue(array, 1).Free())
    send_late(kind, lambda array: kind.comm.Issend_enqueue(array, 1) and None)


def case_status(kind):
    class Status(MPI.Status):
        pass

    if RANK == 0:
        status = Status()
        reference = weakref.ref(status)
        kind.comm.Recv_enqueue(None, 1, status=status)
        del status
        stir(kind)
        alive = reference() is not None
    WORLD.Barrier()
    if RANK == 1:
        kind.comm.Send_enqueue(None, 0)
    else:
        assert alive
        wait_until_gone(kind, reference)


def case_window(kind):
    win, exposed = window(COUNT, kind.comm)
    for fence in (win.Fence_enqueue, win.Fence):
        box, reference = watched(kind)
        fence()
        win.Put_enqueue(box.pop(), 1 - RANK)
        kind.stream.Synchronize()
        alive = reference() is not None
        fence(MPI.MODE_NOSUCCEED)
        wait_until_gone(kind, reference)
        assert alive
        same(exposed, VALUES)
    win.Free()


def case_backlog_is_bounded(kind):
    """Another stream waits all along, so the streams are never idle. It must not be waited for."""
    other = mpistream.Stream("cpu")
    comm = mpistream.Comm.From_stream(WORLD, other)
    if RANK == 0:
        comm.Recv_enqueue(None, 1)
        references = []
        for _ in range(300):
            box, reference = watched(kind, [1])
            kind.comm.Send_enqueue(box.pop(), MPI.PROC_NULL)
            references.append(reference)
        alive = sum(reference() is not None for reference in references)
    WORLD.Barrier()
    if RANK == 1:
        comm.Send_enqueue(None, 0)
    other.Synchronize()
    comm.Free()
    other.Free()
    if RANK == 0:
        on_host = "numpy" in kind.name or "dlpack" in kind.name
        assert alive == 1 if on_host else 1 < alive <= 258, alive
        wait_until_gone(kind, references[-2])


def case_needs_no_synchronize(kind):
    box, reference = watched(kind)
    kind.comm.Send_enqueue(box.pop(), MPI.PROC_NULL)
    deadline = time.monotonic() + 10
    while reference() is not None and time.monotonic() < deadline:
        time.sleep(0.01)
        kind.comm.Send_enqueue(None, MPI.PROC_NULL)
    assert reference() is None


run(globals(), kinds())
