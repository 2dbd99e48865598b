#!/usr/bin/env bash
# Legacy messages and collectives are done by kernels.
set -uo pipefail

read -ra launch <<<"$TEST_LAUNCH"
# shellcheck source=test/launcher/expect.sh
. "$(dirname "$0")/../launcher/expect.sh"

by_kernels='( +[0-9]+){5} +[1-9][0-9]+'
expect 0 "MPI_Allreduce$by_kernels.*MPI_Isend$by_kernels" env MPISTREAM_SUMMARY=1 MPISTREAM_SPIN=on \
    "${launch[@]}" "$TEST_BUILD/test/channel/.libs/legacy_calls_take_kernels"
