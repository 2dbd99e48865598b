#!/usr/bin/env bash
# NVRTC compiles the kernel of the CuPy example to machine code, with no header of the MPI's.
set -uo pipefail
cd "$(dirname "$0")/../.." || exit
. maint/common.sh

read -r _ headers <<<"$(configured "$TEST_BUILD" CUDA_CPPFLAGS)"
nvrtc=$headers/../lib64/libnvrtc.so
if [[ ! -e $nvrtc ]] || ! command -v python3 >/dev/null; then
    echo "needs NVRTC and Python"
    exit 77
fi

LD_LIBRARY_PATH=${nvrtc%/*} python3 - "$nvrtc" --std=c++17 -arch=sm_75 -Iinclude "-I$headers" \
    "-I$headers/cccl" <<'END'
import ctypes
import sys

nvrtc, options = ctypes.CDLL(sys.argv[1]), [option.encode() for option in sys.argv[2:]]
source = open("doc/examples/cupy_kernel.py", "rb").read().split(b'"""')[3]
program, log = ctypes.c_void_p(), ctypes.create_string_buffer(1 << 24)
nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"kernel.cu", 0, None, None)
err = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
nvrtc.nvrtcGetProgramLog(program, log)
sys.exit(log.value.decode() if err or log.value else b"count_up" not in source)
END
