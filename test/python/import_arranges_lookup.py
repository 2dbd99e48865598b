"""`import mpistream` puts the library in front of the MPI, or says why it cannot."""

import ctypes
import importlib.machinery
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

BUILD = Path(os.environ["TEST_BUILD"])
LAUNCH = shlex.split(os.environ["TEST_LAUNCH"])
RUN = str(BUILD / "src/tools/mpistream-run")
PACKAGE = Path(__file__).resolve().parents[2] / "python"

# Only a library that saw MPI_Init gives the world a stream, and only its wrappers wait for that.
WORKS = """
import array, time
comm, value = mpistream.Comm(MPI.COMM_WORLD), array.array("i", [0])
comm.stream.Host_func_enqueue(lambda: (time.sleep(0.05), value.__setitem__(0, 1)))
comm.Barrier()
assert value[0] == 1
print("works")
"""


def expect(words, code, *prefix, **settings):
    command = [*prefix, sys.executable, "-c", code]
    environment = {**os.environ, "MPISTREAM_WORLD": "cpu", **settings}
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=50)
    output = result.stdout + result.stderr
    if words not in output or (result.returncode == 0) != (words == "works"):
        sys.exit(f"FAILED: {command} gave {result.returncode}, without '{words}':\n{output}")


def mpi_path():
    class Info(ctypes.Structure):
        _fields_ = [("path", ctypes.c_char_p), ("rest", ctypes.c_void_p * 3)]

    info = Info()
    ctypes.CDLL(None).dladdr(ctypes.CDLL("libmpistream.so.0").PMPI_Init, ctypes.byref(info))
    return info.path.decode()


IN_ORDER = "import mpistream; from mpi4py import MPI"
LATE_INIT = f"import mpi4py; mpi4py.rc.initialize = False; {IN_ORDER}"
WRONG_ORDER = "from mpi4py import MPI; import mpistream"

expect("works", IN_ORDER + WORKS, *LAUNCH)
expect("works", f"{LATE_INIT}; MPI.Init(){WORKS}MPI.Finalize()", *LAUNCH)
expect("between MPI.Init and", f"{LATE_INIT}; mpistream.Stream('cpu')")
expect("works", WRONG_ORDER + WORKS, *LAUNCH, RUN)
expect("imported before mpistream", f"import mpi4py; mpi4py.rc.initialize = False; {WRONG_ORDER}")
load_mpi = f"import ctypes; mpi = ctypes.CDLL({mpi_path()!r}, ctypes.RTLD_%s)"
expect("has loaded an MPI before", f"{load_mpi % 'GLOBAL'}; import mpistream")
init_mpi = f"{load_mpi % 'LOCAL'}; mpi.MPI_Init(None, None)"
expect("MPI before mpistream", f"{init_mpi}; import mpistream", *LAUNCH)

with tempfile.TemporaryDirectory() as scratch:
    top = Path(scratch)

    # An mpi4py whose extension brings an MPI of its own.
    (top / "mpi4py").mkdir()
    (top / "mpi4py/__init__.py").touch()
    extension = top / f"mpi4py/MPI{importlib.machinery.EXTENSION_SUFFIXES[0]}"
    shutil.copy(BUILD / "test/launcher/.libs/libmpi_other.so", extension)
    foreign = {"PYTHONPATH": f"{top}:{PACKAGE}"}
    expect("another MPI", "import mpistream", **foreign)
    expect("another MPI", "import mpistream", RUN, **foreign)

    # An installation that only PATH leads to.
    (top / "bin").mkdir()
    shutil.copy(RUN, top / "bin")
    (top / "lib").symlink_to(BUILD / ".libs")
    folders = os.environ["LD_LIBRARY_PATH"].split(":")
    hidden = ":".join(folder for folder in folders if Path(folder) != BUILD / ".libs")
    path = f"{top}/bin:{os.environ['PATH']}"
    expect("works", IN_ORDER + WORKS, *LAUNCH, LD_LIBRARY_PATH=hidden, PATH=path)

    # A copy that looks for a library that no machine has.
    source = shutil.copytree(PACKAGE, top / "source")
    loader = source / "mpistream/_loader.py"
    loader.write_text(loader.read_text().replace("libmpistream.so.0", "libmpistream.so.none"))
    expect("install the C library", "import mpistream", PYTHONPATH=str(source))
