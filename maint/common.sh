# What the scripts in maint/ and .ci/run share. Source it from the top of the tree.
# shellcheck shell=bash

build_dir=${BUILD_DIR:-build}

# Open MPI refuses root, as in a container, and more ranks than cores, unless it is told.
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe

as_root() {
    if ((EUID == 0)); then "$@"; else sudo "$@"; fi
}

# install_packages PACKAGE...: install those that are missing, on Debian and its relatives.
install_packages() {
    local package missing=()

    if ! command -v apt-get >/dev/null; then
        echo "There is no apt-get here, so assuming that these are installed: $*" >&2
        return
    fi
    for package; do
        [[ $(dpkg-query -W -f '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] ||
            missing+=("$package")
    done
    ((${#missing[@]})) || return 0

    echo "Installing ${missing[*]}"
    as_root apt-get update -q
    as_root env DEBIAN_FRONTEND=noninteractive \
        apt-get install -q -y --no-install-recommends "${missing[@]}"
}

# Installs MPICH only if there is no MPI, and never the CUDA Toolkit, which must suit the driver.
install_build_tools() {
    local packages=(autoconf automake libtool make gcc g++ pkg-config python3 libhwloc-dev)

    command -v "${MPICC:-mpicc}" >/dev/null || packages+=(mpich libmpich-dev)
    install_packages "${packages[@]}"
}

# configure_in DIR [ARGUMENT...]: configure DIR, unless it already is with these arguments.
configure_in() {
    local dir=$1 top=$PWD wanted
    shift
    wanted="$top $(command -v "${MPICC:-mpicc}" || true) $*"

    [[ -x configure ]] || autoreconf -i || return
    [[ -e $dir/Makefile && $(cat "$dir/.arguments" 2>/dev/null) == "$wanted" ]] && return

    # Objects do not depend on the compiler or its flags, so those of another MPI would survive.
    [[ ! -e $dir/Makefile ]] || make -s -C "$dir" clean || true
    mkdir -p "$dir"
    (cd "$dir" && "$top/configure" --quiet "$@") && echo "$wanted" >"$dir/.arguments"
}

# make_in DIR [ARGUMENT...]
make_in() {
    make --no-print-directory -j"${JOBS:-$(nproc)}" -C "$@"
}

# configured DIR VARIABLE: print the value that configure chose.
configured() {
    sed -n "s/^$2 = //p" "$1/Makefile"
}

# build [CONFIGURE_ARGUMENT...]: from a fresh machine to a built $build_dir.
build() {
    local argument

    for argument; do
        [[ $argument != MPICC=* ]] || export MPICC=${argument#MPICC=}
    done
    install_build_tools
    configure_in "$build_dir" "$@"
    make_in "$build_dir"
}
