# shellcheck shell=bash
# What an MPI program gets from libopal beyond the standard's promises.
# shellcheck source=test/openmpi/support.sh
. "$SOURCE/test/openmpi/support.sh"

for transport in sm tcp; do
    over=(--mca transport "self,$transport")

    echo "over $transport, large data is not copied and long queues are no burden"
    passes opal_mpirun -n 2 "${over[@]}" "${LOG_LINKS[@]}" \
        "$SUITE" single libopal/no_copy libopal/many_in_reverse
    linked $transport 0 1

    echo "over $transport, a dead peer is an error"
    # The launcher's fence in MPI_Finalize may wait for ever for a dead rank, so it is left out.
    passes opal_mpirun -n 4 "${over[@]}" --enable-recovery --mca async_mpi_finalize 1 \
        "$SUITE" single libopal/dead_peer
    holds out "rank 0 survived" "rank 1 survived"
done

echo "there is no way to another job"
passes opal_mpirun -n 2 "$SUITE" single libopal/spawn
holds err MPI_Comm_spawn libopal
passes opal_mpirun -n 2 "$SUITE" single libopal/connect_and_accept
holds err MPI_Comm_accept MPI_Comm_connect libopal
