#!/usr/bin/env bash
# A Fortran program with the binding $1 gets streams and device buffers, however it meets the
# library.
# shellcheck source=test/fortran/common.sh
. "$(dirname "$0")/common.sh"

use_binding "$1"
fc -fPIC -c "$here/legacy.F90"

fc -o linked legacy.o "${support[@]}" "${link[@]}"
job linked ./linked

fc -o unaware legacy.o "${support[@]}"
job preloaded "$run" --stream cpu ./unaware

# The module mpi has the entry points of mpif.h.
[[ $1 == mpi ]] && exit 0

fc -shared -o cases.so legacy.o "${support[@]}"
cc -o loader "$here/loader.c" -ldl
job "loaded after MPI_Init" "$run" ./loader ./cases.so

# Debian's MPICH has its bindings as an archive too.
archive=$("${mpifc[@]}" -print-file-name=libmpichfort.a)
if ldd unaware | grep -q libmpichfort && [[ -e $archive ]]; then
    fc -o static legacy.o "${support[@]}" "$archive" -Wl,--as-needed
    ldd static | grep -q libmpichfort && fail "the bindings were not linked statically"
    job "static bindings" "$run" ./static
fi
