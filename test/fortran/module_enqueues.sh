#!/usr/bin/env bash
# The mpistream module works beside the binding $1.
# shellcheck source=test/fortran/common.sh
. "$(dirname "$0")/common.sh"

((has[module])) || skip "the module is not built"
use_binding "$1"
fc -o module "$here/module.F90" "${support[@]}" "$TEST_BUILD/libmpistream_fortran.a" "${link[@]}"
job module ./module
