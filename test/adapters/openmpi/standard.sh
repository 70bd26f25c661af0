# shellcheck shell=bash
# What the MPI standard promises holds on libopal, over sm and over tcp.
# shellcheck source=test/adapters/openmpi/support.sh
. "$SOURCE/test/adapters/openmpi/support.sh"

echo "over sm"
for ranks in 2 4; do
    passes opal_mpirun -n $ranks "${LOG_LINKS[@]}" "$SUITE" single "$STANDARD_CASES"
    linked sm 0 1
done

echo "over tcp, with one-sided calls as messages too"
passes opal_mpirun -n 4 "${LOG_LINKS[@]}" "${OVER_TCP[@]}" --mca osc pt2pt \
    "$SUITE" single "$STANDARD_CASES"
linked tcp 0 1

echo "one-sided calls as messages, over sm"
passes opal_mpirun -n 2 --mca osc pt2pt "$SUITE" single 'window/*'

echo "with threads"
passes opal_mpirun -n 2 "$SUITE" funneled '@(request|truncation)/*'
passes opal_mpirun -n 2 "$SUITE" multiple "$THREADED_CASES"
passes opal_mpirun -n 4 "$SUITE" multiple 'thread/*'
passes opal_mpirun -n 2 "${OVER_TCP[@]}" "$SUITE" multiple 'thread/*'

# This checks the suite itself, so it steers clear of the faults of Open MPI 4.1.4:
# - a persistent buffered send that is started again sends its old data;
# - with a single copy, a large message that is truncated overruns its buffer;
# - osc/rdma crashes in a 64-bit compare-and-swap over btl/vader;
# - with threads, MPI_Waitall hangs on a request that has already failed.
echo "on Open MPI's own transports"
passes "${STOCK[@]}" -n 2 --mca btl_vader_single_copy_mechanism none --mca osc pt2pt \
    "$SUITE" single '!(@(thread|libopal)/*|persistent/buffered)'
passes "${STOCK[@]}" -n 2 "$SUITE" multiple 'thread/*'
