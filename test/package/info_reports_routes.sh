#!/usr/bin/env bash
# mpistream-info shows the settings in force and the routes taken, and notices wrong data.
set -uo pipefail
read -ra launch <<<"$TEST_LAUNCH"
info=$TEST_BUILD/src/tools/.libs/mpistream-info
status=0

# run EXIT COMMAND...
run() {
    local wanted=$1 got
    shift
    command=$*
    output=$(env "$@" 2>&1 | tr -d '\0')
    got=$?
    ((got == wanted)) || complain "exit status $got, not $wanted"
}

complain() {
    printf 'FAILED: %s, from %s:\n%s\n' "$1" "$command" "$output"
    status=1
}

# shows PATTERN...: each matches a line of the last run's output.
shows() {
    local pattern
    for pattern; do
        grep -Eq -e "$pattern" <<<"$output" || complain "no line like /$pattern/"
    done
}

near='small by shared memory, large'
device=()
[[ $TEST_BACKEND == cuda ]] || device=(--memory guarded)

run 0 MPISTREAM_PRETEND_NODES=0,0,1 "${launch[@]}" "$info" "${device[@]}"
shows "^  0 to 1: $near from device memory, by mapping: verified$" \
    '^  2 to 0-1: small by MPI, large through host memory and MPI: verified$' \
    "^  2 on ${HOSTNAME%%.*}.*: [0-9]+ cores? \(CPUs [-,0-9]+\), "

if [[ $TEST_BACKEND == cuda ]]; then
    shows '^Driver +for CUDA [0-9.]+$' '^GPU 0 .*, sm_[0-9]+, ' '^  1 on .*GPU [0-9]+ .*MPS o(n|ff)$'
    exit "$status"
fi

run 0 MPISTREAM_MAP_BUFFERS=no "${launch[@]}" "$info" "${device[@]}"
shows "^  0 to 1-2: $near through the library's device memory: verified$"

run 1 "${launch[@]}" env "LD_PRELOAD=$TEST_BUILD/test/package/.libs/libshort_send.so" "$info"
shows '^  1 to 2: .*: WRONG DATA$' "^  1 to 0: $near through host memory and MPI: verified$"

run 1 "${launch[@]}" env "LD_PRELOAD=$TEST_BUILD/test/package/.libs/libshort_send.so" "$info" --check
shows 'such as 1 to 2: .* WRONG DATA in 1$'

run 0 MPISTREAM_PRETEND_NODES=0,0,1 "${launch[@]}" "$info" --check "${device[@]}"
shows "^To this GPU: $near from device memory" '^  2 pairs, .*: [0-9.]+ us, [0-9.]+ GB/s .* verified$' \
    '^To another node: small by MPI' '^  Remedy: .*GPUDirect' '^Tried 6 of 6 pairs$'

run 0 "${launch[@]}" "$info" : -n 1 env MPISTREAM_STALL=7 "$info"
shows '^  but rank 3 has MPISTREAM_STALL 7$'

run 0 MPISTREAM_CACHE=3072k MPISTREAM_SPIN=yes "$info"
shows '^mpistream +[0-9]+\.[0-9]+' '^MPI +.*[0-9]\.[0-9]' '^Driver ' '^GPUs +none' \
    '^  MPISTREAM_CACHE +3MiB \(default: ' '^  MPISTREAM_SPIN +on \(default: auto\)$'
for name in $(grep -oE '"MPISTREAM_\w+"' "$(dirname "$0")/../../src/util/settings.def" | tr -d '"'); do
    [[ $name == MPISTREAM_@(CACHE|SPIN) ]] || shows "^  $name +[^ ]+$"
done

run 2 "$info" --memory disk
shows "'disk'.*cuda, host or guarded"
run 2 "$info" extra
run 2 "$info" --gpu first
run 1 "$info" --gpu 3
shows 'no GPU 3; this rank sees 0'
run 1 "${launch[@]}" "$info" --memory cuda
shows 'no GPU'
exit "$status"
