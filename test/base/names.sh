#!/bin/bash
# Every exported name starts with opal_, and Open MPI exports none of them: in a process that has
# both, each library would call the other's function.
. "$SOURCE/test/support/harness.sh"
[[ $CC != *--coverage* ]] || skip "libgcov exports names of its own"

exports() {
    nm --dynamic --defined-only "$@" | awk 'NF == 3 && $2 != "A" { sub(/@.*/, "", $3); print $3 }' |
        sort -u
}

# Open MPI dictates the one name that each plugin for it exports.
mapfile -t libraries < <(find "$PREFIX/lib" -type f -name '*.so*' ! -path '*/openmpi/*')
exports "${libraries[@]}" | grep -v '^__odr_asan' >ours
holds ours opal_context_create
! grep -v '^opal_[a-z]' ours || fail "those names lack the prefix, or are private"

pkg-config --exists ompi-c || skip "Open MPI is not installed"
mapfile -t libraries < <(find -L "$(pkg-config --variable=libdir ompi-c)" -type f -name '*.so' \
    -exec grep -lP '^\x7fELF' {} +)
exports "${libraries[@]}" >theirs
holds theirs opal_init MPI_Init
shared=$(comm -12 ours theirs)
[[ -z $shared ]] || fail "Open MPI exports these too: $shared"

for header in $(cd "$PREFIX/include" && find . -name '*.h'); do
    for folder in $(pkg-config --cflags-only-I ompi-c); do
        [[ ! -e ${folder#-I}/$header ]] || fail "Open MPI has a header $header too"
    done
done
