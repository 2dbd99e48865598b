"""The back end "mpistream" of torch.distributed. It is imported with torch and mpistream."""

from __future__ import annotations

import os
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NoReturn
from urllib.parse import parse_qsl, urlencode, urlparse

import torch.distributed as dist
from mpi4py import MPI

NAME = "mpistream"


def _create_group(options: Any, _: object) -> Any:
    from ._group import ProcessGroup

    return ProcessGroup.create(options)


def _register() -> None:
    class NoStore(dist.Store):
        def _refuse(self, *_: object) -> NoReturn:
            raise RuntimeError(
                "mpistream: only its own back end works without a store; set MASTER_ADDR and "
                "MASTER_PORT"
            )

        set = get = add = wait = check = compare_set = _refuse

    handlers = import_module("torch.distributed.rendezvous")._rendezvous_handlers
    from_environment, no_store = handlers["env"], NoStore()

    def from_mpi(url: str, **options: Any) -> Iterator[tuple[Any, int, int]]:
        """What env:// is not told, it learns from the MPI."""
        query = dict(parse_qsl(urlparse(url).query))
        for key, ask in ("rank", MPI.Comm.Get_rank), ("world_size", MPI.Comm.Get_size):
            query[key] = query.get(key) or os.getenv(key.upper()) or str(ask(MPI.COMM_WORLD))
        if os.getenv("MASTER_ADDR"):
            yield from from_environment(f"env://?{urlencode(query)}", **options)
        else:
            yield no_store, int(query["rank"]), int(query["world_size"])

    handlers["env"] = from_mpi
    dist.Backend.register_backend(NAME, _create_group, extended_api=True, devices=["cpu", "cuda"])


if dist.is_available():
    _register()
