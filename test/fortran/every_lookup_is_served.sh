#!/usr/bin/env bash
# However and whenever a program finds a call, under either name, it gets device data, and that takes
# the bypass.
# shellcheck source=test/fortran/common.sh
. "$(dirname "$0")/common.sh"

cc -shared -fPIC -Wl,-Bsymbolic -o plugin.so "$here/plugin.c" -ldl
cc -shared -fPIC -Wl,-Bsymbolic -nostartfiles -o startless.so "$here/plugin.c" -ldl
cp plugin.so mca_mock.so
for time in early late; do
    for kind in lazy now deep; do cp plugin.so "${time}_$kind.so"; done
    cp startless.so "${time}_startless.so"
done
cc -shared -fPIC -o profiler.so "$here/profiler_by_dlsym.c" -ldl

# served WHAT COMMAND...
served() {
    job "$1" env MPISTREAM_SUMMARY=1 "${@:2}"
    # The columns are calls, bytes by shared memory, and mapped bytes. A late receiver gets the first.
    grep -Eq 'rank 0: MPI_Send +[0-9]+ +([0-9]+ +)?[1-9][0-9]{6} ' output ||
        fail "$1: no bypass: $(cat output)"
}

finder=("-I$TEST_BUILD" -fPIC "$here/finder.c" "$PWD/plugin.so" -ldl)
cc -o unaware "${finder[@]}"
served preloaded "$run" ./unaware
served "with a profiler" env "LD_PRELOAD=$PWD/profiler.so" "$run" ./unaware

cc -o linked -no-pie -Wl,-z,now "${link[@]}" "${finder[@]}"
served linked ./linked

cc -o for_gprof -pg "${finder[@]}"
served "built for gprof" "$run" ./for_gprof
[[ -s gmon.out ]] || fail "there is no profile for gprof"
