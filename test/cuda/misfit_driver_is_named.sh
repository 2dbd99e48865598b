#!/usr/bin/env bash
# Where the kernels do not suit the driver or the GPU, data still arrives, and a message says why.
set -uo pipefail
read -ra launch <<<"$TEST_LAUNCH"
program=$TEST_BUILD/test/cuda/.libs/two_gpus_exchange
[[ -x $program ]] || { echo "skipped: the build has no CUDA" && exit 77; }
unset CUDA_VISIBLE_DEVICES
export LD_LIBRARY_PATH=$TEST_BUILD/test/launcher/mock/.libs:$LD_LIBRARY_PATH TEST_GPU_BUSES='1 2'

# expect CUDA_ERROR PATTERN
expect() {
    output=$(TEST_LOAD_ERROR=$1 "${launch[@]}" "$program" 2>&1) && grep -Eq "$2" <<<"$output" && return
    printf 'FAILED with error %s, or no line like /%s/:\n%s\n' "$1" "$2" "$output"
    exit 1
}

expect 222 'the driver is for CUDA 12.0 and too old'
expect 209 'the kernels are for sm_.*--with-cuda-arch'
