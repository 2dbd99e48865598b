"""Windows and their enqueue calls."""

from __future__ import annotations

from typing import Any

from mpi4py import MPI

from ._arrays import Array
from ._comm import Comm
from ._error import refuse
from ._library import call, integer, set_handle
from ._messages import Messages, Plain
from ._stream import Stream

# An operation's arrays are in use until a call completes it, whatever becomes of the object.
_pending: dict[int, dict[int, list[Array]]] = {}  # by the window's handle, and the target


def _target(target: Any, like: Plain) -> tuple[Any, ...]:
    """The displacement, count and datatype, of which the last may be left out."""
    given = () if target is None else target if isinstance(target, (list, tuple)) else (target,)
    if len(given) > 3:
        raise refuse(MPI.ERR_ARG, "the target is malformed; expected (disp, count, datatype)")
    return (*given, *(0, like[1], like[2])[len(given) :])


class Win(MPI.Win):
    """A window of a stream communicator.

    The arrays of an enqueued operation stay alive until the stream is past the call, enqueued or
    not, that completes it.
    """

    stream: Stream
    _original: MPI.Win

    @classmethod
    def From_window(cls, win: MPI.Win, comm: MPI.Intracomm) -> Win:
        """The same window, which was made on comm, with enqueue calls. Local."""
        view = cls(win)
        view.stream = Comm(comm).stream
        view._original = win  # which keeps the exposed memory alive
        return view

    def _access(self, name: str, m: Messages, rank: int, *arguments: Any) -> None:
        arrays = _pending.setdefault(MPI._handleof(self), {}).setdefault(integer(rank), [])
        arrays += m.arrays
        call(f"{name}_enqueue", *arguments, self)

    def _synchronize(self, name: str, *arguments: Any) -> None:
        self.stream._enqueue([], self, f"Win_{name}_enqueue", *arguments, self)

    def _completed(self, rank: int | None = None) -> None:
        targets = _pending.get(MPI._handleof(self), {})
        ranks = list(targets) if rank is None else [rank]
        if arrays := [array for each in ranks for array in targets.pop(each, [])]:
            self.stream._collect()
            self.stream._hold(arrays, self)

    def Put_enqueue(self, origin: Any, target_rank: int, target: Any = None) -> None:
        m = Messages(self.stream._queue)
        data = m.plain(origin, False)
        self._access("Put", m, target_rank, *data, target_rank, *_target(target, data))

    def Get_enqueue(self, origin: Any, target_rank: int, target: Any = None) -> None:
        m = Messages(self.stream._queue)
        data = m.plain(origin, True)
        self._access("Get", m, target_rank, *data, target_rank, *_target(target, data))

    def Accumulate_enqueue(
        self, origin: Any, target_rank: int, target: Any = None, op: MPI.Op = MPI.SUM
    ) -> None:
        m = Messages(self.stream._queue)
        data = m.plain(origin, False)
        self._access("Accumulate", m, target_rank, *data, target_rank, *_target(target, data), op)

    def Get_accumulate_enqueue(
        self, origin: Any, result: Any, target_rank: int, target: Any = None, op: MPI.Op = MPI.SUM
    ) -> None:
        m = Messages(self.stream._queue)
        data, fetched = m.plain(origin, False), m.plain(result, True)
        where = (target_rank, *_target(target, fetched))
        self._access("Get_accumulate", m, target_rank, *data, *fetched, *where, op)

    def Fence_enqueue(self, assertion: int = 0) -> None:
        self._synchronize("fence", assertion)
        self._completed()

    def Post_enqueue(self, group: MPI.Group, assertion: int = 0) -> None:
        self._synchronize("post", group, assertion)

    def Start_enqueue(self, group: MPI.Group, assertion: int = 0) -> None:
        self._synchronize("start", group, assertion)

    def Complete_enqueue(self) -> None:
        self._synchronize("complete")
        self._completed()

    def Wait_enqueue(self) -> None:
        self._synchronize("wait")

    def Flush_enqueue(self, rank: int) -> None:
        self._synchronize("flush", rank)
        self._completed(rank)

    def Flush_all_enqueue(self) -> None:
        self._synchronize("flush_all")
        self._completed()

    def Fence(self, assertion: int = 0) -> None:
        super().Fence(assertion)
        self._completed()

    def Complete(self) -> None:
        super().Complete()
        self._completed()

    def Unlock_all(self) -> None:
        super().Unlock_all()
        self._completed()

    def Flush_all(self) -> None:
        super().Flush_all()
        self._completed()

    def Flush_local_all(self) -> None:
        super().Flush_local_all()
        self._completed()

    def Unlock(self, rank: int) -> None:
        super().Unlock(rank)
        self._completed(rank)

    def Flush(self, rank: int) -> None:
        super().Flush(rank)
        self._completed(rank)

    def Flush_local(self, rank: int) -> None:
        super().Flush_local(rank)
        self._completed(rank)

    def Free(self) -> None:
        """Frees the window itself, so the object that this was made from is null too."""
        handle = MPI._handleof(self)
        self._original.Free()
        set_handle(self, MPI._handleof(self._original))
        _pending.pop(handle, None)
