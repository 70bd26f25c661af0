/* Listing, packing and unpacking scattered data, with Open MPI's convertors. All ranks have one
 * byte order. */
#include "adapters/openmpi/pml.h"

#include <stdlib.h>
#include <string.h>

/*
 * The shortest average block that is sent in place instead of packed. At this length, 1 MiB is an
 * eighth faster than packed over tcp, and up to two fifths faster over sm. At a quarter of it, tcp
 * and short messages are slower.
 */
enum { BLOCK_LEAST = 1024 };

static void prepare(opal_convertor_t *convertor, const pml_buffer *buffer, bool packing) {
    const opal_datatype_t *layout = &buffer->scattered->super;
    OBJ_CONSTRUCT(convertor, opal_convertor_t);
    if (packing)
        opal_convertor_copy_and_prepare_for_send(ompi_mpi_local_convertor, layout, buffer->count,
                                                 buffer->base, 0, convertor);
    else
        opal_convertor_copy_and_prepare_for_recv(ompi_mpi_local_convertor, layout, buffer->count,
                                                 buffer->base, 0, convertor);
}

static void convert(const pml_buffer *buffer, void *packed, size_t length, bool packing) {
    struct iovec piece = {packed, length};
    uint32_t pieces = 1;
    opal_convertor_t convertor;
    prepare(&convertor, buffer, packing);
    (packing ? opal_convertor_pack : opal_convertor_unpack)(&convertor, &piece, &pieces, &length);
    OBJ_DESTRUCT(&convertor);
}

void pml_buffer_pack(const pml_buffer *buffer, void *to) {
    if (buffer->scattered)
        convert(buffer, to, buffer->length, true);
    else if (buffer->length)
        memcpy(to, buffer->bytes, buffer->length);
}

/* Makes `bytes` an array of the buffer's blocks, unless they are too small on average. */
static bool list_blocks(pml_buffer *buffer) {
    size_t most = buffer->length / BLOCK_LEAST, listed;
    struct iovec *blocks = most > 1 && most <= UINT32_MAX ? malloc(most * sizeof *blocks) : NULL;
    if (!blocks)
        return false;
    uint32_t count = (uint32_t)most;
    opal_convertor_t convertor;
    prepare(&convertor, buffer, true);
    opal_convertor_raw(&convertor, blocks, &count, &listed);
    OBJ_DESTRUCT(&convertor);
    if (listed < buffer->length) {
        free(blocks);
        return false;
    }
    buffer->bytes = blocks;
    buffer->pieces = count;
    return true;
}

int pml_buffer_stage(pml_buffer *buffer, bool sending, bool takes_pieces) {
    if (takes_pieces && list_blocks(buffer))
        return MPI_SUCCESS;
    if (!(buffer->bytes = malloc(buffer->length)))
        return MPI_ERR_NO_MEM;
    if (sending)
        pml_buffer_pack(buffer, buffer->bytes);
    return MPI_SUCCESS;
}

void pml_buffer_unstage(pml_buffer *buffer, const opal_request *receive) {
    bool unpacks = receive && !buffer->pieces;
    if (unpacks && receive->status == OPAL_ERR_TRUNCATED)
        convert(buffer, buffer->bytes, buffer->length, false);
    else if (unpacks && receive->status == OPAL_OK && receive->received.length)
        convert(buffer, buffer->bytes, receive->received.length, false);
    free(buffer->bytes);
    buffer->bytes = NULL;
    buffer->pieces = 0;
}
