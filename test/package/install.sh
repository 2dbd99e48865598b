#!/usr/bin/env bash
# test/package/install.sh [CONFIGURE_ARGUMENT...]: runs make distcheck, installs this tree from its
# tarball and with pip, deletes the sources, and builds and runs programs against each.
#
# Needs git, CMake, a C++ compiler and PyPI; without nvcc, the steps for CUDA are skipped. JOBS and
# CUDA_ARCH (default: 75) may be set. All is built in a temporary folder, which a failure leaves.
# shellcheck disable=SC2317 # the steps are called by name
set -uo pipefail
cd "$(dirname "$0")/../.." || exit
. maint/common.sh

top=$PWD
work=$(mktemp -d) || exit
arch=${CUDA_ARCH:-75}
configure_arguments=(--quiet --disable-dependency-tracking CFLAGS=-O0 "$@")
one_arch=CUDA_GENCODE=-arch=sm_$arch
passed=0 failed=0 skipped=0

finish() {
    if ((failed)); then echo "The builds and their logs are in $work"; else rm -rf "$work"; fi
    echo "$passed passed, $failed failed, $skipped skipped"
    exit $((failed > 0))
}

# start NAME COMMAND...: runs a step in the background, where any command that fails ends it.
declare -A running
start() {
    local name=$1
    shift
    (
        set -ex
        "$@"
    ) >"$work/$name.log" 2>&1 </dev/null &
    running[$name]=$!
}

# Waits for the steps that have been started, and stops at a failure, since later ones need them.
collect() {
    local name
    for name in "${!running[@]}"; do
        wait "${running[$name]}"
        case $? in
        0) echo "PASS  $name, by $SECONDS s" && passed=$((passed + 1)) ;;
        77) echo "SKIP  $name" && skipped=$((skipped + 1)) ;;
        *) echo "FAIL  $name" && failed=$((failed + 1)) && tail -n 40 "$work/$name.log" ;;
        esac
    done
    running=()
    ((failed == 0)) || finish
}

# The repository holds the working tree, so that changes can be tried before they are committed.
clone() {
    mkdir "$work/origin"
    git ls-files --cached --others --exclude-standard -z |
        tar -c --null --ignore-failed-read -T - | tar -x -C "$work/origin"
    cd "$work/origin"
    git init -q
    git add -A
    git -c user.name=test -c user.email=test@localhost commit -q -m test
    git clone -q "file://$work/origin" "$work/clone"
    cd "$work/clone"
    autoreconf -i
    ./configure "${configure_arguments[@]}"
    make_in . dist BUILT_SOURCES= # which spares the kernels
    cp mpistream-*.tar.gz Makefile "$work"
}

tarball_is_whole() {
    cd "$work/clone"
    tar -tf "$work"/mpistream-*.tar.gz | cut -d/ -f2- | sort >"$work/shipped"
    git ls-files | grep -Ev '(^|/)\.|^(README|maint/(lint|mypy\.ini|ruff\.toml|.*\.yaml))$' | sort |
        comm -23 - "$work/shipped" | diff /dev/null -
}

pip_in() {
    CONFIGURE_FLAGS="${configure_arguments[*]} --with-cuda-arch=$arch" "$work/$1/bin/python" -m "${@:2}"
}

# By way of an sdist and a wheel, which is built where the Autotools are hidden.
install_with_pip() {
    python3 -m venv "$work/from-pip"
    pip_in from-pip pip install -q setuptools wheel build numpy
    git clone -q "file://$work/origin" "$work/checkout"
    pip_in from-pip build --sdist --no-isolation --outdir "$work/sdist" "$work/checkout"
    test -z "$(git -C "$work/checkout" status --porcelain | tee /dev/stderr)"

    hide '^(aclocal|auto(conf|header|m4te|make|reconf)|libtool)' "$work/no-autotools"
    local wheel=(pip wheel --no-build-isolation --no-deps --no-cache-dir "$work"/sdist/*.tar.gz)
    if MPICC=/no/mpicc configure_arguments=--quiet pip_in from-pip "${wheel[@]}" &>"$work/refusal"; then
        exit 1
    fi
    grep '/no/mpicc.* was not found' "$work/refusal"
    pip_in from-pip "${wheel[@]}" -w "$work/wheel"
    pip_in from-pip pip install -q "$work"/wheel/*.whl
}

distcheck() {
    make_in "$work/clone" distcheck TEST_FLAGS="-b cpu 'package/[em]|examples/ring'" \
        check_PROGRAMS='test/lib/has_gpu doc/examples/ring' check_LTLIBRARIES= BUILT_SOURCES= \
        DISTCHECK_CONFIGURE_FLAGS="${configure_arguments[*]} --without-cuda"
}

# hide PATTERN FOLDER: puts programs that fail, and leave a note, in the place of those that match.
hide() {
    local tool

    mkdir "$2"
    printf '#!/bin/sh\necho >>%s/ran\nexit 127\n' "$2" >"$2/absent"
    chmod +x "$2/absent"
    for tool in $(compgen -c | grep -E "$1" | sort -u); do
        ln -s absent "$2/$tool"
    done
    PATH=$2:$PATH
}

install_from_tarball() {
    mkdir -p "$work/tarball/build"
    hide '^(python|aclocal|auto(conf|header|m4te|make|reconf)|libtool)' "$work/hidden"

    tar -x -f "$work"/mpistream-*.tar.gz -C "$work/tarball" --strip-components=1
    cd "$work/tarball/build"
    ../configure --prefix="$work/from-tarball" "${configure_arguments[@]}"
    rm -f "$work/hidden/ran"
    make_in . install "$one_arch"
    test ! -e "$work/hidden/ran"
}

# use PREFIX: the set-up of doc/start.md, in a folder that holds the installed examples.
use() {
    prefix=$work/$1
    export PATH=$prefix/bin:$PATH PKG_CONFIG_PATH=$prefix/lib/pkgconfig CMAKE_PREFIX_PATH=$prefix
    cd "$(mktemp -d "$work/use-XXXX")"
    cp "$prefix"/share/doc/mpistream/doc/examples/*.* "$top/test/package/plain.c" .
    read -ra cflags < <(pkg-config --cflags mpistream)
    read -ra libs < <(pkg-config --libs mpistream)
}

launch() {
    timeout 60 "${mpiexec[@]}" -n 2 "$@"
}

solves() {
    launch "$1" --size 32 --steps 50 | tee answer
    test "$(grep -cE '^(enqueue|kernel) .* matches the serial solve' answer)" = 2
}

with_pkg_config() {
    use "$1"
    launch mpistream-info | grep '1 to 0: .* verified'
    test -e "$prefix/share/man/man3/MPIX_Send_enqueue.3"

    "${mpicc[@]}" jacobi.c queue.c "${cflags[@]}" "${libs[@]}" -lm -o jacobi_c
    solves ./jacobi_c
    "${mpicxx[@]}" -x c++ jacobi.c queue.c "${cflags[@]}" "${libs[@]}" -o jacobi_cxx
    solves ./jacobi_cxx
}

# Nothing but PATH is set.
with_compilers() {
    use "$1"
    unset PKG_CONFIG_PATH CMAKE_PREFIX_PATH
    mpistream-cc -v
    make CC=mpistream-cc LDLIBS=-lm jacobi.o queue.o jacobi -f - <<<'jacobi: jacobi.o queue.o'
    solves ./jacobi
    mpistream-c++ -x c++ ring.c -o ring
    launch ./ring
    [[ $(configured "$work" FORTRAN_DEFS) != *MS_F08=1* ]] || mpistream-fort ring.f90 -o ring
    launch ./ring
}

with_python() {
    local python=$work/from-pip/bin/python program='from mpi4py import MPI; import numpy
x = numpy.ones(2, "f2")
mpistream.Comm.From_stream(MPI.COMM_WORLD, mpistream.Stream("cpu")).Allreduce(MPI.IN_PLACE, x)
assert x[1] == 2 and open(mpistream.get_include() + "/mpistream_device/protocol.h")'

    cd /
    launch "$python" -c "import mpistream; $program"
    launch "$work/from-pip/bin/mpistream-run" "$python" -c "from mpi4py import MPI; import mpistream; $program"
}

with_nvcc() {
    [[ -n $nvcc ]] || exit 77
    use "$1"
    "$nvcc" -ccbin mpistream-c++ -arch="sm_$arch" -DUSE_CUDA \
        -x cu jacobi.c queue.c kernels.cu -o jacobi
    solves ./jacobi
}

# build_with_cmake SOURCES OPTION...
build_with_cmake() {
    local cuda=()

    [[ -z $nvcc ]] ||
        cuda=(-DUSE_CUDA=ON "-DCMAKE_CUDA_COMPILER=$nvcc" "-DCMAKE_CUDA_ARCHITECTURES=$arch")
    cmake -B build -S "$@" "${cuda[@]}"
    cmake --build build
}

with_cmake() {
    use "$1"
    build_with_cmake "$top/test/package/cmake" "-DEXAMPLES=$PWD"
    build/plain
    for program in build/jacobi_*; do solves "$program"; done
}

# cmake_finds_compilers.sh points find_package(MPI) at them instead.
probes_succeed() {
    use from-tarball
    CC=mpistream-cc CXX=mpistream-c++ cmake -B build -S "$top/test/package/probes"
    cmake --build build
    build/plain_c
    build/plain_cxx
}

examples_build() {
    use from-tarball
    build_with_cmake .
    launch build/ring
    solves build/jacobi
}

with_fortran() {
    [[ $(configured "$work" FORTRAN_DEFS) == *MS_F08=1* ]] || exit 77
    use from-tarball
    read -ra mpifc < <(pkg-config --variable=mpifc mpistream-fortran)
    read -ra flags < <(pkg-config --cflags --libs mpistream-fortran)
    "${mpifc[@]}" ring.f90 "${flags[@]}" -o ring
    launch ./ring | grep 'the ranks add up to 1'
}

link_order_is_safe() {
    use from-tarball
    "${mpicc[@]}" -Wl,--as-needed "${cflags[@]}" "${libs[@]}" plain.c -ldl -o first
    ./first

    local mpi
    mpi=$(ldd first | awk -v name="$(configured "$work" MPI_SONAME)" '$1 == name { print $3 }')
    "${mpicc[@]}" plain.c "$mpi" "${cflags[@]}" "${libs[@]}" -ldl -o behind
    if ./behind 2>complaint; then exit 1; fi
    grep 'loads the MPI .* before libmpistream' complaint
    mpistream-run ./behind
}

# Only one architecture is built here, so this reads what configure has chosen.
kernels_cover_gpus() {
    [[ -n $nvcc ]] || exit 77
    configured "$work" CUDA_GENCODE |
        grep -E '=sm_75 .*=sm_80 .*=sm_90 .*code=compute_75 .*code=compute_[0-9]+$'
}

start clone clone
collect

read -ra mpicc < <(configured "$work" MPICC)
read -ra mpiexec < <(configured "$work" MPIEXEC)
mpicxx=("${mpicc[@]/mpicc/mpicxx}")
nvcc=
[[ -z $(configured "$work" CUDART_LIBS) ]] || nvcc=$(configured "$work" NVCC)

start tarball-is-whole tarball_is_whole
start kernels-cover-gpus kernels_cover_gpus
start distcheck distcheck
start install-with-pip install_with_pip
start install-from-tarball install_from_tarball
collect

rm -rf "$work/origin" "$work/clone" "$work/checkout" "$work/tarball"
start link-order link_order_is_safe
start examples examples_build
start probes probes_succeed
start fortran with_fortran
start python with_python
for source in from-pip from-tarball; do
    start "compilers-$source" with_compilers "$source"
    start "pkg-config-$source" with_pkg_config "$source"
    start "nvcc-$source" with_nvcc "$source"
    start "cmake-$source" with_cmake "$source"
done
collect
finish
