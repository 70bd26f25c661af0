# shellcheck shell=bash
# What the shell tests share. `make check` sets PREFIX (an installation), SOURCE and BUILD.
# A test runs in an empty directory, which is also its home, and stops at its first failure.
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
    skip_part "$*"
    exit 77
}

# Says what part of the test cannot run here, and why. The summary counts these.
skip_part() {
    echo "skipped: test/${0##*test/}: $*"
}

have() {
    command -v "$1" >/dev/null
}

# built FRAMEWORK/COMPONENT
built() {
    [[ $(opal_info --parsable) == *"mca:${1/\//:}:"* ]]
}

# needs COMMAND|FRAMEWORK/COMPONENT...: skips the test unless all are there.
needs() {
    local name
    for name; do
        case $name in
        */*) built "$name" || skip "$name is not built" ;;
        *) have "$name" || skip "$name is not installed" ;;
        esac
    done
}

# compile OUTPUT ARGUMENT...: builds against the installation, as an outsider would.
compile() {
    local compiler flags
    read -ra compiler <<<"${CC/ --coverage/}" # only the library is measured
    read -ra flags <<<"$(pkg-config --cflags --libs opal)"
    "${compiler[@]}" -o "$@" "${flags[@]}"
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

# lines PREFIX LINE...: `out` has each whole line, after the prefix.
lines() {
    local line
    for line in "${@:2}"; do
        grep -qxF -- "$1$line" out ||
            fail "no line '$1$line' in: $(grep -F -- "$1" out | head -c 4000)"
    done
}

# The last command wrote nothing to `err`.
quiet() {
    [[ ! -s err ]] || fail "a warning: $(head -c 2000 err)"
}

# eventually COMMAND...: waits for the command to succeed.
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || fail "never so: $*"
        sleep 0.02
    done
}

# line_count_is FILE COUNT
line_count_is() {
    [[ -f $1 && $(wc -l <"$1") == "$2" ]]
}

# counts FILE COUNT TEXT: exactly so many lines hold the text.
counts() {
    [[ $(grep -cF -- "$3" "$1") == "$2" ]] ||
        fail "'$3' is not $2 times in $1: $(head -c 4000 "$1")"
}
