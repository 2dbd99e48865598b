"""Every enqueue call gives what mpi4py's own call gives with NumPy arrays on MPI.COMM_WORLD."""

import mpistream
from harness import NEXT, ON_CUDA, PREVIOUS, RANK, SIZE, WORLD, kinds, run, same, window

import numpy as np
from mpi4py import MPI

ROOT = SIZE - 1
COUNTS = [2 + rank for rank in range(SIZE)]
DISPLS = [10 * rank + 1 for rank in range(SIZE)]


def data(count, dtype="i4"):
    return (np.arange(count) % 7 + 10 * RANK + 1).astype(dtype)


def blank(count, dtype="i4"):
    return np.zeros(count, dtype)


def compare(kind, name, *arguments, comms=None, defined=slice(None), **options):
    """The arguments have NumPy arrays, alone or at the head of a list."""

    def make(method, put):
        arrays = []

        def convert(value):
            if isinstance(value, list) and isinstance(value[0], np.ndarray):
                return [convert(value[0]), *value[1:]]
            if isinstance(value, np.ndarray):
                arrays.append(put(value))
                return arrays[-1]
            return value

        method(*map(convert, arguments), **options)
        return arrays

    plain, ours = comms or (WORLD, kind.comm)
    wanted = make(getattr(plain, name), np.copy)
    got = make(getattr(ours, f"{name}_enqueue"), kind.put)
    for array, values in zip(got, wanted):
        same(kind.get(array)[defined], values[defined])


def case_element_types(kind):
    for dtype in ("i1", "i2", "i4", "i8", "u1", "f4", "f8", "c8", "c16"):
        compare(kind, "Allreduce", data(5, dtype), blank(5, dtype))
    compare(kind, "Allreduce", data(5) % 2 == 0, blank(5, "?"), MPI.LOR)
    compare(kind, "Bcast", [data(6, "f2"), MPI.BYTE], ROOT)


def case_half_precision(kind):
    """Summed in float16, 2048 + 1 + 1 would be 2048."""
    addends = np.array([[1, 1]] * (SIZE - 1) + [[2048, 0.5]], "f2")
    wanted = addends.sum(0, "f4").astype("f2")
    array = kind.put(addends[RANK])
    kind.comm.Allreduce_enqueue(MPI.IN_PLACE, array)
    same(kind.get(array), wanted)
    WORLD.Allreduce(MPI.IN_PLACE, largest := addends[RANK].copy(), MPI.MAX)
    same(largest, [2048, 1])

    bits = kind.put(np.array([0x3F80], "i2"))  # 1
    kind.comm.Allreduce_enqueue(MPI.IN_PLACE, [bits, mpistream.BFLOAT16])
    same(kind.get(bits), np.float32(SIZE).view("i4") >> 16)


def case_shapes(kind):
    compare(kind, "Allreduce", data(12).reshape(3, 1, 4), blank(12).reshape(3, 4))
    compare(kind, "Bcast", data(12).reshape(3, 4).T, ROOT)
    compare(kind, "Allreduce", data(0), blank(0))
    compare(kind, "Allreduce", MPI.IN_PLACE, data(1 << 18, "f8"))
    scalar = kind.put(np.float64(RANK))
    kind.comm.Allreduce_enqueue(MPI.IN_PLACE, scalar, MPI.MAX)
    same(kind.get(scalar), SIZE - 1)


def case_specifications(kind):
    column = MPI.INT.Create_vector(3, 1, 4).Commit()
    for send, recv in (
        ([data(8), 3], [blank(8), (3, 4)]),
        ([data(8), (2, 5), MPI.INT], [blank(8), MPI.INT]),
        ([data(9), 1, column], [blank(8), 3, MPI.INT]),
        ([data(3), MPI.INT], [blank(9), 1, column]),
        ([None, 0, MPI.INT], blank(2)),
    ):
        compare(kind, "Sendrecv", send, NEXT, 4, recv, PREVIOUS, 4)
    column.Free()


def case_large_counts(kind):
    empty, array, status = MPI.INT.Create_contiguous(0).Commit(), kind.put(blank(1)), MPI.Status()
    huge = [array, 1 << 31, empty]
    kind.comm.Sendrecv_enqueue(huge, NEXT, 5, huge, PREVIOUS, status=status)
    kind.comm.Allgatherv_enqueue(MPI.IN_PLACE, [array, 1 << 31, empty])
    empty.Free()
    same(kind.get(array), 0)
    assert status.tag == 5


def case_rooted(kind):
    for name in ("Gather", "Scatter"):
        step = 1 if name == "Gather" else -1
        compare(kind, name, *(data(3), data(3 * SIZE))[::step], ROOT)
        mine = (MPI.IN_PLACE, data(3 * SIZE)) if RANK == ROOT else (data(3), None)
        compare(kind, name, *mine[::step], root=ROOT)
        for spec in ([COUNTS], [(COUNTS, DISPLS), MPI.INT], [COUNTS, DISPLS, MPI.INT]):
            compare(kind, f"{name}v", *(data(COUNTS[RANK]), [data(40), *spec])[::step], ROOT)
    compare(kind, "Bcast", data(9), root=ROOT)


def case_all_to_all(kind):
    kind.comm.Barrier_enqueue()
    compare(kind, "Allgather", data(3), blank(3 * SIZE))
    compare(kind, "Allgather", MPI.IN_PLACE, data(3 * SIZE))
    compare(kind, "Allgatherv", data(COUNTS[RANK]), [blank(40), COUNTS, DISPLS, MPI.INT])
    compare(kind, "Allgatherv", data(2 + (RANK == 0)), blank(2 * SIZE + 1))
    compare(kind, "Alltoall", data(2 * SIZE), blank(2 * SIZE))
    compare(kind, "Alltoall", MPI.IN_PLACE, data(2 * SIZE))
    mine = [COUNTS[RANK]] * SIZE
    compare(kind, "Alltoallv", [data(40), COUNTS], [blank(40), mine, DISPLS, MPI.INT])
    compare(kind, "Alltoallv", MPI.IN_PLACE, [data(40), (2, 5)])
    offsets, types = [4 * displ for displ in DISPLS], [MPI.INT] * SIZE
    send, recv = [data(40), COUNTS, offsets, types], [blank(40), (mine, offsets), types]
    compare(kind, "Alltoallw", send, recv)


def case_reductions(kind):
    compare(kind, "Reduce", data(4), blank(4) if RANK == ROOT else None, MPI.MAX, ROOT)
    compare(kind, "Reduce", *((MPI.IN_PLACE, data(4)) if RANK == 0 else (data(4), None)))
    compare(kind, "Scan", data(4), blank(4), op=MPI.PROD)
    compare(kind, "Exscan", data(4), blank(4), defined=slice(4 if RANK else 0))
    compare(kind, "Reduce_scatter_block", data(3 * SIZE), blank(3))
    compare(kind, "Reduce_scatter_block", MPI.IN_PLACE, data(3 * SIZE), defined=slice(3))
    compare(kind, "Reduce_scatter", data(sum(COUNTS)), blank(COUNTS[RANK]), COUNTS)
    share = slice(COUNTS[RANK])
    compare(kind, "Reduce_scatter", MPI.IN_PLACE, data(sum(COUNTS)), COUNTS, defined=share)


def case_neighbourhoods(kind):
    later, earlier = list(range(RANK + 1, SIZE)), list(range(RANK))
    for create, sources, dests in (
        (lambda comm: comm.Create_cart([SIZE]), 2, 2),
        (lambda comm: comm.Create_graph(range(1, SIZE + 1), range(SIZE)), 1, 1),
        (lambda comm: comm.Create_dist_graph_adjacent(earlier, later), len(earlier), len(later)),
    ):
        plain, ours = create(WORLD), create(kind.comm)
        comms = plain, ours
        places = [8 * i for i in range(max(sources, dests))]
        send_w = [data(8), [1] * dests, places[:dests], [MPI.INT] * dests]
        recv_w = [blank(8), [1] * sources, places[:sources], [MPI.INT] * sources]
        for name, send, recv in (
            ("allgather", data(2), [blank(2 * sources + 1), 2]),
            ("allgatherv", data(2), [blank(9), [2] * sources]),
            ("alltoall", [data(2 * dests + 1), 2], [blank(2 * sources + 1), 2]),
            ("alltoallv", [data(9), [2] * dests], [blank(9), (2, 3)]),
            ("alltoallw", send_w, recv_w),
        ):
            compare(kind, f"Neighbor_{name}", send, recv, comms=comms)
        plain.Free()
        ours.Free()


def theirs(count):
    return data(count) + 10 * (PREVIOUS - RANK)


def case_blocking_messages(kind):
    for send in (kind.comm.Send_enqueue, kind.comm.Ssend_enqueue):
        array, status = kind.put(data(5) if RANK == 0 else blank(9)), MPI.Status()
        if RANK == 0:
            send(array, 1, tag=7)
        elif RANK == 1:
            kind.comm.Recv_enqueue(array, status=status)
            same(kind.get(array), [*theirs(5), 0, 0, 0, 0])
            assert (status.source, status.tag, status.Get_count(MPI.INT)) == (0, 7, 5)


def case_requests(kind):
    comm, statuses = kind.comm, [MPI.Status(), MPI.Status()]
    for send, wait in (
        (comm.Isend_enqueue, comm.Waitall_enqueue),
        (comm.Issend_enqueue, lambda requests: comm.Waitall_enqueue(requests, statuses)),
        (comm.Isend_enqueue, lambda requests: [comm.Wait_enqueue(each) for each in requests]),
        (comm.Isend_enqueue, MPI.Request.Waitall),
    ):
        source, result = kind.put(data(9000)), kind.put(blank(9000))
        requests = [comm.Irecv_enqueue(result, PREVIOUS), send(source, NEXT, 3)]
        wait(requests)
        assert not any(requests)
        same(kind.get(result), theirs(9000))
    assert (statuses[0].source, statuses[0].tag) == (PREVIOUS, 3)
    comm.Waitall_enqueue([])


def case_persistent_requests(kind):
    comm, source, result = kind.comm, data(4), blank(4)
    requests = [comm.Recv_init(result, PREVIOUS), comm.Send_init(source, NEXT)]
    for turn in range(2):
        if turn:
            comm.Startall_enqueue(requests)
        else:
            comm.Start_enqueue(requests[0])
            comm.Start_enqueue(requests[1])
        comm.Waitall_enqueue(requests)
        kind.stream.Synchronize()
        same(result, theirs(4) + turn)
        source += 1
    for request in requests:
        request.Free()


def case_windows(kind):
    comm = kind.comm
    win, exposed = window(12, comm)
    source, fetched, before = kind.put(data(4)), kind.put(blank(4)), kind.put(blank(4))
    win.Fence_enqueue()
    win.Put_enqueue(source, NEXT)
    win.Accumulate_enqueue(source, NEXT, 4)
    win.Fence_enqueue()
    win.Get_enqueue(fetched, NEXT, (0, 4, MPI.INT))
    win.Get_accumulate_enqueue(source, before, NEXT, 4, MPI.SUM)
    win.Fence_enqueue(MPI.MODE_NOSUCCEED)
    same([kind.get(fetched), kind.get(before)], [data(4), data(4)])

    everyone = comm.Get_group()
    win.Post_enqueue(everyone)
    win.Start_enqueue(everyone)
    win.Put_enqueue([source, 2], NEXT, 8)
    win.Complete_enqueue()
    win.Wait_enqueue()
    kind.stream.Synchronize()
    WORLD.Barrier()

    win.Lock_all()
    win.Put_enqueue([source, (1, 2)], NEXT, 10)
    win.Flush_enqueue(NEXT)
    win.Put_enqueue([source, (1, 3)], NEXT, 11)
    win.Flush_all_enqueue()
    win.Unlock_all()
    WORLD.Barrier()
    win.Lock(RANK)
    same(exposed, [*theirs(4), *2 * theirs(4), *theirs(4)])
    win.Unlock(RANK)
    win.Free()
    everyone.Free()
    assert not win


def case_derived_communicators(kind):
    parent, group = kind.comm, WORLD.Get_group()
    ring = parent.Create_cart([SIZE], [True])
    graph = parent.Create_graph(range(1, SIZE + 1), range(SIZE))
    edges = parent.Create_dist_graph([RANK], [1], [NEXT])
    derived = [ring, graph, edges, ring.Dup(), ring.Sub([True]), ring.Split(0), parent.Clone()]
    derived += [parent.Split(0, -RANK), parent.Create(group), parent.Create_group(group)]
    derived += [mpistream.Comm.From_stream(ring, kind.stream), mpistream.Comm(MPI.Intracomm(ring))]

    for comm in derived:
        assert comm.stream is kind.stream
        assert hasattr(comm, "Shift") == (comm.topology == MPI.CART)
        assert comm.topology != MPI.CART or comm.Shift(0, 1) == (PREVIOUS, NEXT)
        compare(kind, "Allreduce", data(3), blank(3), comms=(WORLD, comm))
    assert graph.Get_neighbors(RANK) == [RANK] and edges.Get_dist_neighbors()[1] == [NEXT]
    assert parent.Split(MPI.UNDEFINED) == MPI.COMM_NULL
    for comm in derived[:-1]:
        comm.Free()
    group.Free()


def case_rank_without_stream(kind):
    comm = mpistream.Comm.From_stream(WORLD, kind.stream if RANK else None)
    array = kind.put(blank(2) + 1) if RANK else blank(2) + 1
    (comm.Allreduce_enqueue if RANK else comm.Allreduce)(MPI.IN_PLACE, array)
    same(kind.get(array) if RANK else array, SIZE)
    comm.Free()


def case_functions_keep_order(kind):
    if ON_CUDA or kind.name != "numpy":
        return
    array, seen = blank(1), []
    for step in range(1, 4):
        kind.stream.Host_func_enqueue(array.fill, step)
        kind.comm.Allreduce_enqueue(MPI.IN_PLACE, array)
        kind.stream.Host_func_enqueue(lambda: seen.append(array[0]))
    kind.stream.Synchronize()
    assert seen == [SIZE, 2 * SIZE, 3 * SIZE]


run(globals(), kinds())
