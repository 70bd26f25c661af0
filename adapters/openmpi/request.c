/* Non-blocking and persistent operations. Each is a request of Open MPI's around one of libopal's,
 * whose callback completes it: Open MPI's other layers poll a request's flag, or set a callback. */
#include "adapters/openmpi/pml.h"

typedef struct pml_request {
    ompi_request_t outer;
    /* References: one until the program frees the request, and one while it is active. */
    volatile int32_t holders;
    bool receiving;
    int stranded; /* the error for which we have cancelled it, or 0 */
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

/*
 * libopal fails a wildcard receive only when all peers have gone. But a collective, such as the
 * linear barrier, needs a message from each of them.
 */
void pml_fail_if_stranded(ompi_request_t *outer) {
    pml_request *request = (pml_request *)outer;
    if (outer->req_type != OMPI_REQUEST_PML || request->envelope.peer != OPAL_ANY_PEER ||
        !pml_is_internal(request->envelope))
        return;
    const ompi_communicator_t *comm = outer->req_mpi_object.comm;
    for (int rank = 0; rank < comm->c_remote_group->grp_proc_count && !request->stranded; rank++) {
        opal_status status =
            opal_probe(pml_worker, pml_envelope(comm, rank, -request->envelope.tag), 0, NULL, NULL);
        if (status && status != LIBOPAL_ERR_TIMEOUT) {
            request->stranded = pml_error(status);
            opal_request_cancel(&request->inner);
        }
    }
}

opal_request *pml_inner(ompi_request_t *outer) {
    return &((pml_request *)outer)->inner;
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

/* ---- Completing ---- */

/* Collectives poll their requests from opal_progress(), and other layers queue work for it from a
 * request's callback. */
static bool concerns_other_layers(const pml_request *request) {
    return pml_is_internal(request->envelope) || request->outer.req_complete_cb;
}

/* The outer request's callback may free it or start it again. */
static void complete(pml_request *request, int error) {
    bool progress_due = concerns_other_layers(request);
    request->outer.req_status.MPI_ERROR = error;
    ompi_request_complete(&request->outer, true);
    /*
     * Publish these after the request's flag, so that a waiter that reads them first cannot miss
     * the completion.
     */
    if (progress_due)
        pml_events.progress_due = true;
    if (OPAL_UNLIKELY(error))
        OPAL_THREAD_ADD_FETCH32(&pml_events.failures, 1);
    OPAL_THREAD_ADD_FETCH32(&pml_events.completions, 1);
    drop(request);
}

static void finish(pml_request *request, int error) {
    MPI_Status *status = &request->outer.req_status;
    if (OPAL_UNLIKELY(request->buffer.scattered))
        pml_buffer_unstage(&request->buffer, request->receiving ? &request->inner : NULL);
    pml_set_status(status, request->outer.req_mpi_object.comm, &request->inner.received);
    status->_cancelled = request->inner.status == OPAL_ERR_CANCELLED;
    if (OPAL_UNLIKELY(status->_cancelled && request->stranded)) {
        status->_cancelled = false;
        error = request->stranded;
    }
    complete(request, error);
}

static void on_done(opal_request *inner, void *request) {
    finish(request, inner->status == OPAL_OK ? MPI_SUCCESS : pml_error(inner->status));
}

/* ---- Starting ---- */

/* Takes a request from the pool, and fills it in as a receive. A send then changes two fields. */
PML_INLINE pml_request *describe(const void *base, size_t count, ompi_datatype_t *datatype,
                                 opal_envelope envelope) {
    pml_request *request = (pml_request *)opal_free_list_get(&pool);
    if (request) {
        request->receiving = true;
        request->stranded = MPI_SUCCESS;
        request->mode = MCA_PML_BASE_SEND_STANDARD;
        request->envelope = envelope;
        request->buffer = pml_buffer_of(base, count, datatype);
    }
    return request;
}

/* Initialises the outer request as inactive, with one reference for the program. */
PML_INLINE ompi_request_t *hand_over(pml_request *request, ompi_communicator_t *comm,
                                     bool persistent) {
    OMPI_REQUEST_INIT(&request->outer, persistent);
    request->outer.req_mpi_object.comm = comm;
    request->outer.req_status.MPI_ERROR = MPI_SUCCESS;
    request->holders = 1;
    OBJ_RETAIN(comm);
    if (OPAL_UNLIKELY(request->buffer.scattered))
        OMPI_DATATYPE_RETAIN(request->buffer.scattered);
    return &request->outer;
}

/* Starts the inner request. `claimed` is the message that a matched probe has found, or NULL. */
PML_INLINE int start_inner(pml_request *request, opal_message *claimed) {
    if (request->receiving)
        return pml_buffer_receive(&request->buffer, request->envelope, claimed, &request->inner);
    return pml_buffer_send(&request->buffer, request->envelope, request->mode, &request->inner);
}

PML_INLINE void activate(pml_request *request) {
    OPAL_THREAD_ADD_FETCH32(&request->holders, 1);
    request->outer.req_state = OMPI_REQUEST_ACTIVE;
    request->outer.req_complete = REQUEST_PENDING;
    request->outer.req_status.MPI_ERROR = MPI_SUCCESS;
}

PML_INLINE void follow_inner(pml_request *request, bool is_complete) {
    if (is_complete)
        finish(request, pml_result(&request->inner));
    else
        opal_request_on_done(&request->inner, on_done, request);
}

/* A failure shows in the request's status, since MPI_Startall() ignores what a start returns. */
static void restart(pml_request *request) {
    bool buffered = request->mode == MCA_PML_BASE_SEND_BUFFERED;
    int error =
        buffered ? pml_bsend(&request->buffer, request->envelope) : start_inner(request, NULL);
    activate(request);
    if (!buffered && !error) {
        follow_inner(request, pml_is_complete(&request->inner));
        return;
    }
    request->outer.req_status = ompi_status_empty;
    complete(request, error);
}

int pml_start(size_t count, ompi_request_t **requests) {
    for (size_t i = 0; i < count; i++)
        if (requests[i] && requests[i]->req_type == OMPI_REQUEST_PML)
            restart((pml_request *)requests[i]);
    return OMPI_SUCCESS;
}

/* Starts a non-persistent request. A send that completes at once returns ompi_request_empty. */
PML_INLINE int start_once(pml_request *request, opal_message *claimed, ompi_communicator_t *comm,
                          ompi_request_t **started) {
    int error = start_inner(request, claimed);
    bool is_complete = !error && pml_is_complete(&request->inner);
    if (error || (is_complete && !request->receiving && request->inner.status == OPAL_OK &&
                  !request->buffer.scattered && !pml_is_internal(request->envelope))) {
        opal_free_list_return(&pool, &request->outer.super);
        *started = &ompi_request_empty;
        return error;
    }
    *started = hand_over(request, comm, false);
    activate(request);
    follow_inner(request, is_complete);
    return MPI_SUCCESS;
}

/* ---- The operations ---- */

int pml_irecv_init(void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                   ompi_communicator_t *comm, ompi_request_t **created) {
    pml_request *request = describe(base, count, datatype, pml_envelope(comm, rank, tag));
    if (!request)
        return MPI_ERR_NO_MEM;
    *created = hand_over(request, comm, true);
    return MPI_SUCCESS;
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

int pml_irecv(void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
              ompi_communicator_t *comm, ompi_request_t **started) {
    pml_request *request = describe(base, count, datatype, pml_envelope(comm, rank, tag));
    return request ? start_once(request, NULL, comm, started) : MPI_ERR_NO_MEM;
}

int pml_isend(const void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **started) {
    if (OPAL_UNLIKELY(mode == MCA_PML_BASE_SEND_BUFFERED)) {
        *started = &ompi_request_empty;
        return pml_send(base, count, datatype, rank, tag, mode, comm);
    }
    pml_request *request = describe(base, count, datatype, pml_envelope(comm, rank, tag));
    if (!request)
        return MPI_ERR_NO_MEM;
    request->receiving = false;
    request->mode = mode;
    return start_once(request, NULL, comm, started);
}

int pml_imrecv(void *base, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
               ompi_request_t **started) {
    ompi_communicator_t *comm = (*message)->comm;
    pml_request *request = describe(base, count, datatype, (opal_envelope){0});
    int error = request ? start_once(request, (*message)->req_ptr, comm, started) : MPI_ERR_NO_MEM;
    if (!error) {
        OBJ_RELEASE(comm); /* the request holds it now */
        ompi_message_return(*message);
        *message = MPI_MESSAGE_NULL;
    }
    return error;
}
