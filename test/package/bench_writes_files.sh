#!/usr/bin/env bash
# mpistream-bench draws each cell that its CSV has, from the smallest size up.
# shellcheck source=test/launcher/expect.sh
. "$(dirname "$0")/../launcher/expect.sh"
read -ra launch <<<"$TEST_LAUNCH"
bench=("${launch[@]}" "$TEST_BUILD/src/tools/mpistream-bench" --cpu --time 0.001 --repeats 1)
cd "$TMPDIR" || exit

expect 0 'allreduce  *4 KiB' "${bench[@]}" -o sendrecv,allreduce -m enqueue,staged -s 4K,8,64K \
    --csv table.csv --plot picture.svg
expect 0 '^12$' grep -c ',yes$' table.csv
expect 0 '^12$' grep -c "^<circle cx='[0-9.]*' cy='[0-9.]*'" picture.svg
expect 0 '^4$' grep -cE "points='60.0,[0-9.]+ [0-9.,]+ 430.0,[0-9.]+ '" picture.svg
expect 0 '^</svg>$' tail -n 1 picture.svg
expect 2 'is for the command steps' "$TEST_BUILD/src/tools/mpistream-bench" thrift --plot picture.svg
