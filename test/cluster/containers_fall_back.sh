#!/usr/bin/env bash
# Ranks with one host name share memory if they can see each other's processes, and otherwise go
# through the MPI.
set -uo pipefail
# shellcheck source=test/cluster/hosts.sh
. "$(dirname "$0")/hosts.sh"

# Each rank has mounts and a /dev/shm of its own. The one on host three has its own processes too.
# shellcheck disable=SC2016 # for the ranks' shell
across one:1,two:1,three:1 bash -c '
    [[ $HOSTNAME == three ]] && apart=(--pid --fork --mount-proc)
    exec unshare --uts "${apart[@]}" sh -c "hostname same && exec \"\$@\"" - "$@"' - \
    "$(program p2p/messages_keep_order)" || fail "messages_keep_order in containers"
found 0 2 3
found 1 2 3
found 2 1 3

# Ranks in user namespaces of their own cannot look into each other's /proc.
unshare --user --map-root-user true || exit 0
across one:3 unshare --user --map-root-user "$(program p2p/messages_keep_order)" ||
    fail "messages_keep_order in user namespaces"
found 0 3 3
found 2 3 3
