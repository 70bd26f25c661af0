#!/bin/bash
# The conformance suite over encrypted links. Its workers use the interface lo, which in this test's
# network namespace has one address, and that not a loopback one. `make check-long` runs all of it.
if [[ ${1-} != inside ]]; then
    isolate=(unshare --net)
    ((EUID == 0)) || isolate+=(--user --map-current-user --keep-caps)
    ! "${isolate[@]}" true 2>/dev/null || exec "${isolate[@]}" bash "$0" inside
fi
. "$SOURCE/test/support/harness.sh"
PATH+=:/usr/sbin:/sbin

suite=$BUILD/test/transport/conformance/suite
[[ $HAVE_OPENSSL == yes ]] || skip "this build has no OpenSSL"
[[ -x $suite ]] || skip "the conformance suite is not built"
[[ ${1-} == inside ]] || skip "this user may not make a network namespace"
needs ip
ip link set lo up
ip address flush dev lo
ip address add 10.9.0.1/24 dev lo

export OPAL_TEST_CASES=${OPAL_TEST_CASES-tcp/*}
"$suite"
