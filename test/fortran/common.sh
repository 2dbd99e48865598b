# What the scripts of this folder share. They work in $TMPDIR.
# shellcheck shell=bash disable=SC2034,SC2154 # config.sh sets, and the scripts use
set -uo pipefail

here=$(cd "$(dirname "$0")" && pwd)
library=$TEST_BUILD/.libs/libmpistream.so
run=$TEST_BUILD/src/tools/mpistream-run
# As in the pkg-config file.
link=("-L$TEST_BUILD/.libs" '-Wl,--push-state,--no-as-needed,-lmpistream,--pop-state')
# conda-forge's linker does not find the libraries that ours needs.
link+=('-Wl,--allow-shlib-undefined')
read -ra launch <<<"$TEST_LAUNCH"
cd "$TMPDIR" || exit

# Freed memory is overwritten, so that a later use shows.
export MALLOC_PERTURB_=165

fail() {
    echo "FAILED: $*"
    exit 1
}

skip() {
    echo "skipped: $*"
    exit 77
}

# shellcheck disable=SC1091
. "$TEST_BUILD/test/fortran/config.sh" || skip "the build has no test/fortran/config.sh"
command -v "${mpicc[0]}" >/dev/null || skip "there is no ${mpicc[0]}"

cc() {
    "${mpicc[@]}" -D_GNU_SOURCE "-I$here/../../include" "$@" || fail "cannot build: $*"
}

fc() {
    "${mpifc[@]}" "${defines[@]}" "-I$here" "-I$TEST_BUILD" "$@" >fc.log 2>&1 ||
        fail "cannot build: $*: $(cat fc.log)"
}

is_there() {
    [[ ${has[$1]} == 1 ]]
}

# Chooses the binding, and builds the objects that every Fortran program needs.
use_binding() {
    if ! is_there "$1" || ! command -v "${mpifc[0]}" >/dev/null; then
        skip "no Fortran compiler suits $1"
    fi
    defines=("-DBINDING_${1//./_}")
    if grep -q '^#define MS_HAVE_PERSISTENT_COLL' "$TEST_BUILD/config.h"; then
        defines+=(-DHAVE_PERSISTENT_COLL)
    fi
    cc -fPIC -c "$here/support.c" -o support_c.o
    fc -fPIC -c "$here/support.f90" -o support.o
    support=(support.o support_c.o)
}

# job WHAT COMMAND...: runs the ranks, which must pass. Their output is left in the file "output".
job() {
    local what=$1
    shift
    "${launch[@]}" "$@" >output 2>&1 || fail "$what: status $?: $(cat output)"
    (($(grep -ao 'rank [01] is done' output | wc -l) == 2)) || fail "$what: unfinished: $(cat output)"
}
