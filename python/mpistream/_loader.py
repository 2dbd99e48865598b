"""Loads the library so that mpi4py's calls reach it, MPI_Init included."""

from __future__ import annotations

import ctypes
import importlib.util
import os
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

SONAME = "libmpistream.so.0"
_HAS_LIBRARY = Path(__file__).with_name("has-library").exists()  # see setup.py
REMEDY = "import mpistream first, or start Python with mpistream-run"


def _address(library: ctypes.CDLL, name: str) -> int | None:
    return ctypes.cast(getattr(library, name, 0), ctypes.c_void_p).value


def _candidates(preloaded: bool) -> Iterator[str]:
    if _HAS_LIBRARY and not preloaded:  # in PREFIX/lib, above pythonX.Y/site-packages
        yield str(Path(__file__).parents[3].with_name("lib") / SONAME)
    yield SONAME
    prefixes = [sys.prefix]
    if launcher := shutil.which("mpistream-run"):
        prefixes.insert(0, os.path.dirname(os.path.dirname(os.path.realpath(launcher))))
    for prefix in prefixes:
        for folder in ("lib", "lib64"):
            if os.path.exists(path := os.path.join(prefix, folder, SONAME)):
                yield path


def _open(preloaded: bool) -> ctypes.CDLL:
    causes = []
    for path in _candidates(preloaded):
        try:
            return ctypes.CDLL(path, os.RTLD_GLOBAL)
        except OSError as error:
            causes.append(str(error))
    if _HAS_LIBRARY:
        causes.append("pip leaves it out with --target, but not with --prefix")
    raise ImportError(
        f"cannot load {SONAME} ({'; '.join(causes)}): install the C library, "
        "and put its mpistream-run on PATH or its folder on LD_LIBRARY_PATH"
    )


def _check_same_mpi(library: ctypes.CDLL) -> None:
    """Opens mpi4py's extension without running it: with another MPI's handles it would crash."""
    spec = importlib.util.find_spec("mpi4py.MPI")
    if spec is None or spec.origin is None:
        raise ImportError("mpistream needs mpi4py, built for the same MPI as the C library")
    try:
        # A lookup through a handle searches that object and what it links, and nothing else.
        if _address(ctypes.CDLL(spec.origin), "PMPI_Init") == _address(library, "PMPI_Init"):
            return
        cause = spec.origin
    except OSError as error:
        cause = str(error)

    # The library cannot be unloaded, so a later import of mpi4py.MPI has to fail as well.
    sys.modules.setdefault("mpi4py.MPI", None)  # type: ignore[arg-type]
    raise ImportError(
        f"mpi4py uses another MPI than mpistream was built for ({cause}): build both with the "
        "same mpicc, as by `pip install --force-reinstall --no-binary mpi4py mpi4py`; "
        "`mpistream-run --version` names the library's MPI"
    )


def _load() -> ctypes.CDLL:
    process = ctypes.CDLL(None)
    preloaded = hasattr(process, "MPIX_Host_func_enqueue")
    if not preloaded and sys.modules.get("mpi4py.MPI"):
        raise ImportError(f"mpi4py.MPI was imported before mpistream: {REMEDY}")
    if not preloaded and hasattr(process, "PMPI_Init"):
        raise ImportError(f"another module has loaded an MPI before mpistream: {REMEDY}")

    library = _open(preloaded)
    if not hasattr(library, "MPIX_Matchall"):
        raise ImportError(
            f"{library._name} is older than the package: install both from one release"
        )
    initialized = ctypes.c_int()
    library.PMPI_Initialized(ctypes.byref(initialized))
    if not preloaded and initialized:
        raise ImportError(f"another module has initialized MPI before mpistream: {REMEDY}")
    _check_same_mpi(library)
    return library


library = _load()


def get_include() -> str:
    """The folder that has the loaded library's mpistream_device.h."""
    found = (ctypes.c_char_p * 4)()  # a Dl_info, which begins with the file's name
    ctypes.CDLL(None).dladdr(library.MPIX_Matchall, found)
    path = Path(os.fsdecode(found[0] or b"")).resolve()
    for prefix in path.parents:
        if (prefix / "include/mpistream_device.h").exists():
            return str(prefix / "include")
    raise FileNotFoundError(f"no folder above {path} has include/mpistream_device.h")
