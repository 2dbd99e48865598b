"""The calls of torch.distributed give PyTorch's results, and DDP and FSDP one process's losses."""

import copy
import threading
import weakref
from contextlib import contextmanager
from datetime import timedelta
from unittest import TestCase, mock

import mpistream
from harness import NEXT, ON_CUDA, PREVIOUS, RANK, SIZE, refused, run

import torch
import torch.distributed as dist
from mpi4py import MPI
from torch.distributed import ReduceOp
from torch.distributed import _functional_collectives as functional
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard

torch.set_num_threads(1)
dist.init_process_group("mpistream", device_id=torch.device("cuda:0") if ON_CUDA else None)

WORLD, SHORT = dist.group.WORLD, timedelta(milliseconds=10)


def times_out(words="not complete after 0:00:00.01"):
    return TestCase().assertRaisesRegex(dist.DistBackendError, words)


def of(rank, device, *shape, dtype=torch.float32):
    generator = torch.Generator().manual_seed(rank)
    return torch.randint(1, 4, shape or (6,), generator=generator).to(device, dtype)


def late(tensor):
    """A copy that the current stream writes only after a while."""
    result = torch.zeros_like(tensor)
    if tensor.is_cuda:
        torch.cuda._sleep(20_000_000)
    return result.copy_(tensor)


def same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def case_reductions(device):
    ops = {
        ReduceOp.SUM: lambda x: x.sum(0),
        ReduceOp.PRODUCT: lambda x: x.prod(0),
        ReduceOp.MIN: lambda x: x.amin(0),
        ReduceOp.MAX: lambda x: x.amax(0),
    }
    for dtype in torch.float16, torch.bfloat16, torch.float64, torch.int64, torch.uint8, torch.bool:
        every = torch.stack([(of(r, device, 20000) - 1).to(dtype) for r in range(SIZE)])
        for op, reference in ops.items():
            x = every[RANK].clone()
            dist.all_reduce(x, op)
            same(x, reference(every.double()).to(dtype))

    total = sum(of(r, device, 3, 4) for r in range(SIZE))
    x = late(of(RANK, device, 3, 4).t())
    dist.all_reduce(x, ReduceOp.AVG)
    torch.testing.assert_close(x, total.t() / SIZE)
    x = of(RANK, device, 3, 4)
    dist.all_reduce(x, dist._make_nccl_premul_sum(0.5))
    same(x, total / 2)
    x = torch.full((3,), 49152, dtype=torch.float16, device=device)
    dist.all_reduce(x, ReduceOp.AVG)
    same(x, torch.full_like(x, 49152))
    x = of(RANK, device, 3, 4).requires_grad_()
    dist.reduce(x, SIZE - 1)
    same(x, total if RANK == SIZE - 1 else of(RANK, device, 3, 4))
    dist.all_reduce(torch.empty(0, device=device))


def case_reduce_scatter(device):
    total = sum(of(r, device, SIZE, 5) for r in range(SIZE))
    whole, own = of(RANK, device, SIZE, 5), torch.empty(1, 5, device=device)
    dist.reduce_scatter_tensor(own, whole, ReduceOp.AVG)
    torch.testing.assert_close(own[0], total[RANK] / SIZE)
    dist.reduce_scatter(own[0], list(whole))
    same(own[0], total[RANK])
    dist.reduce_scatter_tensor(whole[RANK : RANK + 1], whole)
    same(whole[RANK], total[RANK])


def case_moves(device):
    every = torch.stack([of(r, device, SIZE, 4) for r in range(SIZE)])
    x = late(every[RANK]).t()
    dist.broadcast(x, 1)
    same(x, every[1].t())

    parts = [torch.empty(r, device=device) for r in range(SIZE)]
    dist.all_gather(parts, of(RANK, device, RANK))
    same(parts, [of(r, device, r) for r in range(SIZE)])
    whole = torch.zeros_like(every)
    dist.all_gather_into_tensor(whole.view(-1, 4), every[RANK])
    same(whole, every)
    whole.zero_()[RANK] = every[RANK]
    dist.all_gather_into_tensor(whole.view(-1, 4), whole[RANK])
    same(whole, every)

    whole.zero_()
    dist.gather(every[RANK], list(whole) if RANK == 1 else None, 1)
    same(whole, every * (RANK == 1))
    dist.scatter(whole[0], list(every) if RANK == 0 else None, 0)
    same(whole[0], every[RANK])

    dist.all_to_all_single(whole[0], every[RANK])
    same(whole[0], every[:, RANK])
    dist.all_to_all(list(whole[1]), list(every[RANK]))
    same(whole[1], every[:, RANK])
    got = torch.empty(SIZE * RANK, 2, device=device)
    sent = torch.full((sum(range(SIZE)), 2), float(RANK), device=device)
    dist.all_to_all_single(got, sent, [RANK] * SIZE, list(range(SIZE)))
    same(got[:, 1], torch.arange(float(SIZE), device=device).repeat_interleave(RANK))

    objects = [None] * SIZE
    dist.all_gather_object(objects, {"rank": RANK})
    assert objects == [{"rank": r} for r in range(SIZE)]


def case_messages_go_in_any_order(device):
    sent, got = late(of(RANK, device, 300, 1000)), torch.zeros(1000, 300, device=device).t()
    for work in [dist.isend(sent, NEXT), dist.irecv(got, PREVIOUS)]:
        work.wait()
    same(got, of(PREVIOUS, device, 300, 1000))

    pair = dist.P2POp(dist.irecv, got, NEXT), dist.P2POp(dist.isend, sent, PREVIOUS)
    works = dist.batch_isend_irecv(list(pair))
    while not all(work.is_completed() for work in works):
        pass
    same(got, of(NEXT, device, 300, 1000))

    x = of(RANK, device)
    pending = dist.all_reduce(of(RANK, device), async_op=True) if RANK == 1 else None
    if RANK == 1:
        dist.send(x, 0, tag=5)
    elif RANK == 0:
        assert dist.recv(x, tag=5) == 1
        same(x, of(1, device))
    (pending or dist.all_reduce(of(RANK, device), async_op=True)).wait()


@contextmanager
def counting_groups():
    """Gives a list that gets an entry for each group of the library's."""
    ends, end = [], mpistream.Stream.Group_end
    with mock.patch.object(mpistream.Stream, "Group_end", lambda s: ends.append(end(s))):
        yield ends


def case_batch_is_one_group(device):
    for waits_on_stream in False, True:
        sent = [late(of(RANK, device, n, 7)).t() for n in (3, 20000, 5)]
        got = [torch.zeros(7, n, device=device) for n in (3, 20000, 5)]
        ops = [dist.P2POp(dist.irecv, x, PREVIOUS) for x in got]
        ops += [dist.P2POp(dist.isend, x, NEXT) for x in sent]
        with counting_groups() as groups:
            works = dist.batch_isend_irecv(ops)
            assert len(groups) == 1 and len(works) == len(ops)
            if waits_on_stream:  # which is what a wait for CUDA tensors does
                works[-1]._end()
                assert len(groups) == 2 and not any(work._request for work in works)
            for work in works:
                work.wait()
            assert len(groups) == 1 + (waits_on_stream or device == "cuda")
        same(got, [of(PREVIOUS, device, n, 7).t() for n in (3, 20000, 5)])


def case_work_is_asynchronous(device):
    x = of(RANK, device)
    if RANK != 0:
        MPI.COMM_WORLD.Barrier()
    work = dist.all_reduce(x, async_op=True)
    if RANK == 0:
        assert not work.is_completed()
        with times_out():
            work.wait(SHORT)
        if device == "cuda":
            work.wait()
        MPI.COMM_WORLD.Barrier()
    doubled = work.get_future().then(lambda future: future.value()[0] * 2).wait()
    same(doubled, 2 * sum(of(r, device) for r in range(SIZE)))
    dist.barrier()
    assert work.is_completed()


def case_side_stream_is_followed(device):
    if device == "cuda":
        with torch.cuda.stream(torch.cuda.Stream()):
            x = late(of(RANK, device))
            dist.all_reduce(x)
            same(x.clone(), sum(of(r, device) for r in range(SIZE)))


def case_groups(device):
    members = [0, SIZE - 1]
    group = dist.new_group(members)
    if RANK in members:
        x = of(RANK, device)
        dist.all_reduce(x, group=group)
        same(x, of(0, device) + of(SIZE - 1, device))
        dist.broadcast(x.fill_(RANK), SIZE - 1, group)
        same(x, torch.full_like(x, SIZE - 1))
        dist.destroy_process_group(group)


def case_groups_split(device):
    """PyTorch splits only if there is an accelerator, to which the default group is bound."""
    bound, members = WORLD.bound_device_id, [0, SIZE - 1]
    assert bound == (torch.device("cuda:0") if ON_CUDA else None)
    WORLD.bound_device_id = torch.device(device, 0)
    with mock.patch.multiple(
        torch.accelerator,
        is_available=lambda: True,
        current_accelerator=lambda: torch.device(device),
    ):
        group = dist.split_group(None, [members], timedelta(hours=1), group_desc="ends")
    split_by_new_group = WORLD._get_backend(WORLD.bound_device_id).supports_splitting
    WORLD.bound_device_id = bound
    assert not split_by_new_group
    assert isinstance(group, dist.ProcessGroup) == (RANK in members)
    if RANK in members:
        assert dist.get_process_group_ranks(group) == members and group.group_desc == "ends"
        assert group._get_backend(torch.device(device)).options._timeout == timedelta(hours=1)
        x = functional.all_reduce(of(RANK, device), "sum", group)
        same(x + 0, of(0, device) + of(SIZE - 1, device))
        dist.destroy_process_group(group)


def case_group_describes_itself(device):
    assert {"cpu", device} <= set(dist.distributed_c10d._device_capability())
    before = WORLD._get_sequence_number_for_group()
    dist.all_gather_into_tensor(of(0, device, SIZE), of(0, device, 1))
    assert WORLD._get_sequence_number_for_group() == before + 1


def case_methods_have_short_forms(device):
    every = torch.stack([of(r, device) for r in range(SIZE)])
    x, whole = of(RANK, device), torch.zeros_like(every)
    WORLD.allgather(list(whole), x).wait()
    same(whole, every)
    WORLD.gather(list(whole.zero_()), x, root=1).wait()
    same(whole, every * (RANK == 1))
    WORLD.gather_single(whole.zero_(), x, 1).wait()
    same(whole, every * (RANK == 1))
    WORLD.allreduce(x, ReduceOp.MAX).wait()
    same(x, every.amax(0))
    WORLD.scatter(x, list(every), 0, timedelta(minutes=1)).wait()
    same(x, every[RANK])
    WORLD.reduce(x, 1, op=ReduceOp.MIN).wait()
    WORLD.broadcast(x, 1).wait()
    same(x, every.amin(0))
    WORLD.reduce_scatter(x, list(every)).wait()
    same(x, every[RANK] * SIZE)
    WORLD.barrier().wait()


def case_operations_coalesce(device):
    sent, got, x = of(RANK, device, 20000), of(0, device, 20000), of(RANK, device)
    with counting_groups() as groups, dist._coalescing_manager(device=torch.device(device)):
        dist.recv(got, PREVIOUS)
        dist.send(sent, NEXT)
        dist.all_reduce(x)
    assert len(groups) == 1 + (device == "cuda")
    same([got, x], [of(PREVIOUS, device, 20000), sum(of(r, device) for r in range(SIZE))])

    parts = [[torch.empty(n, device=device) for n in (2, 5)] for _ in range(SIZE)]
    WORLD.allgather_coalesced(parts, [of(RANK, device, n) for n in (2, 5)]).wait()
    same(parts, [[of(r, device, n) for n in (2, 5)] for r in range(SIZE)])


def case_compiled_graph_finds_work(device):
    registered = torch._C._distributed_c10d._get_work_registry_size
    with functional.allow_inflight_collective_as_graph_input_ctx():
        x = of(RANK, device)
        dist.all_reduce(x, async_op=True)
        assert registered() == 1
        same(functional.wait_tensor(x), sum(of(r, device) for r in range(SIZE)))
        dist.all_reduce(x)
        assert registered() == 0


def freed_but_not_reusable(device):
    stats = torch.cuda.memory_stats() if device == "cuda" else {}
    return stats.get("active_bytes.all.current", 0) - stats.get("allocated_bytes.all.current", 0)


def case_tensors_are_held_until_wait(device):
    whole, own = torch.empty(SIZE << 18, device=device), late(of(RANK, device, 1 << 18))
    alive, before = weakref.ref(own), freed_but_not_reusable(device)
    if RANK != 0:
        MPI.COMM_WORLD.Barrier()
    work = dist.all_gather_into_tensor(whole, own, async_op=True)
    del own
    if RANK == 0:
        is_held = alive() is not None
        MPI.COMM_WORLD.Barrier()
        assert is_held
    work.wait()
    assert alive() is None and freed_but_not_reusable(device) <= before
    whole.new_zeros(1 << 18)  # likely in the input's memory
    same(whole, torch.cat([of(r, device, 1 << 18) for r in range(SIZE)]))


def case_dropped_send_arrives(device):
    sent, got = of(RANK, device, 1 << 18), torch.empty(1 << 18, device=device)
    alive = weakref.ref(sent)
    dist.isend(sent, NEXT)
    del sent
    assert alive() is not None
    MPI.COMM_WORLD.Barrier()
    dist.recv(got, PREVIOUS)
    same(got, of(PREVIOUS, device, 1 << 18))


def case_host_waits_time_out(_):
    group, x = dist.new_group(), of(RANK, "cpu")
    group.set_timeout(SHORT)
    if RANK == 0:
        works = dist.all_reduce(x, group=group, async_op=True), dist.irecv(x.clone(), 1, group)
        for work in works:
            with times_out():
                work.wait()
        with times_out(r"the ranks \[1, 2\] have not come"):
            group.monitored_barrier()
    MPI.COMM_WORLD.Barrier()
    group.set_timeout(timedelta(minutes=1))
    if RANK == 0:
        assert all(work.wait(timedelta(minutes=1)) for work in works)
    else:
        dist.all_reduce(x, group=group)
        if RANK == 1:
            dist.send(x, 0, group)
        with times_out(r"the ranks \[1, 2\] have not come"):
            group.monitored_barrier(SHORT)
    same(x, sum(of(r, "cpu") for r in range(SIZE)))
    group.monitored_barrier()
    dist.destroy_process_group(group)


def case_waiting_thread_holds_up_no_send(_):
    got = torch.empty(6)
    receiver = threading.Thread(target=dist.irecv(got, PREVIOUS).wait)
    receiver.start()
    MPI.COMM_WORLD.Barrier()
    dist.send(of(RANK, "cpu"), NEXT)
    receiver.join()
    same(got, of(PREVIOUS, "cpu"))


def case_graph_takes_messages(device):
    def step(group):
        sent, got, relayed = source * 3, torch.zeros_like(source), torch.zeros_like(source)
        for work in dist.isend(sent, NEXT, group), dist.irecv(got, PREVIOUS, group):
            work.wait()
        if RANK < 2:
            dist.recv(relayed, 0, group) if RANK else dist.send(got, 1, group)
        return got, relayed

    for group in [WORLD, dist.new_group()] if device == "cuda" else []:
        source, graph = torch.zeros(5000, device=device), torch.cuda.CUDAGraph()
        with torch.cuda.stream(torch.cuda.Stream()):
            step(group)
        torch.cuda.synchronize()
        with torch.cuda.graph(graph):
            got, relayed = step(group)
        for turn in range(3):
            source.fill_(turn + RANK)
            graph.replay()
            same(got, torch.full_like(got, 3 * (turn + PREVIOUS)))
            same(relayed, torch.full_like(got, 3 * (turn + SIZE - 1) * (RANK == 1)))


def case_mistakes_are_named(device):
    x = of(RANK, device)
    with refused(MPI.ERR_COUNT, "bytes in the output"):
        dist.all_gather_into_tensor(x, x)
    with refused(MPI.ERR_OP, "BAND is not defined for torch.float32"):
        dist.all_reduce(x, ReduceOp.BAND)
    with refused(MPI.ERR_BUFFER, "expected a dense tensor"):
        dist.all_reduce(x.to_sparse())
    with refused(MPI.ERR_COUNT, "split sizes"):
        dist.all_to_all_single(x, x.clone(), [6], [6])
    with refused(MPI.ERR_RANK, "are not different ranks"):
        WORLD.split_group([0, SIZE])
    with refused(MPI.ERR_UNSUPPORTED_OPERATION, "has no abort"):
        dist.distributed_c10d._abort_process_group(WORLD)
    with TestCase().assertRaisesRegex(TypeError, "does not support shrinking"):
        dist.shrink_group([NEXT])
    with TestCase().assertRaisesRegex(RuntimeError, "set MASTER_ADDR"):
        dist.new_group(backend="gloo")


def train(model, x):
    optimizer, losses = torch.optim.SGD(model.parameters(), lr=0.1), []
    for _ in range(5):
        optimizer.zero_grad()
        losses.append((model(x).float() - x.sin()).square().mean())
        losses[-1].backward()
        optimizer.step()
    return torch.stack(losses).detach()


def case_training(device):
    def shard(model, **options):
        for module in model[0], model[2], model:
            fully_shard(module, mesh=mesh, **options)
        return model

    mesh = init_device_mesh(device, (SIZE,))
    torch.manual_seed(0)
    layers = torch.nn.Linear(8, 101), torch.nn.Tanh(), torch.nn.Linear(101, 8)
    model, x = torch.nn.Sequential(*layers).to(device), torch.randn(4 * SIZE, 8).to(device)
    ddp, halves = torch.nn.parallel.DistributedDataParallel, MixedPrecisionPolicy(torch.bfloat16)
    wrappers = [
        (lambda model: ddp(model, bucket_cap_mb=0.001, find_unused_parameters=True), 1e-5),
        (shard, 1e-5),
        (lambda model: shard(model, mp_policy=halves), 2e-2),
    ]
    if device == "cuda":
        wrappers.append((FullyShardedDataParallel, 1e-5))

    alone = train(copy.deepcopy(model), x)
    assert alone[-1] < 0.8 * alone[0]
    for wrap, tolerance in wrappers:
        together = train(wrap(copy.deepcopy(model)), x.chunk(SIZE)[RANK])
        dist.all_reduce(together, ReduceOp.AVG)
        torch.testing.assert_close(together, alone, rtol=tolerance, atol=0)


run(globals(), ["cuda" if ON_CUDA else "cpu"])
