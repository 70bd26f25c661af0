/* Copying between the pieces of a large gathered message and shared memory. */
#include "components/transport/sm/bulk.h"

/* Each copy waits for its first cache lines to come from the other core. So pieces shorter than
 * this are staged on the stack, and cross between the cores in one copy. Between cores that share
 * no cache, that takes a third off 1 MiB in pieces of 512 bytes. */
enum { DIRECT_LEAST = 4096 };

static bool is_direct(opal_transfer *transfer, size_t offset) {
    return opal_transfer_at(transfer, offset).length >= DIRECT_LEAST;
}

void opal__sm_gather(opal__copy_way way, void *to, opal_transfer *from, size_t offset,
                     size_t length) {
    alignas(OPAL_CACHE_LINE) char joined[SM_CHUNK_SIZE];
    char *out = is_direct(from, offset) ? to : joined;
    for (size_t done = 0, size; done < length; done += size) {
        opal_piece run = opal_transfer_at(from, offset + done);
        size = run.length < length - done ? run.length : length - done;
        opal__copy(out + done, run.data, size);
    }
    if (out == joined)
        opal__copy_by(way, to, joined, length);
}

void opal__sm_scatter(opal__copy_way way, opal_transfer *to, size_t offset, const void *from,
                      size_t length) {
    char joined[SM_CHUNK_SIZE];
    const char *in = from;
    if (length <= sizeof joined && !is_direct(to, offset)) {
        opal__copy_by(way, joined, from, length);
        in = joined;
    }
    for (size_t done = 0, size; done < length; done += size) {
        opal_piece run = opal_transfer_at(to, offset + done);
        size = run.length < length - done ? run.length : length - done;
        opal__copy(run.data, in + done, size);
    }
}
