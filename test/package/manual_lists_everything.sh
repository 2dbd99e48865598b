#!/usr/bin/env bash
# The manual lists exactly the MPIX calls that the library exports, and every setting with its
# default.
set -euo pipefail
top=$(dirname "$0")/../..

# MPIX_Async calls and MPIX_Request_is_complete are MPICH's, and only wrapped.
exported=$(nm -D --defined-only "$TEST_BUILD/.libs/libmpistream.so" | grep -oE '\bMPIX_\w+' |
    sed -e 's/_c$//' -e '/^MPIX_Async/d' -e '/^MPIX_Request_is_complete/d' | sort -u)
listed=$(grep '^|' "$top/doc/calls.md" | grep -oE '\bMPIX_[A-Z](\w*[a-z]\w*)' | sort -u)
diff <(echo "$exported") <(echo "$listed")

defined=$(tr -d '\n' <"$top/src/util/settings.def" | grep -oE '"MPISTREAM_\w+", *\w+, *"[^"]*"' |
    sed -E 's/"(\w+)".*"(.*)"/\1=\2/' | sort)
described=$(awk -F'|' '$2 ~ /MPISTREAM_/ { gsub(/[` ]/, ""); print $2 "=" $3 }' \
    "$top/doc/settings.md" | sort)
diff <(echo "$defined") <(echo "$described")
