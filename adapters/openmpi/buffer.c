/* Packing and unpacking scattered data, with Open MPI's convertors. All ranks have one byte order.
 */
#include "adapters/openmpi/pml.h"

#include <stdlib.h>
#include <string.h>

static void convert(const pml_buffer *buffer, void *packed, size_t length, bool packing) {
    const opal_datatype_t *layout = &buffer->scattered->super;
    struct iovec piece = {packed, length};
    uint32_t pieces = 1;
    opal_convertor_t convertor;
    OBJ_CONSTRUCT(&convertor, opal_convertor_t);
    if (packing) {
        opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, layout, buffer->count,
                                                 buffer->base, 0, &convertor);
        opal_convertor_pack(&convertor, &piece, &pieces, &length);
    } else {
        opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, layout, buffer->count,
                                                 buffer->base, 0, &convertor);
        opal_convertor_unpack(&convertor, &piece, &pieces, &length);
    }
    OBJ_DESTRUCT(&convertor);
}

void pml_buffer_pack(const pml_buffer *buffer, void *to) {
    if (buffer->scattered)
        convert(buffer, to, buffer->length, true);
    else if (buffer->length)
        memcpy(to, buffer->bytes, buffer->length);
}

int pml_buffer_stage(pml_buffer *buffer, bool sending) {
    if (!(buffer->bytes = malloc(buffer->length)))
        return MPI_ERR_NO_MEM;
    if (sending)
        pml_buffer_pack(buffer, buffer->bytes);
    return MPI_SUCCESS;
}

void pml_buffer_unstage(pml_buffer *buffer, const opal_request *receive) {
    if (receive && receive->status == OPAL_ERR_TRUNCATED)
        convert(buffer, buffer->bytes, buffer->length, false);
    else if (receive && receive->status == OPAL_OK && receive->received.length)
        convert(buffer, buffer->bytes, receive->received.length, false);
    free(buffer->bytes);
    buffer->bytes = NULL;
}
