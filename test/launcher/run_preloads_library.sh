#!/usr/bin/env bash
# mpistream-run preloads the library, passes everything else through, and refuses another MPI.
# shellcheck disable=SC2016 # the quoted variables are for the programs that it starts
set -uo pipefail

run=$TEST_BUILD/src/tools/mpistream-run
read -ra launch <<<"$TEST_LAUNCH"
# shellcheck source=test/launcher/expect.sh
. "$(dirname "$0")/expect.sh"

expect 42 '^$' "$run" sh -c 'exit 42'
expect 0 '^<a b><><--direct><--help>$' "$run" printf '<%s>' 'a b' '' --direct --help
expect 0 '^legacy 1$' "$run" --stream legacy --direct \
    sh -c 'echo "$MPISTREAM_WORLD $MPISTREAM_WORLD_DIRECT"'
expect 0 'libmpistream\.so' env LD_PRELOAD=libm.so.6 "$run" sh -c 'echo "$LD_PRELOAD"'
expect 0 'libm\.so\.6' env LD_PRELOAD=libm.so.6 "$run" sh -c 'echo "$LD_PRELOAD"'

expect 125 'sideways.*per-thread' "$run" --stream sideways true
expect 125 'program' "$run"
expect 127 'no-such-program' "$run" ./no-such-program
expect 125 'another MPI.*libmpi_other' env "LD_LIBRARY_PATH=$TEST_BUILD/test/launcher/.libs" \
    "$run" "$TEST_BUILD/test/launcher/.libs/foreigner"

expect 0 '' "${launch[@]}" "$run" "$TEST_BUILD/test/launcher/unaware"
expect 0 '' "${launch[@]}" "$run" --stream cpu "$TEST_BUILD/test/launcher/unaware"
expect 0 '' "${launch[@]}" "$run" --stream legacy --direct "$TEST_BUILD/test/launcher/unaware"
