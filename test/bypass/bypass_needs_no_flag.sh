#!/usr/bin/env bash
# With no flag, device data skips the MPI between ranks of a node that have the library, and only
# between those. The log says which it is, and why.
# shellcheck disable=SC2016 # the quoted variables are for the programs that it starts
set -uo pipefail

run=$TEST_BUILD/src/tools/mpistream-run program=$TEST_BUILD/test/bypass/unchanged
read -ra launch <<<"${TEST_LAUNCH% -n *}"
# shellcheck source=test/launcher/expect.sh
. "$(dirname "$0")/../launcher/expect.sh"

export MPISTREAM_SUMMARY=1 MPISTREAM_LOG=info
# Rows of the summary: calls, then bytes by shared memory, mapped, through the MPI and staged.
mapped() { echo "rank $1: MPI_$2 +1 +[0-9]+ +[1-9][0-9]{4} +0 +0 "; }
# A send to a receiver that is late goes through shared memory.
sent() { echo "rank $1: MPI_Send +1 +(0 +40000|40000 +0) +0 +0 "; }
staged() { echo "rank $1: MPI_$2 +1 +0 +0 +0 +[1-9][0-9]{4} "; }

# check PATTERN... -- ARGUMENT...: launches a job, and finds all the patterns in its output.
check() {
    local patterns=() pattern output
    while [[ $1 != -- ]]; do patterns+=("$1") && shift; done
    output=$("${launch[@]}" "${@:2}" 2>&1) || output="FAILED $output"
    for pattern in '^[^F]' "${patterns[@]}"; do expect 0 "$pattern" echo "$output"; done
}

all_of_it=("$(sent 0)" "$(mapped 0 Allreduce)" "$(mapped . Iallreduce)" "$(mapped 0 Put)"
    "$(mapped 1 Reduce)" 'bypasses the MPI among 2 ranks')

check "${all_of_it[@]}" -- -n 2 "$run" "$program"
check "${all_of_it[@]}" -- -n 2 "$run" --stream legacy "$program"
check "${all_of_it[@]}" -- -n 2 sh -c '"$@"; exit $?' - "$run" "$program"

check "$(staged 0 Send)" "$(staged 0 Allreduce)" 'no bypass: MPISTREAM_BYPASS is off' \
    -- -n 2 env MPISTREAM_BYPASS=no "$run" "$program"
check "$(staged 0 Send)" 'rank 0: there is no bypass: no other rank on this node takes part' \
    -- -n 1 "$run" "$program" : -n 1 env MPISTREAM_BYPASS=0 "$run" "$program"

# Only one rank's thread level is raised.
check "$(sent 0)" "$(mapped 0 Allreduce)" \
    -- -n 1 "$run" "$program" : -n 1 env MPISTREAM_THREAD_MULTIPLE=off "$run" "$program"

# doc/limits.md gives the reason for the variable.
bare=(env MPIR_CVAR_POSIX_NUM_COLLS_THRESHOLD=2000000000 "$program" host)
check "$(staged 0 Send)" 'no other rank on this node has the library' \
    -- -n 1 "$run" "$program" : -n 1 "${bare[@]}"

# The last rank lacks the library, or is on another node.
some_of_it=("$(sent 0)" "$(staged 1 Send)" "$(staged 0 Allreduce)" 'among 2 ranks')
check "${some_of_it[@]}" -- -n 2 "$run" "$program" : -n 1 "${bare[@]}"
check "${some_of_it[@]}" -- -n 3 env MPISTREAM_PRETEND_NODES=0,0,1 "$run" "$program"

# Jobs that start together keep apart.
check "${all_of_it[@]}" -- -n 2 "$run" "$program" &
check "${all_of_it[@]}" -- -n 2 "$run" "$program"
wait $!
