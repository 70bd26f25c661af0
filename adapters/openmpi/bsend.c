/* Buffered sends. */
#include "adapters/openmpi/pml.h"

#include <stdlib.h>

/* Open MPI's ob1 sends a message of up to this size without the attached buffer, and programs have
 * come to depend on it. Here such a message uses libopal's buffer, if it cannot leave at once. */
enum { SMALL = 4096 };

static void release(opal_request *request, void *copy) {
    mca_pml_base_bsend_request_free(copy);
    free(request);
}

static int send_from_attached(const pml_buffer *buffer, opal_envelope to) {
    opal_request *request = malloc(sizeof *request);
    if (!request)
        return MPI_ERR_NO_MEM;
    /* An allocation that fails makes progress, which may free earlier messages. */
    void *copy = mca_pml_base_bsend_request_alloc_buf(buffer->length);
    if (!copy && !(copy = mca_pml_base_bsend_request_alloc_buf(buffer->length))) {
        free(request);
        return MPI_ERR_BUFFER;
    }
    pml_buffer_pack(buffer, copy);
    opal_isend(pml_worker, to, copy, buffer->length, request);
    if (!pml_is_complete(request)) {
        opal_request_on_done(request, release, copy);
        return MPI_SUCCESS;
    }
    int error = pml_result(request);
    release(request, copy);
    return error;
}

int pml_bsend(const pml_buffer *buffer, opal_envelope to) {
    if (buffer->length > SMALL)
        return send_from_attached(buffer, to);
    char packed[SMALL];
    if (buffer->scattered)
        pml_buffer_pack(buffer, packed);
    opal_status status =
        opal_bsend(pml_worker, to, buffer->scattered ? packed : buffer->bytes, buffer->length);
    if (status == OPAL_AGAIN || status == OPAL_ERR_NO_SPACE)
        return send_from_attached(buffer, to);
    return status ? pml_error(status) : MPI_SUCCESS;
}
