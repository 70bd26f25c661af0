/* Copying between UCX's buffers and a message, which may be contiguous or in pieces. */
#include "components/transport/ucx/ucx.h"

#include "opal/util/fast.h"

static opal_piece run_at(opal_transfer *message, size_t offset, size_t most) {
    opal_piece run = opal_transfer_at(message, offset);
    return (opal_piece){run.data, run.length < most ? run.length : most};
}

void opal__ucx_gather(void *to, opal_transfer *from, size_t offset, size_t length) {
    for (size_t done = 0; done < length;) {
        opal_piece run = run_at(from, offset + done, length - done);
        opal__copy((char *)to + done, run.data, run.length);
        done += run.length;
    }
}

static void scatter(opal_transfer *to, size_t offset, const void *from, size_t length) {
    for (size_t done = 0; done < length;) {
        opal_piece run = run_at(to, offset + done, length - done);
        opal__copy(run.data, (const char *)from + done, run.length);
        done += run.length;
    }
}

/* ---- The datatype; its state is its buffer ---- */

static void *start_unpack(void *context, void *buffer, size_t count) {
    (void)context;
    (void)count;
    return buffer;
}

static void *start_pack(void *context, const void *buffer, size_t count) {
    return start_unpack(context, (void *)buffer, count);
}

static size_t packed_size(void *state) {
    return ((ucx_copied *)state)->length;
}

static size_t pack(void *state, size_t offset, void *to, size_t room) {
    ucx_copied *copied = state;
    size_t length = copied->length - offset < room ? copied->length - offset : room;
    copied->is_sending = true;
    if (copied->message)
        opal__ucx_gather(to, copied->message, offset, length);
    else
        memset(to, 0, length);
    return length;
}

static ucs_status_t unpack(void *state, size_t offset, const void *from, size_t length) {
    const ucx_copied *copied = state;
    if (offset > copied->length || length > copied->length - offset)
        return UCS_ERR_MESSAGE_TRUNCATED;
    if (copied->message)
        scatter(copied->message, offset, from, length);
    return UCS_OK;
}

static void finish(void *state) {
    (void)state;
}

const ucp_generic_dt_ops_t opal__ucx_copied_ops = {.start_pack = start_pack,
                                                   .start_unpack = start_unpack,
                                                   .packed_size = packed_size,
                                                   .pack = pack,
                                                   .unpack = unpack,
                                                   .finish = finish};
