#!/usr/bin/env bash
# check.sh MODEL [FAULT...]: Spin finds nothing wrong with the model, and does with each fault.
# TEST_MODEL has its parameters, such as RANKS=3,COLLECTIVES=2.
set -uo pipefail

model=$(cd "$(dirname "$0")" && pwd)/$1.pml
shift
command -v spin >/dev/null || { echo "skipped: there is no spin" && exit 77; }
IFS=, read -ra parameters <<<"${TEST_MODEL-}"
cd "$TMPDIR" || exit

# Prints the number of errors, after a search that was whole.
errors() {
    spin "${parameters[@]/#/-D}" "${@/#/-D}" -a "$model" >&2 && cc -w -DSAFETY pan.c -o pan &&
        ./pan >report && ! grep 'depth too small' report >&2 && sed -n 's/.*errors: //p' report
}

[[ $(errors) == 0 ]] || { cat report && echo "FAILED: the model is wrong" && exit 1; }
for fault; do
    [[ $(errors "$fault") == 1 ]] || { echo "FAILED: $fault goes unseen" && exit 1; }
done
