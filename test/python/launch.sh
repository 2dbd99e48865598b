#!/usr/bin/env bash
# Runs a Python test on the package in the source tree, or skips it for want of a module.
set -uo pipefail

here=$(cd "$(dirname "$0")" && pwd)
python=${TEST_PYTHON:-python3}
read -ra launch <<<"$TEST_LAUNCH"
export PYTHONPATH=$here/../../python${PYTHONPATH:+:$PYTHONPATH} PYTHONDONTWRITEBYTECODE=1

skip() {
    echo "skipped: $*"
    exit 77
}

needs=(mpi4py numpy)
[[ $1 == torch_* ]] && needs+=(torch)
[[ $1 != torch_* && $TEST_BACKEND == cuda ]] && needs+=(cupy torch)
"$python" -c 'import importlib.util, sys
sys.exit(sys.version_info < (3, 9) or not all(map(importlib.util.find_spec, sys.argv[1:])))' \
    "${needs[@]}" || skip "$python is not Python 3.9 or later with ${needs[*]}"

# This goes by name, version and ABI, not by the package's own check, which is under test.
ours=$("$python" -c 'import ctypes
text, length = ctypes.create_string_buffer(1 << 16), ctypes.c_int()
library = ctypes.CDLL("libmpistream.so.0")
library.PMPI_Get_library_version(text, ctypes.byref(length))
print(text.value.decode().splitlines()[0], "libmpi_abi" in open("/proc/self/maps").read())') || exit
theirs=$("$python" -c 'import mpi4py
mpi4py.rc.initialize = False
from mpi4py import MPI
print(MPI.Get_library_version().rstrip("\0").splitlines()[0], "libmpi_abi" in open("/proc/self/maps").read())')
[[ $theirs == "$ours" ]] || skip "mpi4py has '$theirs', and the library '$ours'"

case $1 in
import_*) exec "$python" "$here/$1" ;;
torch_backend_*) exec "${launch[@]}" "$python" "$here/$1" ;;
torch_* | cupy_*) exec "${launch[@]}" "$python" -m mpi4py "$here/../../doc/examples/$1" ;;
mpi4py_*)
    mode=legacy
    [[ $TEST_BACKEND == cpu ]] && mode=cpu
    run=$TEST_BUILD/src/tools/mpistream-run
    exec "${launch[@]}" "$run" --stream "$mode" "$python" -m mpi4py "$here/$1"
    ;;
*) exec "${launch[@]}" "$python" "$here/$1" ;;
esac
