#!/bin/bash
# `make docs` runs with no warning, and documents every function that the headers declare.
. "$SOURCE/test/support/harness.sh"
. "$SOURCE/test/abi/common.sh"

needs doxygen
expect 0 make -C "$BUILD" docs
holds "$BUILD/html/index.html" Conventions 'href="worker_8h.html"'

# Doxygen's tag file lists only what is documented. It also shows a function that Doxygen never saw,
# such as one under an #ifdef, which causes no warning.
grep -A2 '<member kind="function"' "$BUILD/html/libopal.tag" | grep -oP '<name>\K\w+' |
    LC_ALL=C sort -u >documented
declared_functions "$SOURCE/opal/include" >declared
holds declared opal_context_create
missing=$(LC_ALL=C comm -23 declared documented)
[[ -z $missing ]] || fail "the function reference lacks: $missing"

# Doxygen 1.9.4 does not warn of an enumerator that has no comment. It lists the name in bold, where
# a documented one is a link.
missing=$(grep -ohP '<b>\KOPAL_\w+(?=</b>)' "$BUILD"/html/*_8h.html || true)
[[ -z $missing ]] || fail "these enumerators have no comment: $missing"
