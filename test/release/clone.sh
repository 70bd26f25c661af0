#!/bin/bash
# A clone builds in its own directory, stays clean, and passes `make distcheck`.
. "$SOURCE/test/release/support.sh"

git -C "$SOURCE" rev-parse --show-toplevel 2>/dev/null | grep -qxF "$(realpath "$SOURCE")" ||
    skip "the sources are not a git repository"
step git clone "file://$SOURCE" clone
(
    cd clone
    step ./autogen.sh
    step ./configure --prefix="$WORK/opal"
    step make --jobs install
    [[ -z $(git status --porcelain) ]] || fail "git does not ignore: $(git status --porcelain)"
    step env -u OPAL_TEST_LONG make distcheck
)
rm -rf clone
main_job opal
