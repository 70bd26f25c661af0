# shellcheck shell=bash
# A job is clean under Valgrind from its join to its leave.
. "$SOURCE/test/support/harness.sh"

needs valgrind
[[ -z $SANITIZER ]] || skip "Valgrind cannot run a build with a sanitizer"
compile rank -g "$SOURCE/test/transport/valgrind_rank.c"

for way in sm:auto sm:split sm:pipeline tcp:auto; do
    expect 0 opal_run -n 2 --mca transport "self,${way%:*}" --mca transport_sm_bulk "${way#*:}" \
        valgrind --quiet --error-exitcode=9 --leak-check=full ./rank
    lacks err "==" "WARNING"
done
