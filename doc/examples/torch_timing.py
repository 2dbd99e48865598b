"""Times all_reduce and steps of DistributedDataParallel on GPUs, with mpistream and with NCCL.

MASTER_ADDR=localhost MASTER_PORT=29500 mpiexec -n 2 python torch_timing.py
"""

import copy
import functools
import statistics
import time
from typing import Callable

import mpistream  # noqa: F401 (gives torch.distributed the back end)

import torch
import torch.distributed as dist


def compare(name: str, steps: dict[str, Callable[[], object]], repeats: int) -> None:
    """The back ends take turns. The first of eight samples warms up."""
    samples: dict[str, list[float]] = {backend: [] for backend in steps}
    for _ in range(8):
        for backend, step in steps.items():
            dist.barrier()
            start = time.perf_counter()
            for _ in range(repeats):
                step()
            torch.cuda.synchronize()
            samples[backend].append((time.perf_counter() - start) / repeats * 1e6)
    ours, nccl = (statistics.median(times[1:]) for times in samples.values())
    if dist.get_rank() == 0:
        print(f"{name:40} {ours:9.1f} us, NCCL {nccl:9.1f} us ({ours / nccl:.2f})", flush=True)


def trainer(model: torch.nn.Module, x: torch.Tensor, group: object) -> Callable[[], None]:
    model = torch.nn.parallel.DistributedDataParallel(copy.deepcopy(model), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)

    def step() -> None:
        optimizer.zero_grad()
        model(x).square().mean().backward()
        optimizer.step()

    return step


def perceptron(width: int, depth: int) -> torch.nn.Module:
    layers = [(torch.nn.Linear(width, width), torch.nn.ReLU()) for _ in range(depth)]
    return torch.nn.Sequential(*(layer for pair in layers for layer in pair))


dist.init_process_group("mpistream")
torch.cuda.set_device(dist.get_rank() % torch.cuda.device_count())
torch.set_default_device("cuda")
groups = {"mpistream": dist.group.WORLD, "nccl": dist.new_group(backend="nccl")}

for size in 8 << 10, 256 << 20:
    for dtype in torch.float32, torch.float16, torch.bfloat16:
        x = torch.zeros(size // dtype.itemsize, dtype=dtype)
        calls = {n: functools.partial(dist.all_reduce, x, group=g) for n, g in groups.items()}
        compare(f"all_reduce, {size >> 10} KiB, {dtype}", dict(calls), 20)

encoder = torch.nn.TransformerEncoderLayer(768, 12, 3072, batch_first=True)
for name, model, x in (
    ("4 layers of 256", perceptron(256, 4), torch.randn(64, 256)),
    ("8 layers of 1024", perceptron(1024, 8), torch.randn(64, 1024)),
    ("8 layers of 4096", perceptron(4096, 8), torch.randn(64, 4096)),
    ("transformer", torch.nn.TransformerEncoder(encoder, 12), torch.randn(8, 128, 768)),
):
    compare(f"DDP, {name}", {n: trainer(model, x, g) for n, g in groups.items()}, 10)
dist.destroy_process_group()
