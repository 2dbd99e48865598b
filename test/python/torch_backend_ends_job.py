"""An exception on one rank ends the job, while the other waits. torch is imported first here."""

# ruff: noqa: I001
import torch.distributed as dist

import mpistream  # noqa: F401

dist.init_process_group("mpistream")
if dist.get_rank() == 1:
    raise ValueError("nothing catches this")
dist.barrier()
