# shellcheck shell=bash
# The README's first command, on a copy of the sources in which nothing has been built.
. "$SOURCE/test/support/harness.sh"

git -C "$SOURCE" ls-files -z >files 2>/dev/null || skip "the sources are not a git checkout"
mkdir clone
tar -C "$SOURCE" --null -T files -cf - | tar -C clone -xf -
echo '#!/bin/sh' >clone/tools/install-packages # a test must not change the machine

unset MAKEFLAGS
clone/tools/quickstart >out || fail "quickstart failed: $(tail out)"
holds out "singleton  selected" "outranked" "2 ranks over sm" "16 MiB"
OPAL_MCA_shmem=sysv clone/tools/quickstart >out || fail "a second run failed: $(tail out)"
holds out "sysv       selected" "2 ranks over sm"

eval "$(grep '^export ' out)"
[[ $(command -v opal_run) == "$WORK"/clone/* ]] || fail "the PATH that it prints lacks opal_run"
[[ $(pkg-config --variable=libdir opal) == "$WORK"/clone/* ]] || fail "pkg-config finds another"
