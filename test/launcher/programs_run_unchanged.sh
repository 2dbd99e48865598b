#!/usr/bin/env bash
# The thread level is raised only for a program that could need it, and calls that a program finds in
# a handle of the MPI reach the library.
set -uo pipefail

read -ra run <<<"$TEST_LAUNCH $TEST_BUILD/src/tools/mpistream-run"
read -ra launch <<<"${TEST_LAUNCH% -n *}"
dir=$TEST_BUILD/test/launcher
# shellcheck source=test/launcher/expect.sh
. "$(dirname "$0")/expect.sh"

expect 0 left "${run[@]}" "$dir/unthreaded"
expect 0 left "${run[@]}" --stream legacy "$dir/unthreaded"
expect 0 raised "${run[@]}" --direct "$dir/unthreaded"
expect 0 raised env MPISTREAM_THREAD_MULTIPLE=on "${run[@]}" "$dir/unthreaded"

# level_with LEVEL CALL CALL: what a program gets that imports those two.
level_with() {
    "${mpicc[@]}" "-DFIRST=$2" "-DSECOND=$3" -o "$TMPDIR/importer" "$(dirname "$0")/unthreaded.c" &&
        expect 0 "$1" "${run[@]}" "$TMPDIR/importer" || exit
}

mpicc=()
# shellcheck disable=SC1091
. "$TEST_BUILD/test/fortran/config.sh"
level_with left MPI_Iallreduce MPI_Win_create
level_with left MPI_Allreduce MPI_Info_set
level_with raised MPI_Iallreduce MPI_Info_set
level_with raised PMPI_Ireduce_scatter PMPI_Info_set
level_with raised MPI_Iexscan MPI_Info_set
# Some windows of Open MPI 4 refuse threads.
with_windows=raised
[[ $("${launch[0]}" --version) =~ (OpenRTE|Open\ MPI)\)\ 4 ]] && with_windows=left
level_with "$with_windows" MPI_Win_create MPI_Info_set

expect 0 'summed, raised' "${run[@]}" "$dir/by_handle"
expect 0 'summed, left' env MPISTREAM_THREAD_MULTIPLE=off "${run[@]}" "$dir/by_handle"
expect '[1-9]*' 'set MPISTREAM_THREAD_MULTIPLE=on' env MPISTREAM_THREAD_MULTIPLE=off \
    "${run[@]}" --direct "$dir/unthreaded"

# Where Open MPI would drop UCX for it, only a program that is known to need the level gets it.
ucx=("${launch[@]}" -n 2 env "LD_PRELOAD=$dir/.libs/libserial_ucx.so" "OMPI_MCA_pml=ob1,ucx")
expect 0 'summed, left' "${ucx[@]}" "${run[-1]}" "$dir/by_handle"
expect 0 raised "${ucx[@]}" "${run[-1]}" --direct "$dir/unthreaded"
expect 0 'summed, raised' "${ucx[@]}" OMPI_MCA_pml=ob1 "${run[-1]}" "$dir/by_handle"

# AddressSanitizer would refuse to start behind the preloaded library.
expect 0 'verify_asan_link_order=0:detect_leaks=0' env ASAN_OPTIONS=detect_leaks=0 \
    "${run[@]}" printenv ASAN_OPTIONS

expect '[1-9]*' 'only some ranks have MPISTREAM_WORLD_DIRECT=1' "${launch[@]}" \
    -n 1 "${run[-1]}" --direct "$dir/unthreaded" : -n 1 "${run[-1]}" "$dir/unthreaded"
