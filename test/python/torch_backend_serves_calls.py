"""The calls of torch.distributed give PyTorch's results, and DDP and FSDP one process's losses."""

import copy
from datetime import timedelta
from unittest import TestCase

from harness import NEXT, ON_CUDA, PREVIOUS, RANK, SIZE, refused, run

import torch
import torch.distributed as dist
from mpi4py import MPI
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, MixedPrecisionPolicy, fully_shard

torch.set_num_threads(1)
dist.init_process_group("mpistream", device_id=torch.device("cuda:0") if ON_CUDA else None)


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


def case_work_is_asynchronous(device):
    x = of(RANK, device)
    if RANK != 0:
        MPI.COMM_WORLD.Barrier()
    work = dist.all_reduce(x, async_op=True)
    if RANK == 0:
        assert not work.is_completed()
        if device == "cpu":
            with TestCase().assertRaisesRegex(RuntimeError, "not complete after"):
                work.wait(timedelta(milliseconds=10))
        else:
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
