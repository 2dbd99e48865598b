#!/usr/bin/env bash
# On a background stream, kernels do collectives of any size, though with a smaller grid.
set -uo pipefail

read -ra launch <<<"$TEST_LAUNCH"
# shellcheck source=test/launcher/expect.sh
. "$(dirname "$0")/../launcher/expect.sh"

summary=$(MPISTREAM_SUMMARY=1 MPISTREAM_SPIN=on "${launch[@]}" \
    "$TEST_BUILD/test/channel/.libs/background_takes_kernels" 2>&1) || { echo "$summary" && exit 1; }
before_kernels='_enqueue( +[0-9]+){5} +'
expect 0 '' grep -E "Bcast${before_kernels}[1-9]" <<<"$summary"
expect 0 '' grep -E "Scan${before_kernels}[1-9]" <<<"$summary"
expect 0 '^2$' grep -cE "Allreduce${before_kernels}[1-9]" <<<"$summary"
