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

# AddressSanitizer would refuse to start behind the preloaded library.
expect 0 'verify_asan_link_order=0:detect_leaks=0' env ASAN_OPTIONS=detect_leaks=0 \
    "${run[@]}" printenv ASAN_OPTIONS

read -ra launch <<<"${TEST_LAUNCH% -n *}"
expect '[1-9]*' 'only some ranks have MPISTREAM_WORLD_DIRECT=1' "${launch[@]}" \
    -n 1 "${run[-1]}" --direct "$dir/unthreaded" : -n 1 "${run[-1]}" "$dir/unthreaded"
