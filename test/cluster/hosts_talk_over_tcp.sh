#!/usr/bin/env bash
# Tests of point-to-point, collectives and RMA pass on two and on three hosts.
set -uo pipefail
# shellcheck source=test/cluster/hosts.sh
. "$(dirname "$0")/hosts.sh"

# Bytes that have come from the second host.
traffic() {
    cat /sys/class/net/two/statistics/rx_bytes
}

# passes HOST:RANKS,... TEST ARGUMENT...
passes() {
    local before
    before=$(traffic)
    across "$1" "$(program "$2")" "${@:3}" || fail "$2 on $1"
    (($(traffic) - before > 100000)) || fail "$2 on $1 sent next to nothing through the network"
    echo "$2 on $1: $SECONDS s"
}

passes one:1,two:1 p2p/enqueue_delivers_data
found 1 1 2
passes one:1,two:1 rma/windows_take_derived_types
passes one:1,two:1,three:1 p2p/messages_keep_order
found 2 1 3
passes one:1,two:2,three:1 coll/collectives_match_mpi 22 0
found 0 1 4
found 1 2 4
passes one:1,two:2,three:1 rma/accumulates_are_atomic 100
passes one:1,two:1 requests/freed_receives_end
passes one:1,two:1,three:1 requests/freed_receives_end 0
passes one:1,two:1,three:1 requests/freed_receives_end 1
