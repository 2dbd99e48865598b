"""Data-parallel training, with the gradients summed by an enqueued allreduce.

    mpiexec -n 2 python torch_allreduce.py

Each rank takes a share of every batch. The loss curve is checked against that of one process with
the whole batch. On a GPU the host waits for nothing in the loop; without one, PyTorch computes on
the calling thread, which has to wait for the cpu stream.
"""

from __future__ import annotations

import sys

import mpistream  # before mpi4py.MPI

import torch
from mpi4py import MPI

STEPS = 40
BATCH = 240


def train(device: torch.device, comm: mpistream.Comm | None) -> torch.Tensor:
    """Gives the loss at each step."""
    rank, size = (comm.rank, comm.size) if comm else (0, 1)
    torch.manual_seed(0)
    inputs = torch.randn(STEPS, BATCH, 16, dtype=torch.float64).to(device)
    targets = inputs[..., :4].sin() + inputs[..., 4:8] * inputs[..., 8:12] / 4
    model = torch.nn.Sequential(torch.nn.Linear(16, 256), torch.nn.Tanh(), torch.nn.Linear(256, 4))
    parameters = list(model.to(device, torch.float64).parameters())
    losses = torch.zeros(STEPS, dtype=torch.float64, device=device)

    for step in range(STEPS):
        errors = model(inputs[step, rank::size]) - targets[step, rank::size]
        loss = errors.square().sum() / BATCH
        # One message holds all gradients and the loss.
        parts = [*torch.autograd.grad(loss, parameters), loss.detach()]
        message = torch.cat([part.reshape(-1) for part in parts])
        if comm:
            comm.Allreduce_enqueue(MPI.IN_PLACE, message)
            if device.type == "cpu":
                comm.stream.Synchronize()

        *gradients, total = message.split([part.numel() for part in parts])
        with torch.no_grad():
            losses[step] = total[0]
            for parameter, gradient in zip(parameters, gradients):
                parameter -= 0.02 * gradient.view_as(parameter)
    return losses.cpu()


def main() -> int:
    world = MPI.COMM_WORLD
    if torch.cuda.is_available():
        device = torch.device("cuda", world.rank % torch.cuda.device_count())
        torch.cuda.set_device(device)
        torch.cuda.set_stream(torch.cuda.Stream())
        stream = mpistream.Stream(torch.cuda.current_stream())
    else:
        device = torch.device("cpu")
        torch.set_num_threads(1)
        stream = mpistream.Stream("cpu")
    comm = mpistream.Comm.From_stream(world, stream)

    alone, together = train(device, None), train(device, comm)
    stream.Synchronize()
    comm.Free()
    stream.Free()

    difference = float(((together - alone) / alone).abs().max())
    if world.rank == 0:
        print(
            f"{world.size} ranks on {device.type}: loss {together[0]:.4f} to {together[-1]:.4f}, "
            f"within {difference:.1e} of one process"
        )
    return 0 if difference < 1e-9 and together[-1] < together[0] / 2 else 1


if __name__ == "__main__":
    sys.exit(main())
