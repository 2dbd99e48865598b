#!/usr/bin/env bash
# The sums of a random program have the same bits when other ranks are late. On plain communicators
# its device data has taken the bypass. The arguments are those of the stress test.
set -uo pipefail

read -ra launch <<<"$TEST_LAUNCH"
# shellcheck source=test/launcher/expect.sh
. "$(dirname "$0")/../launcher/expect.sh"

for delays in 1 2; do
    TEST_DELAYS=$delays MPISTREAM_SUMMARY=1 "${launch[@]}" \
        "$TEST_BUILD/test/cluster/stress/.libs/stress" "$@" >"$TMPDIR/log" 2>"$TMPDIR/summary" ||
        { status=$? && cat "$TMPDIR/log" "$TMPDIR/summary" && exit "$status"; }
    grep '^digest' "$TMPDIR/log" >"$TMPDIR/digest$delays"
done
expect 0 'of [1-9][0-9]+ sums' cat "$TMPDIR/digest1"
expect 0 '^$' diff "$TMPDIR/digest1" "$TMPDIR/digest2"

# A row of the summary has the calls, the bytes by shared memory, and those that were mapped.
[[ ${TEST_COMMS-} == plain ]] || exit 0
expect 0 'MPI_Isend +[0-9]+ +[0-9]+ +[1-9]' cat "$TMPDIR/summary"
[[ ${MPISTREAM_PRETEND_NODES-} ]] ||
    expect 0 'MPI_Allreduce +[0-9]+ +[0-9]+ +[1-9]' cat "$TMPDIR/summary"
