#!/usr/bin/env bash
# The thread level is raised only for a program that could use streams, and calls that a program finds
# in a handle of the MPI reach the library.
set -uo pipefail

read -ra run <<<"$TEST_LAUNCH $TEST_BUILD/src/tools/mpistream-run"
dir=$TEST_BUILD/test/launcher
# shellcheck source=test/launcher/expect.sh
. "$(dirname "$0")/expect.sh"

expect 0 left "${run[@]}" "$dir/unthreaded"
expect 0 left "${run[@]}" --stream legacy "$dir/unthreaded"
expect 0 '' "${run[@]}" "$dir/unthreaded" callbacks
expect 0 raised "${run[@]}" --direct "$dir/unthreaded"
expect 0 raised env MPISTREAM_THREAD_MULTIPLE=on "${run[@]}" "$dir/unthreaded"

expect 0 'summed, raised' "${run[@]}" "$dir/by_handle"
expect 0 'summed, left' env MPISTREAM_THREAD_MULTIPLE=off "${run[@]}" "$dir/by_handle"
expect '[1-9]*' 'set MPISTREAM_THREAD_MULTIPLE=on' env MPISTREAM_THREAD_MULTIPLE=off \
    "${run[@]}" --direct "$dir/unthreaded"
