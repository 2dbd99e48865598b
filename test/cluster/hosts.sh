# Three hosts for mpiexec, named one, two and three: network namespaces on a bridge, each with its
# own host name and /dev/shm. Sourcing this restarts the script in namespaces of its own, which
# reach nothing outside and end with it, or skips the test if there may be none.
# shellcheck shell=bash

PATH=$PATH:/usr/sbin:/sbin
here=$(cd "$(dirname "${BASH_SOURCE[0]}")" && pwd)
hosts=(one two three)

skip() {
    echo "skipped: $*"
    exit 77
}

fail() {
    echo "FAILED: $*"
    sed 's/^/  /' "$TMPDIR/log"
    exit 1
}

if [[ ! ${TEST_IS_PRIVATE-} ]]; then
    private=(unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc)
    ((EUID == 0)) || private+=(--map-root-user)
    "${private[@]}" sh -c 'ip link add hub type bridge && ip link add left type veth peer name right &&
        mount -t sysfs none /sys' || skip "namespaces with bridges are not allowed here, or there is no ip"
    TEST_IS_PRIVATE=1 exec "${private[@]}" bash "$0" "$@"
fi

# on HOST COMMAND...
on() {
    nsenter --target "$(<"$TMPDIR/$1.pid")" --net --mount --uts --ipc "${@:2}"
}

make_host() {
    local name=$1 address=$2 ready

    read -r ready < <(unshare --net --mount --uts --ipc sh -c 'echo $$; exec sleep infinity')
    echo "$ready" >"$TMPDIR/$name.pid"
    echo "$address $name" >>"$TMPDIR/hosts"
    ip link add name "$name" master hub up type veth peer name eth0 netns "$ready"
    on "$name" sh -ec "hostname $name; ip link set lo up; ip link set eth0 up
        ip address add $address/24 dev eth0; mount -t tmpfs none /dev/shm; mount -t sysfs none /sys"
}

set -e
printf '127.0.0.1 localhost\n192.0.2.1 head\n' >"$TMPDIR/hosts"
mount --bind "$TMPDIR/hosts" /etc/hosts
mount -t sysfs none /sys
mount -t tmpfs none /dev/shm
hostname head
ip link set lo up
ip link add hub up type bridge
ip address add 192.0.2.1/24 dev hub
for i in "${!hosts[@]}"; do make_host "${hosts[i]}" "192.0.2.$((i + 2))"; done
set +e

# mpiexec must not take its hosts from a batch system, and each MPI has only TCP.
unset "${!SLURM_@}" "${!PBS_@}" "${!LSB_@}"
export HYDRA_LAUNCHER=rsh HYDRA_LAUNCHER_EXEC=$here/remote_shell.sh
export OMPI_MCA_plm_rsh_agent=$here/remote_shell.sh PRTE_MCA_plm_ssh_agent=$here/remote_shell.sh
export OMPI_MCA_plm_rsh_no_tree_spawn=1 PRTE_MCA_plm_ssh_no_tree_spawn=1
export OMPI_MCA_pml=ob1 OMPI_MCA_btl=tcp,self
export MPIR_CVAR_NOLOCAL=1 UCX_TLS=tcp,self FI_PROVIDER=tcp
export MPISTREAM_LOG=info

# across HOST:RANKS,... COMMAND...: the output goes to $TMPDIR/log.
across() {
    local launch ranks=$(($(tr , + <<<"$1" | tr -d a-z:)))

    read -ra launch <<<"$TEST_LAUNCH"
    "${launch[@]:0:${#launch[@]}-1}" "$ranks" -host "$1" \
        env "LD_PRELOAD=$TEST_BUILD/test/cluster/.libs/libhang_up.so" "${@:2}" >"$TMPDIR/log" 2>&1
}

# program NAME: a test's binary, past libtool's wrapper.
program() {
    echo "$TEST_BUILD/test/$(dirname "$1")/.libs/${1##*/}"
}

# found RANK NEIGHBOURS RANKS: the last run's rank took so many for being on its node.
found() {
    grep -q "rank $1: $2 of $3 ranks are on this node" "$TMPDIR/log" ||
        fail "rank $1 did not find $2 of $3 ranks on its node"
}
