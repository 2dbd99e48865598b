"""Stream communicators and their enqueue calls."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property, wraps
from typing import Any, Callable

from mpi4py import MPI

from . import _keeper
from ._arrays import Array
from ._error import refuse
from ._library import call, checked, handles, set_handle
from ._messages import ABSENT, Messages, check_agree, per_block
from ._stream import Stream, handle_of_stream, stream_of


class Request(MPI.Request):
    """Owns the array of a nonblocking call, and hands it on if it is dropped or freed early."""

    _arrays: list[Array]
    _stream: Stream

    def Free(self) -> None:
        if not self:
            raise refuse(MPI.ERR_REQUEST, "the request is null")
        self.__del__()

    def __del__(self) -> None:
        if self:
            _keeper.adopt(MPI.Request(self), self._arrays)
            set_handle(self, MPI._handleof(MPI.REQUEST_NULL))
        self._arrays = []


def _deriving(constructor: Callable[..., MPI.Comm]) -> Callable[..., Any]:
    """mpi4py's method, with a result that has the enqueue calls and keeps the Stream alive."""

    @wraps(constructor)
    def derive(parent: Comm, *arguments: Any, **keywords: Any) -> Comm:
        child = constructor(parent, *arguments, **keywords)
        child = child if isinstance(child, Comm) else Comm(child)
        if child and "stream" in vars(parent):
            child.stream = parent.stream
        return child

    return derive


class Comm(MPI.Intracomm):
    """An intracommunicator with a stream.

    Foo_enqueue takes the arguments of mpi4py's Foo, waits for nothing, and acts when the stream
    gets there. Its arrays stay alive until then. Comm(comm) gives these methods to any
    communicator that has a stream. One with a topology gets the subclass for that.
    """

    def __new__(cls, comm: Any = None) -> Comm:
        if cls is Comm and isinstance(comm, MPI.Comm) and comm and not comm.Is_inter():
            cls = _WITH_TOPOLOGY.get(comm.topology, Comm)
        return MPI.Intracomm.__new__(cls, comm)  # super() would be the topology's, and refuse

    Dup = _deriving(MPI.Intracomm.Dup)
    Create = _deriving(MPI.Intracomm.Create)
    Create_group = _deriving(MPI.Intracomm.Create_group)
    Split = _deriving(MPI.Intracomm.Split)
    Split_type = _deriving(MPI.Intracomm.Split_type)
    Create_cart: Callable[..., Cartcomm] = _deriving(MPI.Intracomm.Create_cart)
    Create_graph: Callable[..., Graphcomm] = _deriving(MPI.Intracomm.Create_graph)
    Create_dist_graph: Callable[..., Distgraphcomm] = _deriving(MPI.Intracomm.Create_dist_graph)
    Create_dist_graph_adjacent: Callable[..., Distgraphcomm] = _deriving(
        MPI.Intracomm.Create_dist_graph_adjacent
    )

    @classmethod
    def From_stream(cls, comm: MPI.Intracomm, stream: Stream | None) -> Comm:
        """Collective over comm. A rank without a stream makes mpi4py's own calls only."""
        plain = MPI.Intracomm()
        call("Stream_comm_create", checked(comm, MPI.Intracomm), handle_of_stream(stream), plain)
        created = cls(plain)
        if stream is not None:
            created.stream = stream
        return created

    @cached_property
    def stream(self) -> Stream:
        if self and self.Is_inter():
            raise refuse(MPI.ERR_COMM, "the package's enqueue calls need an intracommunicator")
        return stream_of(self)

    def _messages(self) -> Messages:
        return Messages(self.stream._queue)

    def _enqueue(self, name: str, m: Messages, *arguments: Any) -> None:
        self.stream._enqueue(m.arrays, arguments[-1], f"{name}_enqueue", *arguments)

    def _start(self, name: str, buf: Any, writes: bool, peer: int, tag: int) -> MPI.Request:
        m, request = self._messages(), Request()
        request._arrays, request._stream = m.arrays, self.stream
        self.stream._collect()
        call(f"{name}_enqueue", *m.plain(buf, writes), peer, tag, self, request)
        return request

    def _degrees(self) -> tuple[int, int]:
        """How many neighbours this rank receives from, and sends to."""
        if self.topology == MPI.CART:
            return (2 * MPI.Cartcomm(self).Get_dim(),) * 2
        if self.topology == MPI.GRAPH:
            return (MPI.Graphcomm(self).Get_neighbors_count(self.rank),) * 2
        if self.topology == MPI.DIST_GRAPH:
            counts: Any = MPI.Distgraphcomm(self).Get_dist_neighbors_count()
            return counts[0], counts[1]
        raise refuse(MPI.ERR_TOPOLOGY, "a neighbourhood collective needs a topology")

    def Send_enqueue(self, buf: Any, dest: int, tag: int = 0) -> None:
        m = self._messages()
        self._enqueue("Send", m, *m.plain(buf, False), dest, tag, self)

    def Ssend_enqueue(self, buf: Any, dest: int, tag: int = 0) -> None:
        m = self._messages()
        self._enqueue("Ssend", m, *m.plain(buf, False), dest, tag, self)

    def Recv_enqueue(
        self,
        buf: Any,
        source: int = MPI.ANY_SOURCE,
        tag: int = MPI.ANY_TAG,
        status: MPI.Status | None = None,
    ) -> None:
        m = self._messages()
        self._enqueue("Recv", m, *m.plain(buf, True), source, tag, self, status)

    def Sendrecv_enqueue(
        self,
        sendbuf: Any,
        dest: int,
        sendtag: int = 0,
        recvbuf: Any = None,
        source: int = MPI.ANY_SOURCE,
        recvtag: int = MPI.ANY_TAG,
        status: MPI.Status | None = None,
    ) -> None:
        m = self._messages()
        send, recv = m.plain(sendbuf, False), m.plain(recvbuf, True)
        self._enqueue("Sendrecv", m, *send, dest, sendtag, *recv, source, recvtag, self, status)

    def Isend_enqueue(self, buf: Any, dest: int, tag: int = 0) -> MPI.Request:
        return self._start("Isend", buf, False, dest, tag)

    def Issend_enqueue(self, buf: Any, dest: int, tag: int = 0) -> MPI.Request:
        return self._start("Issend", buf, False, dest, tag)

    def Irecv_enqueue(
        self, buf: Any, source: int = MPI.ANY_SOURCE, tag: int = MPI.ANY_TAG
    ) -> MPI.Request:
        return self._start("Irecv", buf, True, source, tag)

    def _arrays_of(self, requests: Sequence[MPI.Request]) -> list[Array]:
        ours = [request for request in requests if isinstance(request, Request) and request]
        if any(request._stream is not self.stream for request in ours):
            raise refuse(MPI.ERR_REQUEST, "the request belongs to another stream's communicator")
        return [array for request in ours for array in request._arrays]

    def Wait_enqueue(self, request: MPI.Request, status: MPI.Status | None = None) -> None:
        """Holds the stream, not the caller. The status is written when the stream gets past."""
        arrays = self._arrays_of([request])
        self.stream._enqueue(arrays, (request, status), "Wait_enqueue", request, status)
        _disown([request])

    def Waitall_enqueue(
        self, requests: Sequence[MPI.Request], statuses: Sequence[MPI.Status] | None = None
    ) -> None:
        requests = list(requests)
        arrays, array = self._arrays_of(requests), handles(requests, MPI.Request)
        if statuses is None:
            try:
                self.stream._enqueue(arrays, requests, "Waitall_enqueue", len(array), array, None)
            finally:
                for request, handle in zip(requests, array):
                    set_handle(request, handle)
            _disown(requests)
            return

        # Status objects are not an array, and each wait completes by itself.
        if len(statuses) != len(requests):
            raise refuse(
                MPI.ERR_ARG, f"{len(requests)} requests need as many statuses, not {len(statuses)}"
            )
        for request, status in zip(requests, [checked(s, MPI.Status) for s in statuses]):
            self.Wait_enqueue(request, status)

    def Start_enqueue(self, request: MPI.Prequest) -> None:
        self.Startall_enqueue([request])

    def Startall_enqueue(self, requests: Sequence[MPI.Prequest]) -> None:
        call("Startall_enqueue", len(requests), handles(requests, MPI.Prequest))

    def Barrier_enqueue(self) -> None:
        self.stream._enqueue([], None, "Barrier_enqueue", self)

    def Bcast_enqueue(self, buf: Any, root: int = 0) -> None:
        m = self._messages()
        self._enqueue("Bcast", m, *m.plain(buf, self.rank != root), root, self)

    def Gather_enqueue(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        m, is_root = self._messages(), self.rank == root
        send = m.plain(sendbuf, False, in_place=is_root)
        recv = m.plain(recvbuf, True, self.size) if is_root else ABSENT
        self._enqueue("Gather", m, *send, *recv, root, self)

    def Gatherv_enqueue(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        m, is_root = self._messages(), self.rank == root
        send = m.plain(sendbuf, False, in_place=is_root)
        recv = m.vector(recvbuf if is_root else None, True, self.size)
        self._enqueue("Gatherv", m, *send, *recv, root, self)

    def Scatter_enqueue(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        m, is_root = self._messages(), self.rank == root
        send = m.plain(sendbuf, False, self.size) if is_root else ABSENT
        recv = m.plain(recvbuf, True, in_place=is_root)
        self._enqueue("Scatter", m, *send, *recv, root, self)

    def Scatterv_enqueue(self, sendbuf: Any, recvbuf: Any, root: int = 0) -> None:
        m, is_root = self._messages(), self.rank == root
        send = m.vector(sendbuf if is_root else None, False, self.size)
        recv = m.plain(recvbuf, True, in_place=is_root)
        self._enqueue("Scatterv", m, *send, *recv, root, self)

    def Allgather_enqueue(self, sendbuf: Any, recvbuf: Any) -> None:
        m = self._messages()
        send = m.plain(sendbuf, False, in_place=True)
        self._enqueue("Allgather", m, *send, *m.plain(recvbuf, True, self.size), self)

    def Allgatherv_enqueue(self, sendbuf: Any, recvbuf: Any) -> None:
        m = self._messages()
        send = m.plain(sendbuf, False, in_place=True)
        self._enqueue("Allgatherv", m, *send, *m.vector(recvbuf, True, self.size), self)

    def Alltoall_enqueue(self, sendbuf: Any, recvbuf: Any) -> None:
        m = self._messages()
        send = m.plain(sendbuf, False, self.size, in_place=True)
        self._enqueue("Alltoall", m, *send, *m.plain(recvbuf, True, self.size), self)

    def Alltoallv_enqueue(self, sendbuf: Any, recvbuf: Any) -> None:
        m = self._messages()
        send = m.vector(sendbuf, False, self.size, in_place=True)
        self._enqueue("Alltoallv", m, *send, *m.vector(recvbuf, True, self.size), self)

    def Alltoallw_enqueue(self, sendbuf: Any, recvbuf: Any) -> None:
        m = self._messages()
        send = m.mixed(sendbuf, False, self.size, in_place=True)
        self._enqueue("Alltoallw", m, *send, *m.mixed(recvbuf, True, self.size), self)

    def Neighbor_allgather_enqueue(self, sendbuf: Any, recvbuf: Any) -> None:
        m, (sources, _) = self._messages(), self._degrees()
        send, recv = m.plain(sendbuf, False), m.plain(recvbuf, True, sources)
        self._enqueue("Neighbor_allgather", m, *send, *recv, self)

    def Neighbor_allgatherv_enqueue(self, sendbuf: Any, recvbuf: Any) -> None:
        m, (sources, _) = self._messages(), self._degrees()
        send, recv = m.plain(sendbuf, False), m.vector(recvbuf, True, sources)
        self._enqueue("Neighbor_allgatherv", m, *send, *recv, self)

    def Neighbor_alltoall_enqueue(self, sendbuf: Any, recvbuf: Any) -> None:
        m, (sources, dests) = self._messages(), self._degrees()
        send, recv = m.plain(sendbuf, False, dests), m.plain(recvbuf, True, sources)
        self._enqueue("Neighbor_alltoall", m, *send, *recv, self)

    def Neighbor_alltoallv_enqueue(self, sendbuf: Any, recvbuf: Any) -> None:
        m, (sources, dests) = self._messages(), self._degrees()
        send, recv = m.vector(sendbuf, False, dests), m.vector(recvbuf, True, sources)
        self._enqueue("Neighbor_alltoallv", m, *send, *recv, self)

    def Neighbor_alltoallw_enqueue(self, sendbuf: Any, recvbuf: Any) -> None:
        m, (sources, dests) = self._messages(), self._degrees()
        send, recv = m.mixed(sendbuf, False, dests), m.mixed(recvbuf, True, sources)
        self._enqueue("Neighbor_alltoallw", m, *send, *recv, self)

    def Reduce_enqueue(
        self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM, root: int = 0
    ) -> None:
        m = self._messages()
        if self.rank == root:
            self._enqueue("Reduce", m, *m.reduction(sendbuf, recvbuf), op, root, self)
        else:
            source, count, datatype = m.plain(sendbuf, False)
            self._enqueue("Reduce", m, source, 0, count, datatype, op, root, self)

    def Allreduce_enqueue(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        m = self._messages()
        self._enqueue("Allreduce", m, *m.reduction(sendbuf, recvbuf), op, self)

    def Scan_enqueue(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        m = self._messages()
        self._enqueue("Scan", m, *m.reduction(sendbuf, recvbuf), op, self)

    def Exscan_enqueue(self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM) -> None:
        m = self._messages()
        self._enqueue("Exscan", m, *m.reduction(sendbuf, recvbuf), op, self)

    def Reduce_scatter_block_enqueue(
        self, sendbuf: Any, recvbuf: Any, op: MPI.Op = MPI.SUM
    ) -> None:
        m, in_place = self._messages(), sendbuf is MPI.IN_PLACE
        source, each, source_type = m.plain(sendbuf, False, self.size, in_place=True)
        result, count, datatype = m.plain(recvbuf, True, self.size if in_place else 1)
        if not in_place:
            check_agree(each, source_type, count, datatype)
        self._enqueue("Reduce_scatter_block", m, source, result, count, datatype, op, self)

    def Reduce_scatter_enqueue(
        self, sendbuf: Any, recvbuf: Any, recvcounts: Sequence[int], op: MPI.Op = MPI.SUM
    ) -> None:
        m, counts = self._messages(), per_block(recvcounts, self.size, "counts")
        source, total, datatype = m.plain(sendbuf, False, in_place=True)
        result, count, result_type = m.plain(recvbuf, True)
        if sendbuf is MPI.IN_PLACE:
            total, datatype = count, result_type
        else:
            check_agree(count, result_type, counts[self.rank], datatype)
        check_agree(total, datatype, sum(counts), datatype)
        self._enqueue("Reduce_scatter", m, source, result, counts, datatype, op, self)


class Cartcomm(Comm, MPI.Cartcomm):
    """A Cartesian communicator with a stream."""

    Sub: Callable[..., Cartcomm] = _deriving(MPI.Cartcomm.Sub)


class Graphcomm(Comm, MPI.Graphcomm):
    """A graph communicator with a stream."""


class Distgraphcomm(Comm, MPI.Distgraphcomm):
    """A distributed graph communicator with a stream."""


_WITH_TOPOLOGY: dict[int, type[Comm]] = {
    MPI.CART: Cartcomm,
    MPI.GRAPH: Graphcomm,
    MPI.DIST_GRAPH: Distgraphcomm,
}


def _disown(requests: Sequence[MPI.Request]) -> None:
    """The stream has their arrays now, and the program may keep the null requests for long."""
    for request in requests:
        if isinstance(request, Request):
            request._arrays = []
