# shellcheck shell=bash
# What the shell tests share. `make check` sets PREFIX (an installation), SOURCE and BUILD.
# A test runs in an empty folder, which is also its home, and stops at its first failure.
set -euo pipefail

WORK=$(mktemp -d "${TMPDIR:-/tmp}/libopal-test.XXXXXX")
trap 'rm -rf "$WORK"' EXIT
cd "$WORK"
unset "${!OPAL_MCA_@}" MAKEFLAGS MAKELEVEL MFLAGS
export HOME=$WORK PATH=$PREFIX/bin:$PATH PKG_CONFIG_PATH=$PREFIX/lib/pkgconfig

fail() {
    echo "failed: $*" >&2
    exit 1
}

# Ends the whole test as skipped, and says why.
skip() {
    echo "skipped: ${0##*/}: $*"
    exit 77
}

# expect STATUS COMMAND...: runs the command, with its output in the files `out` and `err`.
expect() {
    local wanted=$1 status=0
    shift
    timeout 300 "$@" >out 2>err || status=$?
    [[ $status == "$wanted" ]] || fail "$* exited $status, not $wanted: $(head -c 4000 out err)"
}

# holds FILE TEXT...: the file contains each text. lacks: it contains none.
holds() {
    local text
    for text in "${@:2}"; do
        grep -qF -- "$text" "$1" || fail "$1 lacks '$text': $(head -c 4000 "$1")"
    done
}

lacks() {
    local text
    for text in "${@:2}"; do
        ! grep -qF -- "$text" "$1" || fail "$1 holds '$text': $(head -c 4000 "$1")"
    done
}
