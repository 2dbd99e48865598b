#!/usr/bin/env bash
# In any load order, a profiler sees just the calls that it sees without the library, and the
# program gets streams and device buffers. $1 is c, or a Fortran binding.
# shellcheck source=test/fortran/common.sh
. "$(dirname "$0")/common.sh"

if [[ $1 == c ]]; then
    cc -fPIC -c "$here/exchange.c" "$here/support.c"
    build=(cc exchange.o support.o)
else
    use_binding "$1"
    fc -c "$here/legacy.F90"
    build=(fc legacy.o "${support[@]}")
fi
cc -shared -fPIC -Wl,-z,relro,-z,now -o profiler.so "$here/profiler.c"
profiler=$PWD/profiler.so

counts() {
    grep '^seen.*[1-9]' output | sort
}

# watched WHAT COMMAND...
watched() {
    job "$@" briefly
    [[ $(counts) == "$bare" ]] || fail "$1: the profiler has '$(counts)', not '$bare'"
}

"${build[@]}" -o unaware
job bare env TEST_BARE=1 "LD_PRELOAD=$profiler" ./unaware briefly
bare=$(counts)
(($(wc -l <<<"$bare") == 2)) || fail "the profiler does not work alone: $(cat output)"

"${build[@]}" -o ahead -Wl,--no-as-needed "$profiler" "${link[@]}"
watched "linked ahead" ./ahead
watched "preloaded behind" env "LD_PRELOAD=$profiler" "$run" --stream cpu ./unaware

cc -shared -fPIC -DBOTH_NAMES -o both.so "$here/profiler_by_dlsym.c" -ldl
(
    job "bare, with both names" env TEST_BARE=1 "LD_PRELOAD=$PWD/both.so" ./unaware briefly
    bare=$(counts)
    watched "with both names" env "LD_PRELOAD=$PWD/both.so" "$run" --stream cpu ./unaware
) || exit
[[ $1 == c ]] || exit 0

"${build[@]}" -o behind "${link[@]}" -Wl,--no-as-needed "$profiler"
watched "linked behind" ./behind
watched "preloaded ahead" env "LD_PRELOAD=$profiler $library" ./unaware

cc -fno-pic -c "$here/profiler.c"
"${build[@]}" -no-pie -o within profiler.o "${link[@]}"
watched "within the program" ./within

cc -shared -fPIC -o by_dlsym.so "$here/profiler_by_dlsym.c" -ldl
job "bare, by dlsym" env TEST_BARE=1 "LD_PRELOAD=$PWD/by_dlsym.so" ./unaware briefly
bare=$(counts)
watched "by dlsym, ahead" env "LD_PRELOAD=$PWD/by_dlsym.so $library" ./unaware
watched "by dlsym, behind" env "LD_PRELOAD=$PWD/by_dlsym.so" "$run" --stream cpu ./unaware

"${build[@]}" -o by_dlsym "$here/profiler_by_dlsym.c" -ldl
watched "by dlsym, within the program" "$run" --stream cpu ./by_dlsym

# refused REASON COMMAND...
refused() {
    "${@:2}" >output 2>&1 && fail "it ran in spite of '$1'"
    grep -q "cannot redirect the MPI calls of .*$1" output || fail "not '$1': $(cat output)"
}

cc -shared -fPIC -o sealed.so "$here/sealed.c"
refused 'not permitted' env "LD_PRELOAD=$PWD/sealed.so" ./ahead

# The profiler's functions, and a PMPI_Init, make the program look as if it held the MPI.
"${build[@]}" -no-pie -o static profiler.o -Wl,--defsym=PMPI_Init=MPI_Init "${link[@]}"
refused 'linked statically' ./static
