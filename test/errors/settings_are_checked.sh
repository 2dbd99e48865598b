#!/usr/bin/env bash
# Settings take their usual spellings, and a bad value or a misspelt name is named.
set -uo pipefail
read -ra launch <<<"$TEST_LAUNCH"
status=0

# check EXIT PATTERN SETTING...: EXIT is 0 or "fails"; an empty pattern wants no message of ours.
check() {
    local wanted=$1 pattern=$2 output got=0
    shift 2
    output=$(env "$@" "${launch[@]}" "$TEST_BUILD/test/streams/stream_info_is_read" 2>&1) || got=fails
    if [[ $got != "$wanted" ]] || ! [[ $output =~ $pattern ]] ||
        [[ -z $pattern && $output =~ mpistream: ]]; then
        printf 'FAILED with %s (exit: %s):\n%s\n' "$*" "$got" "$output"
        status=1
    fi
}

check 0 '' MPISTREAM_CACHE=' 64 MiB ' MPISTREAM_MAP_BUFFERS=Yes MPISTREAM_SPIN=0 MPISTREAM_LOG=WARN
check 0 'MPISTREAM_SPINN is not a setting' MPISTREAM_SPINN=1
check fails 'MPISTREAM_CACHE is "64Q"' MPISTREAM_CACHE=64Q
check fails 'MPISTREAM_WORLD is "gpu".*per-thread' MPISTREAM_WORLD=gpu
exit "$status"
