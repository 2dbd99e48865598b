#!/usr/bin/env bash
# The numbers and signatures that the library has for NCCL are those of the machine's nccl.h.
set -uo pipefail
cd "$(dirname "$0")/../.." || exit
. maint/common.sh

read -ra cuda_flags <<<"$(configured "$TEST_BUILD" CUDA_CPPFLAGS)"
compile=(c++ -std=c++11 -fsyntax-only -Isrc "${cuda_flags[@]}")

if ! "${compile[@]}" -x c++ - <<<'#include <nccl.h>' 2>/dev/null; then
    echo "needs a C++ compiler that finds nccl.h and CUDA's headers"
    exit 77
fi
"${compile[@]}" test/package/nccl_abi.cpp
