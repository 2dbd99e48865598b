#!/usr/bin/env bash
# remote_shell.sh [OPTION]... HOST WORD...: what mpiexec gets for ssh, on the hosts of hosts.sh.
while [[ $1 == -* ]]; do shift; done
exec nsenter --target "$(<"$TMPDIR/$1.pid")" --net --mount --uts --ipc --wd="$PWD" sh -c "${*:2}"
