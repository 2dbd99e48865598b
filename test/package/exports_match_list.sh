#!/usr/bin/env bash
# The library has the soname of maint/abi.txt, and exports exactly those of its names that suit
# this MPI.
set -euo pipefail
export LC_ALL=C
list=$(dirname "$0")/../../maint/abi.txt
library=$TEST_BUILD/.libs/libmpistream.so

exports() {
    nm -D --defined-only "$@" | awk 'NF == 3 { print $3 }' | sort -u
}

soname=$(objdump -p "$library" | awk '$1 == "SONAME" { print $2 }')
grep -qx "soname $soname" "$list" || {
    echo "FAILED: maint/abi.txt is not the list of $soname"
    exit 1
}

mpi=$(sed -n 's/^#define MS_MPI_SONAME "\(.*\)"/\1/p' "$TEST_BUILD/config.h")
mpi=$(ldd "$library" | awk -v name="$mpi" '$1 == name { print $3 }')

wanted=$(exports "$mpi" | awk '
    NR == FNR { in_mpi[$1]; next }
    /^\[/ { section = $1; next }
    /^#/ || !section { next }
    {
        for (i = 1; i <= NF; i++) {
            forms = sub(/\(_c\)$/, "", $i) ? 2 : 1
            for (form = 1; form <= forms; form++) {
                name = $i (form == 2 ? "_c" : "")
                if (section == "[added]" || name in in_mpi || ("P" name) in in_mpi)
                    print name
            }
        }
    }' - "$list" | sort)

diff <(echo "$wanted") <(exports "$library") || {
    echo "FAILED: the library lacks the names marked <, and maint/abi.txt those marked >"
    exit 1
}
