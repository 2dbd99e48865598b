#!/usr/bin/env bash
# The mpistream module works beside the binding $1.
# shellcheck source=test/fortran/common.sh
. "$(dirname "$0")/common.sh"

is_there module || skip "the module is not built"
use_binding "$1"
fc -o module "$here/module.F90" "${support[@]}" "$TEST_BUILD/libmpistream_fortran.a" "${link[@]}"
job module ./module

if [[ $1 == mpi_f08 ]]; then
    fc -o ring "$here/../../doc/examples/ring.f90" "$TEST_BUILD/libmpistream_fortran.a" "${link[@]}"
    [[ $("${launch[@]}" ./ring) == 'the ranks add up to 1' ]] || fail "the example is wrong"
fi
