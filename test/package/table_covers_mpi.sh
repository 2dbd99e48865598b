#!/usr/bin/env bash
# Every function of the MPI is either wrapped or listed in maint/unwrapped.txt, and the library
# exports no MPI_ name that the MPI lacks.
set -uo pipefail

library=$TEST_BUILD/.libs/libmpistream.so
list=$(dirname "$0")/../../maint/unwrapped.txt
status=0

fail() {
    echo "FAILED: $*"
    status=1
}

# Prints the MPI_ functions that the given shared libraries export.
functions() {
    nm -D --defined-only "$@" |
        awk '$2 ~ /^[TWi]$/ && $3 ~ /^MPI_/ { sub(/@.*/, "", $3); print $3 }' | sort -u
}

is_listed() {
    local entry
    for entry in "${entries[@]}"; do
        # shellcheck disable=SC2053 # an entry may be a glob
        [[ ${1%_c} == $entry ]] && return 0
    done
    return 1
}

mapfile -t entries < <(sed 's/#.*//' "$list" | grep -oE '[^[:space:]]+')
mapfile -t needed < <(ldd "$library" | sed -n 's|.* => \(/.*\) (0x.*|\1|p')

declare -A wrapped in_mpi
for name in $(functions "$library"); do wrapped[$name]=1; done
for name in $(functions "${needed[@]}"); do in_mpi[$name]=1; done
if [[ ! -v wrapped[MPI_Init] || ! -v in_mpi[MPI_Init] ]]; then
    fail "cannot read the symbols of $library and of its MPI"
    exit 1
fi

for name in "${!in_mpi[@]}"; do
    [[ -v wrapped[$name] ]] || is_listed "$name" ||
        fail "$name has no wrapper: add one, or give the reason in maint/unwrapped.txt"
done
for name in "${!wrapped[@]}"; do
    [[ -v in_mpi[$name] ]] || fail "$name has a wrapper, but the MPI lacks it"
    is_listed "$name" && fail "$name has a wrapper: take it out of maint/unwrapped.txt"
done

echo "the MPI has ${#in_mpi[@]} functions, and ${#wrapped[@]} are wrapped"
exit "$status"
