#!/usr/bin/env bash
# Each block of code in the manual is a run of lines of one example, indentation and blank lines
# aside, so it is built and run with that example.
set -euo pipefail
cd "$(dirname "$0")/../.."

mapfile -t examples < <(find doc/examples python -type f \
    -regextype posix-extended -regex '.*\.(c|cu|cpp|h|[fF]90|py|txt)')

awk '
    function bare(line) {
        gsub(/^[ \t]+|[ \t]+$/, "", line)
        return line == "" ? "" : line "\n"
    }
    function is_quoted(block,    name) {
        for (name in text)
            if (index("\n" text[name], "\n" block))
                return 1
        return 0
    }
    FILENAME !~ /\.md$/ { text[FILENAME] = text[FILENAME] bare($0); next }
    /^ *```(c|c\+\+|cpp|cuda|fortran|python|cmake)$/ { start = FNR; block = ""; next }
    start && /^ *```$/ {
        blocks++
        if (!is_quoted(block)) {
            printf "FAILED: the code at %s:%d is in no file of doc/examples or python\n",
                FILENAME, start
            failed = 1
        }
        start = 0
    }
    start { block = block bare($0) }
    END { exit failed || !blocks }
' "${examples[@]}" README.md doc/*.md
