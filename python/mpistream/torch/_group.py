"""The process group. Its methods have the names and arguments by which PyTorch calls them."""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from types import SimpleNamespace
from typing import Any, Callable, NoReturn

import torch
import torch.distributed as dist
from mpi4py import MPI
from torch._C._distributed_c10d import _allow_inflight_collective_as_graph_input

from .._error import refuse
from . import NAME
from ._collectives import Collectives
from ._executors import CudaExecutor, HostExecutor, stream_comm
from ._messages import Batch, CudaMessages, MessageWork
from ._operation import Operation
from ._watchdog import deadline
from ._work import CoalescedWork, RegisteredWork, Tensors, Work, poll, timed_out

_TAGS = 32768  # that every MPI has
_NEVER = timedelta(days=36500)  # what a timeout of 0 stands for


@functools.cache
def _world() -> MPI.Intracomm:
    return MPI.COMM_WORLD.Dup()


def _check_rank(rank: int, size: int) -> None:
    world = MPI.COMM_WORLD
    if (rank, size) != (world.rank, world.size):
        raise refuse(
            MPI.ERR_RANK,
            f"PyTorch takes this process for rank {rank} of {size}, but MPI for rank {world.rank} "
            f"of {world.size}; start the job with mpiexec, and give no rank or world size",
        )


def _comm_of(parent: MPI.Intracomm, members: list[int]) -> MPI.Intracomm:
    """Collective over the members."""
    everyone = parent.Get_group()
    group = everyone.Incl(members)
    comm = parent.Create_group(group)
    group.Free()
    everyone.Free()
    return comm


@functools.cache
def _wrap_batch_isend_irecv() -> None:
    """PyTorch tells only groups of its own class where a batch begins and ends."""
    unwrapped = dist.batch_isend_irecv

    @functools.wraps(unwrapped)
    def batch_isend_irecv(p2p_op_list: list[dist.P2POp]) -> list[dist.Work]:
        first = p2p_op_list[0] if isinstance(p2p_op_list, list) and p2p_op_list else None
        group = getattr(first, "group", None) or dist.group.WORLD
        with group._batching() if isinstance(group, ProcessGroup) else nullcontext():
            works: list[dist.Work] = unwrapped(p2p_op_list)
        return works

    dist.batch_isend_irecv = dist.distributed_c10d.batch_isend_irecv = batch_isend_irecv


def _refusal(name: str, cause: str) -> Callable[..., NoReturn]:
    def method(*_: object, **__: object) -> NoReturn:
        raise refuse(MPI.ERR_UNSUPPORTED_OPERATION, f"a group has no {name}, since {cause}")

    return method


class Backend:
    """What PyTorch asks of a group's back end for a device. The rest is the group's."""

    supports_coalescing = supports_shrinking = supports_time_estimate = False

    def __init__(self, group: ProcessGroup, supports_splitting: bool) -> None:
        self._group, self.supports_splitting = group, supports_splitting

    def __getattr__(self, name: str) -> Any:
        return getattr(self._group, name)

    @property
    def options(self) -> SimpleNamespace:
        return SimpleNamespace(backend=NAME, _timeout=self._group._timeout)

    def supports_tensor_alloc(self, device: torch.device) -> bool:
        return False

    def eager_connect_single_device(self, device: torch.device) -> None:
        """This is how a group learns of its device_id."""
        self._group.bound_device_id = device
        self._group._executor(device)


class ProcessGroup(Collectives):
    def __init__(self, comm: MPI.Intracomm, store: dist.Store, timeout: timedelta) -> None:
        """Collective over comm, which it takes over."""
        super().__init__(comm.rank, comm.size, timeout)
        self._comm, self._store, self._name, self._description = comm, store, "", ""
        self._host = HostExecutor(stream_comm(comm, "cpu"))
        self._host_messages = HostExecutor(stream_comm(comm, "cpu"))
        self._cuda_messages = CudaMessages(comm)
        self._backend = Backend(self, supports_splitting=True)
        self._coalesced: list[Work] | None = None
        self._batches: dict[int, Batch] = {}  # that are open, by thread
        self._monitored_barriers = 0
        _wrap_batch_isend_irecv()

    @classmethod
    def create(cls, options: Any) -> ProcessGroup:
        """Collective over the members, which are none for the default group."""
        rank, size, members = options.group_rank, options.group_size, options.global_ranks_in_group
        timeout = options.timeout or _NEVER
        with deadline("the making of a group", timeout):
            if not members:
                _check_rank(rank, size)
            comm = _comm_of(_world(), members or list(range(size)))
            return cls(comm, options.store, timeout)

    def split_group(
        self,
        ranks: list[int],
        timeout: timedelta | None = None,
        opts: Any = None,
        group_name: str | None = None,
        group_desc: str | None = None,
        device_types: Any = None,
    ) -> ProcessGroup | None:
        """Collective over the ranks. The new group serves all types of device."""
        self._check_alive()
        if len(set(ranks)) != len(ranks) or not set(ranks) <= set(range(self._size)):
            raise refuse(
                MPI.ERR_RANK, f"{ranks} are not different ranks of a group of {self._size}"
            )
        if self._rank not in ranks:
            return None
        name, timeout = group_name or f"{self._name}:split:{ranks}", timeout or self._timeout
        with deadline("the making of a group", timeout):
            store = dist.PrefixStore(f"{name}/", self._store)
            group = ProcessGroup(_comm_of(self._comm, ranks), store, timeout)
        group._name, group._description = name, group_desc or f"{self._description}:split"
        if self.bound_device_id is not None:
            group._backend.eager_connect_single_device(self.bound_device_id)
        return group

    def shutdown(self) -> None:
        comms = [self._host.comm, self._host_messages.comm, self._cuda_messages.comm, self._comm]
        for comm in [*comms, self._cuda.comm] if self._cuda else comms:
            if comm and not MPI.Is_finalized():
                comm.Free()
        self._cuda = None

    abort = _refusal("abort", "MPI cannot take back a collective; destroy it, or end the job")
    merge_remote_group = _refusal("merge_remote_group", "its ranks are of one MPI job")
    _register_on_completion_hook = _refusal("completion hooks", "it does not time its operations")
    _enable_collectives_timing = _refusal("timing of collectives", "its events take no times")

    # What it is.

    def getBackendName(self) -> str:
        return NAME

    def getGroupName(self) -> str:
        return self._name

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupDesc(self) -> str:
        return self._description

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def get_group_store(self) -> dist.Store:
        return self._store

    def set_timeout(self, timeout: timedelta) -> None:
        self._timeout = timeout or _NEVER

    _set_default_timeout = set_timeout

    @property
    def _device_types(self) -> list[torch.device]:
        names = ["cuda", "cpu"] if torch.cuda.is_available() else ["cpu"]
        return [torch.device(name) for name in names]

    def _get_backend(self, device: torch.device) -> Backend:
        """new_group asks for that of the bound device, and would have NCCL split it if it could."""
        if device == self.bound_device_id:
            return Backend(self, supports_splitting=False)
        return self._backend

    get_backend = _get_backend

    def _set_sequence_number_for_group(self) -> None:
        """All ranks count from 0, so there is nothing to agree on."""

    def _get_sequence_number_for_group(self) -> int:
        return self._sequence_number

    def _has_hooks(self) -> bool:
        return False

    # What its operations share.

    def _check_alive(self) -> None:
        if not self._comm:
            raise refuse(MPI.ERR_COMM, "the process group has been destroyed")

    def _executor(self, device: torch.device) -> HostExecutor | CudaExecutor:
        """That of the collectives. The first call with a GPU is collective."""
        self._check_alive()
        if device.type != "cuda":
            return self._host
        if self._cuda is None:
            with deadline(f"a group's first collective on {device}", self._timeout):
                self._cuda = CudaExecutor.create(self._comm, device, priority=-1)
                self._cuda_messages.move_to(self._comm, device)
        return self._cuda

    def _issued(self, work: Work) -> Work:
        if _allow_inflight_collective_as_graph_input():
            work = RegisteredWork(work)
        if self._coalesced is not None:
            self._coalesced.append(work)
        return work

    def _start_coalescing(self, device: torch.device) -> None:
        self._coalesced = []
        self._batches.setdefault(threading.get_ident(), Batch())

    def _end_coalescing(self, device: torch.device) -> Work:
        works, self._coalesced = self._coalesced, None
        if batch := self._batches.pop(threading.get_ident(), None):
            batch.start()
        return CoalescedWork(works or [])

    start_coalescing, end_coalescing = _start_coalescing, _end_coalescing

    def _wait_for_pending_works(self) -> None:
        Operation(self._host, self._timeout).end([]).wait()
        if self._cuda is not None:
            self._cuda.comm.stream.Synchronize()

    # Messages.

    @contextmanager
    def _batching(self) -> Iterator[None]:
        """While coalescing, the messages join that batch."""
        thread = threading.get_ident()
        if thread in self._batches:
            yield
            return
        self._batches[thread] = Batch()
        try:
            yield
        finally:
            self._batches.pop(thread).start()

    def _message(self, tensors: Tensors, sends: bool, peer: int, tag: int) -> Work | None:
        """While coalescing there is no Work, so that dist.send and dist.recv do not wait."""
        self._check_alive()
        if not 0 <= peer < self._size and (sends or peer != MPI.ANY_SOURCE):
            raise refuse(MPI.ERR_RANK, f"the peer is {peer}, of {self._size} ranks")
        executor: HostExecutor | CudaExecutor = self._host_messages
        if tensors[0].is_cuda:
            executor = self._cuda_messages.executor(tensors[0].device)
        batch = self._batches.get(threading.get_ident())
        with executor.lock:
            operation = Operation(executor, self._timeout)
            work = self._issued(MessageWork(operation, tensors, sends, peer, tag, batch))
        return work if self._coalesced is None else None

    def send(self, tensors: Tensors, dst: int, tag: int = 0) -> Work | None:
        return self._message(tensors, True, dst, tag)

    def recv(self, tensors: Tensors, src: int, tag: int = 0) -> Work | None:
        return self._message(tensors, False, src, tag)

    def recv_anysource(self, tensors: Tensors, tag: int = 0) -> Work | None:
        return self._message(tensors, False, MPI.ANY_SOURCE, tag)

    def monitored_barrier(
        self, timeout: timedelta | None = None, wait_all_ranks: bool = False
    ) -> None:
        """Rank 0 finds out which ranks do not come in time, and tells all."""
        self._check_alive()
        comm, timeout = self._comm, timeout or self._timeout
        self._monitored_barriers += 1
        tag = self._monitored_barriers % _TAGS
        if self._rank == 0:
            missing = list(range(1, self._size))

            def have_all_come() -> bool:
                while missing and comm.iprobe(tag=tag):
                    missing.remove(comm.recv(tag=tag))
                return not missing

            poll(have_all_come, timeout)
            for rank in range(1, self._size):
                comm.send(missing[:16], rank, tag)  # which is too short to wait for its receive
        else:
            comm.send(self._rank, 0, tag)
            has_verdict = poll(lambda: comm.iprobe(0, tag), max(2 * timeout, self._timeout))
            missing = comm.recv(source=0, tag=tag) if has_verdict else [0]
        if missing:
            raise timed_out(timeout, f"the ranks {missing} have not come to the monitored barrier")
