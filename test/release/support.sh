# shellcheck shell=bash
# What the release tests share. Each builds the tarball, which `make check-release` has made.
. "$SOURCE/test/support/harness.sh"

# Only the installation under test may be found.
PATH=${PATH#"$PREFIX/bin:"}
unset PKG_CONFIG_PATH
export CFLAGS=-O0

# unpack DIRECTORY
unpack() {
    mkdir -p "$1"
    tar -xf "$TARBALL" -C "$1" --strip-components=1
}

# Runs a step of a build, and shows its output only if it fails.
step() {
    "$@" >"$WORK/step.log" 2>&1 || fail "$*: $(tail -n 60 "$WORK/step.log")"
}

# install_from SOURCE ARGUMENT...: configures in the new directory build/, and installs from there.
install_from() {
    local tree
    tree=$(realpath "$1")
    rm -rf build
    mkdir build
    (cd build && step "$tree/configure" "${@:2}" && step make --jobs="$(nproc)" install)
}

# main_job PREFIX: components are chosen, and two ranks run the benchmark over sm.
main_job() {
    expect 0 "$1/bin/opal_info" --explain shmem --explain transport --parsable
    holds out mca:shmem:mmap:verdict:selected mca:transport:sm:verdict:selected
    expect 0 "$1/bin/opal_run" -n 2 "$1/bin/opal_bench" --scale 100
    grep -qw sm out || fail "the benchmark did not use sm: $(cat out)"
}

# compile_exchange COMPILER_FLAG...: makes ./exchange, in which two ranks swap a message.
compile_exchange() {
    # shellcheck disable=SC2086 # CC may hold flags
    step $CC -o exchange "$SOURCE/test/release/exchange.c" "$@"
}
