#!/usr/bin/env bash
# Runs the program of this name with the library preloaded, and without.
set -euo pipefail
program=$TEST_BUILD/test/cuda/.libs/driver_is_wrapped
[[ -x $program ]] || { echo "skipped: the build has no CUDA" && exit 77; }
export LD_LIBRARY_PATH=$TEST_BUILD/test/launcher/mock/.libs:$LD_LIBRARY_PATH

"$TEST_BUILD/src/tools/mpistream-run" "$program"
"$program"
