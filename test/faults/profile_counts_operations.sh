#!/bin/bash
# MPISTREAM_SUMMARY gives each call's bytes by route, and an NVTX tool sees a range for each.
set -eu
dir=$TEST_BUILD/test/faults/.libs log=$TMPDIR/log

fail() {
    cat "$log"
    echo "FAILED: $*"
    exit 1
}

expect() {
    grep -Eq "rank 0: +${1// / +}\$" "$log" || fail "no line '$1'"
}

# Each rank appends its own lines, since a launcher may mix those of two.
run() {
    : >"$log"
    # shellcheck disable=SC2016 # the ranks' shells expand these
    $TEST_LAUNCH bash -c 'exec "$0" >>"$1" 2>&1' "$dir/profile_counts_operations" "$log" ||
        fail "the program failed"
}

count_ranges() {
    [[ -n ${NVTX_INJECTION64_PATH-} ]] || return 0
    for ranges in '12 MPIX_Sendrecv_enqueue' '2 MPI_Allreduce' '2 MPIX_Put_enqueue'; do
        (($(grep -cx "range ${ranges#* }" "$log") == ${ranges% *})) || fail "not $ranges ranges"
    done
}

run
! grep -q mpistream "$log" || fail "it printed without being asked"

[[ ! -e $dir/libnvtx_tool.so ]] || export NVTX_INJECTION64_PATH=$dir/libnvtx_tool.so
MPISTREAM_SUMMARY=yes MPISTREAM_KERNEL_ROUTE=0 run

if [[ -z ${MPISTREAM_PRETEND_NODES-} ]]; then
    expect 'MPI_Allreduce 1 40 0 0 0 0 0 0 0'
    expect 'MPIX_Sendrecv_enqueue 3 3000 0 0 0 0 0 0 0'
    expect 'MPI_Sendrecv 1 0 200004 0 0 0 0 0 0'
    expect 'MPIX_Put_enqueue 1 0 64 0 0 0 0 0 0'
else
    expect 'MPI_Allreduce 1 0 0 0 80 0 0 0 0'
    expect 'MPIX_Sendrecv_enqueue 3 0 0 3000 0 0 0 0 0'
    expect 'MPI_Sendrecv 1 0 0 200004 0 0 0 0 0'
    expect 'MPIX_Put_enqueue 1 0 0 64 0 0 0 0 0'
fi
count_ranges

# The first exchange connects the kernels, where those may spin.
[[ -z ${MPISTREAM_PRETEND_NODES-} ]] || exit 0
MPISTREAM_SUMMARY=yes MPISTREAM_SPIN=on run
expect 'MPIX_Sendrecv_enqueue 3 (1000 2000 0 0 [1-4] 0 2000|2000 1000 0 0 [1-4] 0 1000) 0'
count_ranges
