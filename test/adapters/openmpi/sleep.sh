# shellcheck shell=bash
# A rank that waits in an MPI call sleeps. With OPAL_TEST_LONG set, each wait lasts 3 s and may use
# 1% of a core.
# shellcheck source=test/adapters/openmpi/support.sh
. "$SOURCE/test/adapters/openmpi/support.sh"

passes opal_mpirun -n 2 "$SUITE" single libopal/sleeps libopal/sleeps_in_finalize
cat out
passes opal_mpirun -n 2 "${OVER_TCP[@]}" "$SUITE" multiple libopal/sleeps libopal/sleeps_in_finalize
cat out
passes opal_mpirun -n 2 "$SUITE" multiple libopal/threads_sleep
cat out
passes opal_mpirun -n 2 --mca transport_base_spin 50us "$SUITE" single libopal/sleeps_between_messages
