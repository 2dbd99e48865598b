#!/usr/bin/env bash
# Ranks that share memory show nothing to other users or to the network, and leave nothing behind
# when they are killed.
set -uo pipefail

# Only the file server has a socket, and sharing_is_private shows that these ranks do not start it.
if nm -D --undefined-only "$TEST_BUILD/.libs/libmpistream.so" |
    grep -E ' (socketpair|shm_open|shmget|sem_open)(@|$)' ||
    nm -A --undefined-only "$TEST_BUILD"/src/{*,*/*}/.libs/*.o | grep -v fd_server.o |
    grep -E ' (socket|connect|bind|listen|accept4?)$'; then
    echo "FAILED: the library calls these"
    exit 1
fi

# shellcheck source=test/cluster/hosts.sh
. "$(dirname "$0")/hosts.sh"

across one:2 "$(program cluster/sharing_is_private)" kill
found 0 2 2
[[ $(grep -ao 'ready to be killed' "$TMPDIR/log" | wc -l) == 2 ]] ||
    fail "the ranks did not get to the end"
# MPICH 5 leaves files of its own.
left=$(on one sh -c 'ls -A /dev/shm; sed 1d /proc/sysvipc/shm' | grep -v '^mpich_shm_')
[[ ! $left ]] || fail "this is left in shared memory: $left"
