#!/usr/bin/env bash
# Ranks on different GPUs map each other's memory only where a trial has passed. Otherwise their
# data goes through the host, and mpistream-info says why. 3 ranks, of which the last has its own GPU.
set -uo pipefail
read -ra launch <<<"$TEST_LAUNCH"
status=0

# expect SETTING PATTERN...
expect() {
    local output pattern

    output=$(env TEST_GPUS=aab "$1" "${launch[@]}" "$TEST_BUILD/src/tools/.libs/mpistream-info" \
        --check --memory guarded 2>&1) || status=1
    for pattern in '^To this GPU: .*by mapping' "${@:2}"; do
        grep -Eq "$pattern" <<<"$output" && continue
        printf 'FAILED with %s: no line like /%s/ in\n%s\n' "$1" "$pattern" "$output"
        status=1
    done
}

expect TEST_BUS=--- '^To another GPU: .*by mapping' '^  4 pairs.*verified'
expect TEST_BUS=--v '^To another GPU: .*through host memory' 'Remedy: .*data does not arrive'
expect TEST_BUS=--r '^To another GPU: .*through host memory' 'Remedy: CUDA cannot map'
expect MPISTREAM_PEER_ACCESS=off '^  4 pairs.*verified' 'Remedy: MPISTREAM_PEER_ACCESS is off'
exit "$status"
