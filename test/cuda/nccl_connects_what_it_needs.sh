#!/usr/bin/env bash
# Runs the program of this name on the mocks, and finds its one warning and its row of the summary.
set -uo pipefail
read -ra launch <<<"$TEST_LAUNCH"
program=$TEST_BUILD/test/cuda/.libs/nccl_connects_what_it_needs
[[ -x $program ]] || { echo "skipped: the build has no CUDA" && exit 77; }
unset CUDA_VISIBLE_DEVICES NCCL_RUNTIME_CONNECT
export LD_LIBRARY_PATH=$TEST_BUILD/test/launcher/mock/.libs:$LD_LIBRARY_PATH TEST_GPU_BUSES='1 2'
export MPISTREAM_SUMMARY=1

output=$("${launch[@]}" "$program" 2>&1) &&
    [[ $(grep -c 'MPI_Alltoall does not go through NCCL.*=all' <<<"$output") == 1 ]] &&
    grep -Eq 'rank 0: MPI_Allreduce +5( +0){5} +5 +0 +2097164$' <<<"$output" && exit
printf 'FAILED, or not with one warning and that row:\n%s\n' "$output"
exit 1
