#!/usr/bin/env bash
# Every call has a man page that declares it, every setting is in mpistream(7), and a tool's page
# has exactly the options of its --help.
set -uo pipefail
top=$(dirname "$0")/../..
generated=$top/doc/man/generated
status=0

complain() {
    echo "FAILED: $*"
    status=1
}

options() {
    sed 's/\\-/-/g' | grep -oE -e '--[a-z][-a-z]*' | sort -u
}

while read -r call; do
    page=$generated/$call.3
    target=$(sed -n 's|^\.so man3/||p' "$page")
    [[ -z $target ]] || page=$generated/$target
    grep -qF "int \\fB$call\\fR(" "$page" || complain "no man page declares $call"
done < <(grep -ohP '^(MS_CALL )?int \KMPIX_\w+' "$top"/include/mpistream{,-calls,_device}.h)

while read -r name; do
    grep -qx ".B $name" "$generated/mpistream.7" || complain "mpistream(7) lacks $name"
done < <(grep -oP '"\KMPISTREAM_\w+(?=")' "$top/src/util/settings.def")

for tool in mpistream-{bench,info,run}; do
    program=$TEST_BUILD/src/tools/.libs/$tool
    [[ -x $program ]] || program=$TEST_BUILD/src/tools/$tool
    diff <("$program" --help | options) <(options <"$top/doc/man/$tool.1") ||
        complain "doc/man/$tool.1 lacks the options marked <, and --help those marked >"
done
exit "$status"
