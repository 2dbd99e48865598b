#!/bin/bash
# Runs the program of this name, or the one given, until it gets through. Where peers already depend
# on an operation, a failed allocation has to end the job with MPI_ERR_NO_MEM and a message; the
# next run spares it.
set -u
export UCX_MEM_EVENTS=no OMPI_MCA_memory=^patcher # or they take mmap from the test
program=$TEST_BUILD/test/faults/.libs/${1:-allocations_may_fail}
spared=$TMPDIR/spared
: >"$spared"

for ((ended = 0; ended < 40; ended++)); do
    $TEST_LAUNCH "$program" "$spared" >"$TMPDIR/log" 2>&1 &&
        cat "$TMPDIR/log" && echo "$ended more ended the job" && exit
    if (($(wc -l <"$spared") == ended)) || ! grep -q '^mpistream: rank 0: .*memory' "$TMPDIR/log"; then
        break
    fi
done
cat "$TMPDIR/log"
echo "FAILED in run $ended"
exit 1
