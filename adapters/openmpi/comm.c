/* Communicators: which peer each rank is. */
#include "adapters/openmpi/pml.h"

#include <stdlib.h>

static int peer_of(const ompi_communicator_t *comm, int rank) {
    return (int)ompi_group_get_proc_name(comm->c_remote_group, rank).vpid;
}

static int by_peer(const void *left, const void *right, void *peers) {
    return ((int *)peers)[*(const int *)left] - ((int *)peers)[*(const int *)right];
}

int pml_add_comm(ompi_communicator_t *comm) {
    int size = comm->c_remote_group->grp_proc_count, same = 0;
    comm->c_pml_comm = NULL;
    while (same < size && peer_of(comm, same) == same)
        same++;
    if (same == size)
        return OMPI_SUCCESS;

    struct mca_pml_comm_t *map = malloc(sizeof *map + 2 * (size_t)size * sizeof(int));
    if (!map)
        return OMPI_ERR_OUT_OF_RESOURCE;
    map->ranks = map->peers + size;
    for (int rank = 0; rank < size; rank++) {
        map->peers[rank] = peer_of(comm, rank);
        map->ranks[rank] = rank;
    }
    qsort_r(map->ranks, (size_t)size, sizeof(int), by_peer, map->peers);
    comm->c_pml_comm = map;
    return OMPI_SUCCESS;
}

int pml_rank_of(const ompi_communicator_t *comm, int peer) {
    const struct mca_pml_comm_t *map = comm->c_pml_comm;
    int low = 0, high = comm->c_remote_group->grp_proc_count - 1;
    while (low < high) {
        int middle = low + (high - low) / 2;
        if (map->peers[map->ranks[middle]] < peer)
            low = middle + 1;
        else
            high = middle;
    }
    return map->peers[map->ranks[low]] == peer ? map->ranks[low] : MPI_UNDEFINED;
}

static void free_request(opal_request *request, void *arg) {
    (void)arg;
    free(request);
}

/* Discards unreceived messages, since a later communicator reuses the channel. */
static void discard_messages(int channel) {
    opal_envelope any = {.peer = OPAL_ANY_PEER, .tag = OPAL_ANY_TAG, .channel = channel};
    for (opal_message *message; opal_probe(pml_worker, any, 0, NULL, &message) == OPAL_OK;) {
        opal_request *request = malloc(sizeof *request);
        if (!request) /* the message is claimed, so nothing else can match it */
            continue;
        opal_irecv_claimed(pml_worker, message, NULL, 0, request);
        opal_request_on_done(request, free_request, NULL);
    }
}

int pml_del_comm(ompi_communicator_t *comm) {
    if (ompi_mpi_state < OMPI_MPI_STATE_FINALIZE_STARTED) {
        int channel = pml_envelope(comm, MPI_ANY_SOURCE, MPI_ANY_TAG).channel;
        discard_messages(channel);
        discard_messages(channel + 1);
    }
    free(comm->c_pml_comm);
    comm->c_pml_comm = NULL;
    return OMPI_SUCCESS;
}
