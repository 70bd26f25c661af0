/* Non-blocking and persistent operations. Each is a request of Open MPI's around one of libopal's,
 * whose callback completes it: Open MPI's other layers poll a request's flag, or set a callback. */
#include "adapters/openmpi/pml.h"

typedef struct pml_request {
    ompi_request_t outer;
    /* The program until it frees the request, and each start until it is complete. */
    volatile int32_t holders;
    bool receiving;
    mca_pml_base_send_mode_t mode;
    opal_envelope envelope;
    pml_buffer buffer;
    opal_request inner;
} pml_request;

static opal_free_list_t pool;

static void drop(pml_request *request) {
    if (OPAL_THREAD_ADD_FETCH32(&request->holders, -1) > 0)
        return;
    if (request->buffer.scattered)
        OMPI_DATATYPE_RELEASE(request->buffer.scattered);
    OBJ_RELEASE(request->outer.req_mpi_object.comm);
    OMPI_REQUEST_FINI(&request->outer);
    opal_free_list_return(&pool, &request->outer.super);
}

static int free_request(ompi_request_t **request) {
    drop((pml_request *)*request);
    *request = MPI_REQUEST_NULL;
    return OMPI_SUCCESS;
}

/* Only receives are cancelled, as in ob1. A send's cancel needs the peer's answer, and MPI promises
 * that the wait after a cancel depends on no other rank. */
static int cancel_request(ompi_request_t *outer, int complete) {
    (void)complete;
    pml_request *request = (pml_request *)outer;
    if (request->receiving && !REQUEST_COMPLETE(outer))
        opal_request_cancel(&request->inner);
    return OMPI_SUCCESS;
}

static void construct(pml_request *request) {
    request->outer.req_type = OMPI_REQUEST_PML;
    request->outer.req_start = pml_start;
    request->outer.req_free = free_request;
    request->outer.req_cancel = cancel_request;
}

static OBJ_CLASS_INSTANCE(pml_request, ompi_request_t, construct, NULL);

int pml_requests_open(void) {
    enum { UNLIMITED = -1, GROWTH = 64 };
    OBJ_CONSTRUCT(&pool, opal_free_list_t);
    return opal_free_list_init(&pool, sizeof(pml_request), (size_t)opal_cache_line_size,
                               OBJ_CLASS(pml_request), 0, 0, 0, UNLIMITED, GROWTH, NULL, 0, NULL,
                               NULL, NULL);
}

void pml_requests_close(void) {
    OBJ_DESTRUCT(&pool);
}

/* ---- Starting and completing ---- */

/* The outer request's callback may free it or start it again. */
static void complete(pml_request *request, int error) {
    request->outer.req_status.MPI_ERROR = error;
    ompi_request_complete(&request->outer, true);
    /* These follow the flag, so that a waiter who reads them first misses nothing. */
    if (OPAL_UNLIKELY(error))
        OPAL_THREAD_ADD_FETCH32(&pml_failures, 1);
    OPAL_THREAD_ADD_FETCH32(&pml_completions, 1);
    drop(request);
}

static void finish(pml_request *request, int error) {
    MPI_Status *status = &request->outer.req_status;
    if (OPAL_UNLIKELY(request->buffer.scattered))
        pml_buffer_unstage(&request->buffer, request->receiving ? &request->inner : NULL);
    pml_set_status(status, request->outer.req_mpi_object.comm, &request->inner.received);
    status->_cancelled = request->inner.status == OPAL_ERR_CANCELLED;
    complete(request, error);
}

static void on_done(opal_request *inner, void *request) {
    finish(request, inner->status == OPAL_OK ? MPI_SUCCESS : pml_error(inner->status));
}

/* `claimed`: the message that a matched probe has found for this receive, or NULL. A failure shows
 * in the request's status, since MPI_Startall() ignores what a start returns. */
static void start(pml_request *request, opal_message *claimed) {
    pml_buffer *buffer = &request->buffer;
    opal_request *inner = &request->inner;
    OPAL_THREAD_ADD_FETCH32(&request->holders, 1);
    request->outer.req_state = OMPI_REQUEST_ACTIVE;
    request->outer.req_complete = REQUEST_PENDING;
    request->outer.req_status = ompi_status_empty;

    int error;
    if (OPAL_UNLIKELY(request->mode == MCA_PML_BASE_SEND_BUFFERED)) {
        complete(request, pml_bsend(buffer, request->envelope));
        return;
    }
    if (OPAL_UNLIKELY(buffer->scattered) &&
        (error = pml_buffer_stage(buffer, !request->receiving))) {
        complete(request, error);
        return;
    }
    if (claimed)
        opal_irecv_claimed(pml_worker, claimed, buffer->bytes, buffer->length, inner);
    else if (request->receiving)
        opal_irecv(pml_worker, request->envelope, buffer->bytes, buffer->length, inner);
    else if (request->mode == MCA_PML_BASE_SEND_SYNCHRONOUS)
        opal_issend(pml_worker, request->envelope, buffer->bytes, buffer->length, inner);
    else
        opal_isend(pml_worker, request->envelope, buffer->bytes, buffer->length, inner);

    if (pml_is_complete(inner))
        finish(request, pml_result(inner));
    else
        opal_request_on_done(inner, on_done, request);
}

int pml_start(size_t count, ompi_request_t **requests) {
    for (size_t i = 0; i < count; i++)
        if (requests[i] && requests[i]->req_type == OMPI_REQUEST_PML)
            start((pml_request *)requests[i], NULL);
    return OMPI_SUCCESS;
}

/* ---- Creating ---- */

/* An inactive persistent receive, of which the other kinds are made. */
int pml_irecv_init(void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                   ompi_communicator_t *comm, ompi_request_t **created) {
    pml_request *request = (pml_request *)opal_free_list_get(&pool);
    if (!request)
        return MPI_ERR_NO_MEM;
    OMPI_REQUEST_INIT(&request->outer, true);
    request->outer.req_mpi_object.comm = comm;
    request->outer.req_status = ompi_status_empty;
    request->holders = 1;
    request->receiving = true;
    request->mode = MCA_PML_BASE_SEND_STANDARD;
    request->envelope = pml_envelope(comm, rank, tag);
    request->buffer = pml_buffer_of(base, count, datatype);
    OBJ_RETAIN(comm);
    if (request->buffer.scattered)
        OMPI_DATATYPE_RETAIN(datatype);
    *created = &request->outer;
    return OMPI_SUCCESS;
}

int pml_isend_init(const void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                   ompi_request_t **created) {
    int error = pml_irecv_init((void *)base, count, datatype, rank, tag, comm, created);
    if (!error) {
        ((pml_request *)*created)->receiving = false;
        ((pml_request *)*created)->mode = mode;
    }
    return error;
}

static int start_once(ompi_request_t *request, opal_message *claimed) {
    request->req_persistent = false;
    start((pml_request *)request, claimed);
    return OMPI_SUCCESS;
}

int pml_irecv(void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
              ompi_communicator_t *comm, ompi_request_t **request) {
    int error = pml_irecv_init(base, count, datatype, rank, tag, comm, request);
    return error ? error : start_once(*request, NULL);
}

int pml_isend(const void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **request) {
    int error = pml_isend_init(base, count, datatype, rank, tag, mode, comm, request);
    return error ? error : start_once(*request, NULL);
}

int pml_imrecv(void *base, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
               ompi_request_t **request) {
    ompi_communicator_t *comm = (*message)->comm;
    opal_message *claimed = (*message)->req_ptr;
    int error = pml_irecv_init(base, count, datatype, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, request);
    if (error)
        return error;
    OBJ_RELEASE(comm); /* the request holds it now */
    ompi_message_return(*message);
    *message = MPI_MESSAGE_NULL;
    return start_once(*request, claimed);
}
