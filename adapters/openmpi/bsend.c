/* Buffered sends. The message waits in the attached buffer, where MPI_Buffer_detach() sees it. */
#include "adapters/openmpi/pml.h"

#include <stdlib.h>

/* Open MPI's ob1 sends a message of up to this size without the attached buffer, and programs have
 * come to attach too little. */
enum { SMALL = 4096 };

static int send_without_room(const pml_buffer *buffer, opal_envelope to) {
    char packed[SMALL];
    if (buffer->length > sizeof packed)
        return MPI_ERR_BUFFER;
    pml_buffer_pack(buffer, packed);
    opal_status status = opal_bsend(pml_worker, to, packed, buffer->length);
    if (status == OPAL_AGAIN || status == OPAL_ERR_NO_SPACE)
        return MPI_ERR_BUFFER;
    return status ? pml_error(status) : MPI_SUCCESS;
}

static void release(opal_request *request, void *copy) {
    mca_pml_base_bsend_request_free(copy);
    free(request);
}

int pml_bsend(const pml_buffer *buffer, opal_envelope to) {
    /* A failed allocation calls opal_progress(), which may free earlier messages, so try twice. */
    void *copy = mca_pml_base_bsend_request_alloc_buf(buffer->length);
    if (!copy && !(copy = mca_pml_base_bsend_request_alloc_buf(buffer->length)))
        return send_without_room(buffer, to);
    opal_request *request = malloc(sizeof *request);
    if (!request) {
        release(NULL, copy);
        return MPI_ERR_NO_MEM;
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
