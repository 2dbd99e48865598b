#!/usr/bin/env bash
# Ranks find out whether they have cores enough to spin. 2 ranks.
set -uo pipefail

read -ra launch <<<"$TEST_LAUNCH"
# shellcheck source=test/launcher/expect.sh
. "$(dirname "$0")/../launcher/expect.sh"
read -r first second < <(two_cores)
[[ $second ]] || exit 77

# yielding RANKS CORES: prints how many ranks yield, apart from those under a quota of this machine.
yielding() {
    "${launch[@]:0:${#launch[@]}-1}" "$1" taskset -c "$2" env MPISTREAM_LOG=info \
        "$TEST_BUILD/test/cluster/stress/.libs/stress" 10 1 >"$TMPDIR/log" 2>&1 || return
    if grep -q 'CPU quota' "$TMPDIR/log"; then echo quota; else grep -c 'waits yield' "$TMPDIR/log"; fi
    return 0
}

expect 0 '^(0|quota)$' yielding 1 "$first,$second"
expect 0 '^(1|quota)$' yielding 1 "$first"
expect 0 '^(2|quota)$' yielding 2 "$first,$second"
