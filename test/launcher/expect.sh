# shellcheck shell=bash

# expect STATUS PATTERN COMMAND...
expect() {
    local want=$1 pattern=$2 output status
    shift 2
    output=$("$@" 2>&1)
    status=$?
    # shellcheck disable=SC2053 # the status may be a pattern
    [[ $status == $want && $output =~ $pattern ]] && return
    echo "FAILED: '$*' gave status $status and '$output', not $want and /$pattern/"
    exit 1
}

# Prints the first two cores that the caller may use, or all if there are fewer.
two_cores() {
    local range ranges
    IFS=, read -ra ranges < <(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status)
    for range in "${ranges[@]}"; do seq "${range%-*}" "${range#*-}"; done | sed -n 1,2p | xargs
}
