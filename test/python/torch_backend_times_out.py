"""A collective that one rank never calls ends the job, even if its timeout is caught."""

from contextlib import suppress
from datetime import timedelta

from harness import ON_CUDA, RANK

import torch
import torch.distributed as dist

dist.init_process_group("mpistream", device_id=torch.device("cuda:0") if ON_CUDA else None)
dist.group.WORLD.set_timeout(timedelta(milliseconds=200))
if RANK == 0:
    with suppress(dist.DistBackendError):
        dist.all_reduce(torch.ones(1, device="cuda" if ON_CUDA else "cpu"))
    if ON_CUDA:
        torch.cuda.synchronize()
