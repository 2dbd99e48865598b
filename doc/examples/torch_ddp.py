"""Trains a model with DistributedDataParallel, and checks its loss curve against one process's.

mpiexec -n 2 python torch_ddp.py
"""

import copy

import mpistream  # noqa: F401 (gives torch.distributed the back end)

import torch
import torch.distributed as dist


def train(model: torch.nn.Module, x: torch.Tensor, y: torch.Tensor) -> torch.Tensor:
    optimizer = torch.optim.SGD(model.parameters(), lr=0.05)
    losses = []
    for _ in range(20):
        optimizer.zero_grad()
        loss = torch.nn.functional.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


dist.init_process_group("mpistream")
rank, size = dist.get_rank(), dist.get_world_size()
device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", rank % torch.cuda.device_count())
    torch.cuda.set_device(device)

torch.manual_seed(0)
x = torch.randn(64 * size, 32).to(device)
y = x.sum(dim=1, keepdim=True).sin()
layers = torch.nn.Linear(32, 256), torch.nn.Tanh(), torch.nn.Linear(256, 1)
model = torch.nn.Sequential(*layers).to(device)
alone = train(copy.deepcopy(model), x, y)

model = torch.nn.parallel.DistributedDataParallel(model)
together = train(model, x.chunk(size)[rank], y.chunk(size)[rank])
dist.all_reduce(together, dist.ReduceOp.AVG)

torch.testing.assert_close(together, alone, rtol=1e-4, atol=0)
if rank == 0:
    print(f"the loss fell from {together[0]:.4f} to {together[-1]:.4f}, as in one process")
dist.destroy_process_group()
