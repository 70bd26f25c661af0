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

quick=(blocking_calls every_short_length lengths_around_powers_of_two
    'truncation_*' '*needs_no_further_call' 'cancel_*' 'close_*' 'flush_*'
    pieces_are_cut_at_random pieces_that_are_bad_spare_the_link pieces_overflow_a_vector
    no_wake_up_is_lost 'descriptor_*' threads_exchange_at_once threads_with_a_worker_each
    '*_outlive*_sender' 'peer_end*' slow_peer_is_not_gone everyone_connects_at_once
    connections_cross only_the_whole_address_lets_in twin_does_not_take_over_a_link
    'forked_child_does_*' forked_child_leaves_the_parent_alone workers_leave_nothing_behind
    no_thread_and_no_signal_handler '*_that_is_short*' calls_outlast_a_shortage_of_descriptors
    am_of_every_length rma_moves_every_length)
cases=$(IFS='|' && echo "@(${quick[*]})")
[[ ! ${OPAL_TEST_LONG-} ]] || cases='*'

# The sizes stay those of a quick run, and so no scenario checks its speed.
OPAL_TEST_CASES=tcp/$cases env -u OPAL_TEST_LONG "$suite"
