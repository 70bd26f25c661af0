/*
 * Blocking sends and receives, and probes. They need no Open MPI request. They avoid libopal's
 * blocking calls too, during which the rest of Open MPI would make no progress.
 */
#include "adapters/openmpi/pml.h"

int pml_send(const void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
             mca_pml_base_send_mode_t mode, ompi_communicator_t *comm) {
    pml_buffer buffer = pml_buffer_of(base, count, datatype);
    opal_envelope to = pml_envelope(comm, rank, tag);
    if (OPAL_UNLIKELY(mode == MCA_PML_BASE_SEND_BUFFERED))
        return pml_bsend(&buffer, to);
    opal_request request;
    int error = pml_buffer_send(&buffer, to, mode, &request);
    if (error)
        return error;
    error = pml_is_complete(&request) ? pml_result(&request) : pml_await(&request);
    if (OPAL_UNLIKELY(buffer.scattered))
        pml_buffer_unstage(&buffer, NULL);
    return error;
}

int pml_recv(void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
             ompi_communicator_t *comm, MPI_Status *status) {
    pml_buffer buffer = pml_buffer_of(base, count, datatype);
    opal_request request;
    int error = pml_buffer_receive(&buffer, pml_envelope(comm, rank, tag), NULL, &request);
    if (error)
        return error;
    error = pml_await(&request);
    if (OPAL_UNLIKELY(buffer.scattered))
        pml_buffer_unstage(&buffer, &request);
    pml_set_status(status, comm, &request.received);
    return error;
}

int pml_mrecv(void *base, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
              MPI_Status *status) {
    ompi_request_t *request;
    int error = pml_imrecv(base, count, datatype, message, &request);
    if (!error && (error = ompi_request_wait(&request, status)))
        ompi_request_free(&request);
    return error;
}

/* Any probe: it waits if `found` is NULL, and claims the message unless `message` is NULL. */
static int probe(int rank, int tag, ompi_communicator_t *comm, int *found, ompi_message_t **message,
                 MPI_Status *status) {
    opal_envelope from = pml_envelope(comm, rank, tag);
    opal_received received;
    opal_message *claimed = NULL, **claim = message ? &claimed : NULL;
    opal_status result = found ? opal_probe(pml_worker, from, 0, &received, claim)
                               : pml_await_message(from, &received, claim);
    if (found)
        *found = result == OPAL_OK;
    if (message)
        *message = MPI_MESSAGE_NULL;
    if (result == LIBOPAL_ERR_TIMEOUT) {
        pml_progress_others();
        return MPI_SUCCESS;
    }
    if (result)
        return pml_error(result);

    pml_set_status(status, comm, &received);
    if (message) {
        ompi_message_t *handle = ompi_message_alloc();
        if (!handle)
            return MPI_ERR_NO_MEM;
        OBJ_RETAIN(comm);
        handle->comm = comm;
        handle->req_ptr = claimed;
        *message = handle;
    }
    return MPI_SUCCESS;
}

int pml_probe(int rank, int tag, ompi_communicator_t *comm, MPI_Status *status) {
    return probe(rank, tag, comm, NULL, NULL, status);
}

int pml_mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
               MPI_Status *status) {
    return probe(rank, tag, comm, NULL, message, status);
}

int pml_iprobe(int rank, int tag, ompi_communicator_t *comm, int *found, MPI_Status *status) {
    return probe(rank, tag, comm, found, NULL, status);
}

int pml_improbe(int rank, int tag, ompi_communicator_t *comm, int *found, ompi_message_t **message,
                MPI_Status *status) {
    return probe(rank, tag, comm, found, message, status);
}
