"""Requests that are matched once, and their handles for kernels."""

from __future__ import annotations

import ctypes
from collections.abc import Sequence
from typing import Any

from mpi4py import MPI

from ._error import refuse
from ._library import call, handles

_unfreed: set[Prequest] = set()


def Matchall(requests: Sequence[MPI.Prequest]) -> None:
    """Pairs each persistent request with its other side, for life. The peers call this too."""
    array = handles(requests, MPI.Prequest)
    call("Matchall", len(array), array)


class Prequest:
    """An MPIX_Prequest. It keeps the request alive, and so its array, until it is freed."""

    def __init__(self, request: MPI.Prequest, info: MPI.Info = MPI.INFO_NULL) -> None:
        self._handle = ctypes.c_void_p()
        call("Prequest_create", request, info, ctypes.byref(self._handle))
        self._request = request
        _unfreed.add(self)

    @property
    def handle(self) -> Any:
        """A NumPy integer, to pass for a kernel's parameter of type MPIX_Prequest."""
        import numpy

        if not self._handle:
            raise refuse(MPI.ERR_REQUEST, "the Prequest has been freed")
        return numpy.uintp(self._handle.value)

    def Free(self) -> None:
        """Once the kernels that use it have ended."""
        call("Prequest_free", ctypes.byref(self._handle))
        _unfreed.discard(self)
        del self._request
