#!/usr/bin/env bash
# mpistream-run --bind-gpu puts each rank's GPU first in CUDA_VISIBLE_DEVICES, and keeps the others.
# The driver is a mock, the machine synthetic. 2 ranks.
set -uo pipefail

read -ra launch <<<"$TEST_LAUNCH"
# shellcheck source=test/launcher/expect.sh
. "$(dirname "$0")/expect.sh"

# A copy that preloads the mock in the library's place, since loading an MPI twenty times is slow.
mock=$TEST_BUILD/test/launcher/mock/.libs
mkdir -p "$TMPDIR/src/tools" "$TMPDIR/.libs"
cp "$TEST_BUILD/src/tools/mpistream-run" "$TMPDIR/src/tools"
ln -s "$mock/libcuda.so" "$TMPDIR/.libs/libmpistream.so"

unset CUDA_VISIBLE_DEVICES CUDA_DEVICE_ORDER "${!SLURM_@}"
export TEST_GPU_BUSES='b1 1a ca 3b'
bound=(env "LD_LIBRARY_PATH=$mock:$LD_LIBRARY_PATH"
    "HWLOC_FSROOT=$TMPDIR" "HWLOC_COMPONENTS=synthetic,stop" "HWLOC_SYNTHETIC=pack:2 core:1 pu:1"
    "$TMPDIR/src/tools/mpistream-run" --bind-gpu)
show=("${bound[@]}" printenv CUDA_VISIBLE_DEVICES)

# as RANK RANKS COMMAND...
as() {
    env "MPI_LOCALRANKID=$1" "MPI_LOCALNRANKS=$2" "${@:3}"
}

sorted() {
    "$@" | sort | xargs
}

# Ranks take the GPUs in the order of their addresses, whatever CUDA's is.
expect 0 '^1,3,0,2 3,0,2,1$' sorted "${launch[@]}" "${show[@]}"
expect 0 '^0,2,1,3$' as 2 4 "${show[@]}"
expect 0 '^3,0,2,1$' as 5 8 "${show[@]}"
expect 0 '^2,3,0,1$' as 2 4 CUDA_DEVICE_ORDER=PCI_BUS_ID "${show[@]}"

expect 0 '^3,2$' as 0 2 CUDA_VISIBLE_DEVICES=2,3 "${show[@]}"
expect 0 '^2,3$' as 1 2 CUDA_VISIBLE_DEVICES=2,3,9,1 "${show[@]}"
expect 0 '^GPU-ca,GPU-1a$' as 1 2 CUDA_VISIBLE_DEVICES=GPU-1a,GPU-ca "${show[@]}"
expect 0 '^2$' as 1 2 CUDA_VISIBLE_DEVICES=2 "${show[@]}"

slurm=(SLURM_LOCALID=2 SLURM_NODEID=3 'SLURM_STEP_TASKS_PER_NODE=1,2(x2),3,1')
expect 0 '^0,2,1,3$' env "${slurm[@]}" "${show[@]}"
expect 0 '^3,0,2,1$' as 1 2 "${slurm[@]}" "${show[@]}"
expect 0 '^3,0,2,1$' env PALS_LOCAL_RANKID=1 PALS_LOCAL_SIZE=2 "${show[@]}"
expect 0 '^2,1,3,0$' env OMPI_COMM_WORLD_LOCAL_RANK=3 OMPI_COMM_WORLD_LOCAL_SIZE=4 "${show[@]}"
expect 0 'only rank.*1,3,0,2$' "${show[@]}"

expect 125 'this node 2 ranks' env "${slurm[@]}" SLURM_NODEID=2 "${show[@]}"
expect 125 'SLURM_STEP_TASKS_PER_NODE' env "${slurm[@]}" SLURM_NODEID=5 "${show[@]}"
expect 125 "MPI_LOCALRANKID.*'one'" as one 2 "${show[@]}"
expect 125 'needs a GPU.*finds none' as 0 1 CUDA_VISIBLE_DEVICES= "${show[@]}"
expect 125 'needs a GPU.*has failed' as 0 1 env -u TEST_GPU_BUSES "${show[@]}"

# The synthetic sockets are this machine's cores 0 and 1. The first has the later addresses.
[[ $(two_cores) == '0 1' ]] || exit 77
for place in b1:1 ca:1 1a:2 3b:2; do
    mkdir -p "$TMPDIR/sys/bus/pci/devices/0000:${place%:*}:00.0"
    echo "0000000${place#*:}" >"$TMPDIR/sys/bus/pci/devices/0000:${place%:*}:00.0/local_cpus"
done
expect 0 '^0,2,1,3$' as 0 4 taskset -c 0 "${show[@]}"
expect 0 '^2,1,3,0$' as 1 4 taskset -c 0 "${show[@]}"
expect 0 '^3,0,2,1$' as 1 4 taskset -c 1 "${show[@]}"
expect 0 ':\s+1$' as 1 4 taskset -c 1 "${bound[@]}" grep Cpus_allowed_list /proc/self/status
expect 0 ':\s+0-1$' as 1 4 taskset -c 0,1 "${bound[@]}" grep Cpus_allowed_list /proc/self/status
