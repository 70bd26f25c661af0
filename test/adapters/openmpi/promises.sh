# shellcheck shell=bash
# What an MPI program gets from libopal beyond the standard's promises.
# shellcheck source=test/adapters/openmpi/support.sh
. "$SOURCE/test/adapters/openmpi/support.sh"

# The launcher's fence in MPI_Finalize may wait for ever for a dead rank, so it is left out.
recover=(--enable-recovery --mca async_mpi_finalize 1)

for transport in sm tcp; do
    over=(--mca transport "self,$transport")

    echo "over $transport, large data is not copied, long queues are no burden, and no send lingers"
    passes opal_mpirun -n 2 "${over[@]}" "${LOG_LINKS[@]}" \
        "$SUITE" single libopal/no_copy libopal/many_in_reverse \
        libopal/short_sends_leave_at_once libopal/detached_messages_have_left
    linked $transport 0 1

    echo "over $transport, a dead peer is an error"
    passes opal_mpirun -n 4 "${over[@]}" "${recover[@]}" "$SUITE" single libopal/dead_peer
    holds out "rank 0 survived" "rank 1 survived"
done

echo "a dead peer does not hang a barrier, or the creation of a communicator"
passes opal_mpirun -n 4 "${recover[@]}" "$SUITE" single libopal/dead_peer_in_barrier
holds out "rank "{0,1,2}" survived"
timeout 300 opal_mpirun -n 2 "${recover[@]}" "$SUITE" single libopal/dead_peer_in_dup >out 2>err || true
grep -q -e "MPI_Comm_dup returned" -e "cannot create a communicator: .*rank 1 has gone" out err ||
    fail "MPI_Comm_dup did not end: $(tail -n 5 err)"

echo "there is no way to another job"
passes opal_mpirun -n 2 "$SUITE" single libopal/spawn
holds err MPI_Comm_spawn libopal
passes opal_mpirun -n 2 "$SUITE" single libopal/connect_and_accept
holds err MPI_Comm_accept MPI_Comm_connect libopal
