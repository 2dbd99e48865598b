#!/usr/bin/env bash
# Each launcher's variables are enough for the bypass, whatever an outer one has left. A rank that
# loses it warns once, and only if it stages device data.
# shellcheck disable=SC2016 # the quoted variables are for the ranks
set -uo pipefail

run=$TEST_BUILD/src/tools/mpistream-run program=$TEST_BUILD/test/bypass/unchanged
hide=LD_PRELOAD=$TEST_BUILD/test/bypass/.libs/libhide_launcher.so
read -ra launch <<<"${TEST_LAUNCH% -n *}"
export MPISTREAM_SUMMARY=1

bypassed='rank 0: MPI_Send +1 +(40000 +0|0 +40000) +0 +0 '
staged='rank 0: MPI_Send +1 +0 +0 +0 +[1-9][0-9]{4} '
warning='rank 0: device data goes through the host'

# check PATTERN WARNINGS ARGUMENT...: launches a job, and counts the warnings of rank 0.
check() {
    local output
    output=$("${launch[@]}" "${@:3}" 2>&1) && [[ $output =~ $1 ]] &&
        [[ $(grep -c "$warning" <<<"$output") == "$2" ]] && return
    printf 'FAILED: %s did not give /%s/ and %s warnings:\n%s\n' "${*:3}" "$1" "$2" "$output"
    exit 1
}

# under PATTERN WARNINGS VARIABLES [ARGUMENT]: the variables may use $rank.
under() {
    check "$1" "$2" -n 2 sh -c 'rank=${PMIX_RANK:-$PMI_RANK}; '"export $3"'; exec "$@"' - \
        "$run" "$program" "${@:4}"
}

under "$bypassed" 0 "$hide PALS_APID=$$"' PALS_RANKID=$rank SLURM_STEP_ID=0 SLURM_PROCID=0'
under "$bypassed" 0 "$hide SLURM_STEP_ID=$$"' SLURM_PROCID=$rank'

# What an outer srun leaves, of the protocol that this MPI does not speak.
if "${launch[@]}" -n 1 printenv PMIX_RANK >/dev/null 2>&1; then
    PMI_FD=99 PMI_RANK=0 PMI_SIZE=1 check "$bypassed" 0 -n 2 "$run" "$program"
else
    PALS_APID=1 PALS_RANKID=0 check "$bypassed" 0 -n 2 "$run" "$program"
fi

# Ranks that only outer launchers name may be of different jobs.
under "$staged" 1 "$hide PALS_APID=$$ PALS_RANKID=0 SLURM_STEP_ID=0 SLURM_PROCID=1"
under "$warning.*start it with the MPI's mpiexec" 1 "$hide"
under summary 0 "$hide" host
under "$staged" 0 "$hide MPISTREAM_BYPASS=0"

# doc/limits.md gives the reason for the variable.
check "$warning.*give it to every rank" 1 -n 1 "$run" "$program" : \
    -n 1 env MPIR_CVAR_POSIX_NUM_COLLS_THRESHOLD=2000000000 "$program" host
