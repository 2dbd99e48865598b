#!/usr/bin/env bash
# With find_package(MPI) pointed at the compilers, a project finds the library's calls in mpi.h.
set -euo pipefail
top=$(cd "$(dirname "$0")/../.." && pwd)
bin=$(mktemp -d)/prefix/bin
trap 'rm -rf "${bin%/prefix/bin}"' EXIT

if ! cmake --version || ! "$TEST_BUILD/src/tools/mpistream-c++" --version; then
    echo "needs CMake and the MPI's C++ compiler"
    exit 77
fi

# The compilers find the rest of an installation relative to themselves.
beside_compilers() {
    realpath -m "$bin/$(sed -n "s|^$1=.*bin/\(.*\)\")|\1|p" "$bin/mpistream-cc")"
}

mkdir -p "$bin"
cp "$TEST_BUILD"/src/tools/mpistream-{cc,c++} "$bin"
include=$(beside_compilers include) lib=$(beside_compilers lib)
mkdir -p "$include" "$lib"
cp -r "$top"/include/* "$include"
cp -P "$TEST_BUILD"/.libs/libmpistream.so* "$lib"

cd "$bin/.."
cmake -B build -S "$top/test/package/probes" "-DMPI_C_COMPILER=$bin/mpistream-cc" \
    "-DMPI_CXX_COMPILER=$bin/mpistream-c++"
cmake --build build
build/plain_c
build/plain_cxx
