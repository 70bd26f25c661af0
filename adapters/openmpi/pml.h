/* pml/libopal: Open MPI's point-to-point layer, on one libopal worker.
 *
 *     component.c  start-up and shutdown, and the table of operations
 *     settings.c   libopal's settings in an MPI job
 *     comm.c       communicators: from ranks and tags to envelopes, and back
 *     buffer.c     datatypes: a program's buffer as pieces or as contiguous bytes
 *     blocking.c   blocking sends and receives, and probes
 *     request.c    non-blocking and persistent operations
 *     bsend.c      buffered sends
 *     wait.c       waiting, in step with the rest of Open MPI
 *     error.c      MPI error codes that carry libopal's explanation
 *
 * A worker's id is the rank in MPI_COMM_WORLD. Open MPI gives its components no context, so the
 * state is global. */
#ifndef OPAL_ADAPTERS_OPENMPI_PML_H
#define OPAL_ADAPTERS_OPENMPI_PML_H

#include "adapters/openmpi/ompi.h"

#pragma GCC visibility push(hidden)

#define PML_INLINE static inline __attribute__((always_inline))

extern opal_worker *pml_worker;

/* ---- settings.c ---- */

opal_status pml_context_create(opal_context **context);

/* ---- comm.c ---- */

/*
 * The rank map of a communicator whose ranks differ from MPI_COMM_WORLD's. For other communicators,
 * c_pml_comm is NULL.
 */
struct mca_pml_comm_t {
    int *ranks;  /* of the remote group, in the order of their peer ids */
    int peers[]; /* by rank */
};

int pml_add_comm(ompi_communicator_t *comm);
int pml_del_comm(ompi_communicator_t *comm);

/* Collectives use tags below MPI_ANY_TAG, which that wildcard must not match. So they travel on a
 * communicator's odd channel, as their absolute values. opal_top reads envelopes by this rule. */
static inline opal_envelope pml_envelope(const ompi_communicator_t *comm, int rank, int tag) {
    _Static_assert(MPI_ANY_SOURCE == OPAL_ANY_PEER && MPI_PROC_NULL == OPAL_NULL_PEER &&
                       MPI_ANY_TAG == OPAL_ANY_TAG,
                   "the special values pass unchanged");
    bool internal = tag < MPI_ANY_TAG;
    return (opal_envelope){.peer =
                               comm->c_pml_comm && rank >= 0 ? comm->c_pml_comm->peers[rank] : rank,
                           .tag = internal ? -tag : tag,
                           .channel = (int)comm->c_contextid * 2 + internal};
}

static inline bool pml_is_internal(opal_envelope envelope) {
    return envelope.channel & 1;
}

int pml_rank_of(const ompi_communicator_t *comm, int peer);

/* Fills in all of a status but MPI_ERROR. Accepts MPI_STATUS_IGNORE. */
static inline void pml_set_status(MPI_Status *status, const ompi_communicator_t *comm,
                                  const opal_received *received) {
    if (status == MPI_STATUS_IGNORE)
        return;
    opal_envelope from = received->envelope;
    status->MPI_SOURCE =
        comm->c_pml_comm && from.peer >= 0 ? pml_rank_of(comm, from.peer) : from.peer;
    status->MPI_TAG = pml_is_internal(from) ? -from.tag : from.tag;
    status->_ucount = received->length;
    status->_cancelled = false;
}

/* ---- buffer.c ---- */

/* A program's buffer. If its data is contiguous, libopal works on it in place. Otherwise, from
 * pml_buffer_stage() until pml_buffer_unstage(), `bytes` is an array of its blocks or a copy. */
typedef struct pml_buffer {
    void *bytes;
    size_t length;
    size_t pieces;              /* in that array, or 0 */
    ompi_datatype_t *scattered; /* the datatype, or NULL if the data is contiguous */
    void *base;
    size_t count;
} pml_buffer;

static inline pml_buffer pml_buffer_of(const void *base, size_t count, ompi_datatype_t *datatype) {
    const opal_datatype_t *layout = &datatype->super;
    size_t length = count * layout->size;
    bool contiguous = length == 0 || (layout->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS &&
                                      (count == 1 || layout->flags & OPAL_DATATYPE_FLAG_NO_GAPS));
    /* `base` may be MPI_BOTTOM, which is NULL, so this is no pointer arithmetic. */
    return (pml_buffer){.bytes = (void *)((uintptr_t)base + (uintptr_t)layout->true_lb),
                        .length = length,
                        .scattered = contiguous ? NULL : datatype,
                        .base = (void *)base,
                        .count = count};
}

/* Copies the data to `length` contiguous bytes. */
void pml_buffer_pack(const pml_buffer *buffer, void *to);

/*
 * For non-contiguous data only. pml_buffer_stage() lists the blocks if they are large and
 * `takes_pieces` is true. Otherwise it allocates a contiguous copy, which it fills if `sending`. It
 * returns an MPI error code. pml_buffer_unstage() unpacks the copy, unless `receive` is NULL, and
 * frees the list or the copy.
 */
int pml_buffer_stage(pml_buffer *buffer, bool sending, bool takes_pieces);
void pml_buffer_unstage(pml_buffer *buffer, const opal_request *receive);

/* These stage scattered data, start the request, and return an MPI error code. libopal takes no
 * pieces for a synchronous send, or for a message that a probe has `claimed`. */
PML_INLINE int pml_buffer_send(pml_buffer *buffer, opal_envelope to, mca_pml_base_send_mode_t mode,
                               opal_request *request) {
    bool synchronous = mode == MCA_PML_BASE_SEND_SYNCHRONOUS;
    int error;
    if (OPAL_UNLIKELY(buffer->scattered) && (error = pml_buffer_stage(buffer, true, !synchronous)))
        return error;
    if (synchronous)
        opal_issend(pml_worker, to, buffer->bytes, buffer->length, request);
    else if (OPAL_UNLIKELY(buffer->scattered) && buffer->pieces)
        opal_isendv(pml_worker, to, buffer->bytes, buffer->pieces, request);
    else
        opal_isend(pml_worker, to, buffer->bytes, buffer->length, request);
    return MPI_SUCCESS;
}

PML_INLINE int pml_buffer_receive(pml_buffer *buffer, opal_envelope from, opal_message *claimed,
                                  opal_request *request) {
    int error;
    if (OPAL_UNLIKELY(buffer->scattered) && (error = pml_buffer_stage(buffer, false, !claimed)))
        return error;
    if (claimed)
        opal_irecv_claimed(pml_worker, claimed, buffer->bytes, buffer->length, request);
    else if (OPAL_UNLIKELY(buffer->scattered) && buffer->pieces)
        opal_irecvv(pml_worker, from, buffer->bytes, buffer->pieces, request);
    else
        opal_irecv(pml_worker, from, buffer->bytes, buffer->length, request);
    return MPI_SUCCESS;
}

/* ---- blocking.c and request.c: the operations of <ompi/mca/pml/pml.h> ---- */

int pml_send(const void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
             mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int pml_recv(void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
             ompi_communicator_t *comm, MPI_Status *status);
int pml_mrecv(void *base, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
              MPI_Status *status);
int pml_probe(int rank, int tag, ompi_communicator_t *comm, MPI_Status *status);
int pml_mprobe(int rank, int tag, ompi_communicator_t *comm, ompi_message_t **message,
               MPI_Status *status);
int pml_iprobe(int rank, int tag, ompi_communicator_t *comm, int *found, MPI_Status *status);
int pml_improbe(int rank, int tag, ompi_communicator_t *comm, int *found, ompi_message_t **message,
                MPI_Status *status);

int pml_isend(const void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
              mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **started);
int pml_isend_init(const void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
                   ompi_request_t **created);
int pml_irecv(void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
              ompi_communicator_t *comm, ompi_request_t **started);
int pml_irecv_init(void *base, size_t count, ompi_datatype_t *datatype, int rank, int tag,
                   ompi_communicator_t *comm, ompi_request_t **created);
int pml_imrecv(void *base, size_t count, ompi_datatype_t *datatype, ompi_message_t **message,
               ompi_request_t **started);
int pml_start(size_t count, ompi_request_t **requests);

/*
 * Takes a pending request of any kind. If it is a collective's receive from any source, and one of
 * the ranks has exited or died, this fails the request. The check connects the worker to every rank
 * of the communicator.
 */
void pml_fail_if_stranded(ompi_request_t *outer);

/* libopal's request inside one of ours. */
opal_request *pml_inner(ompi_request_t *outer);

/* The pool of requests. */
int pml_requests_open(void);
void pml_requests_close(void);

/* ---- bsend.c ---- */

/* A buffered send, which is complete when this returns. */
int pml_bsend(const pml_buffer *buffer, opal_envelope to);

/* ---- wait.c ---- */

/* Events that completing requests publish for waiting threads. The counts wrap. */
extern struct pml_events {
    volatile int32_t completions, failures;
    volatile bool progress_due; /* another layer of Open MPI has work to do */
} pml_events;

/* Replaces Open MPI's functions that test and wait for requests, and restores them. */
void pml_waits_install(void);
void pml_waits_remove(void);

/* The callback of opal_progress(). */
int pml_progress(void);

/* Calls opal_progress() for a caller that has just polled the worker and found nothing. */
void pml_progress_others(void);

/* Whether a libopal request with no callback is complete. It moves no messages. */
bool pml_is_complete_locked(opal_request *request);
static inline bool pml_is_complete(opal_request *request) {
    return OPAL_UNLIKELY(ompi_mpi_thread_multiple) ? pml_is_complete_locked(request)
                                                   : request->status != OPAL_PENDING;
}

/* Waits for such a request, and returns its MPI error code. */
int pml_await(opal_request *request);

/* Waits as opal_probe() with no timeout would. */
opal_status pml_await_message(opal_envelope from, opal_received *received, opal_message **claimed);

/* ---- error.c ---- */

#define PML_ONE_JOB_ONLY \
    "pml/libopal links only the ranks of MPI_COMM_WORLD; run this program with mpirun"

/* The MPI error code for a failure, whose cause is in opal_last_error(). */
int pml_error(opal_status status);

/* The MPI error code of a complete libopal request with no callback. */
static inline int pml_result(opal_request *request) {
    return OPAL_LIKELY(request->status == OPAL_OK) ? MPI_SUCCESS
                                                   : pml_error(opal_request_test(request));
}

/* Prints opal_last_error(), where no call can return it. */
void pml_report(void);

void pml_errors_open(void);
void pml_errors_close(void);

#pragma GCC visibility pop

#endif
