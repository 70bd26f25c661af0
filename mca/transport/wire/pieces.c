#include "mca/transport/wire/pieces.h"

#include "mca/transport/core/link.h"

#include <stdlib.h>

enum { ON_STACK = 256 /* bytes; messages up to this are always joined */ };

void opal__pieces_gather(void *to, const opal_piece *from, size_t length) {
    for (size_t done = 0, size; done < length; done += size, from++) {
        size = from->length < length - done ? from->length : length - done;
        opal__copy((char *)to + done, from->data, size);
    }
}

void opal__pieces_scatter(const opal_piece *to, const void *from, size_t length) {
    for (size_t done = 0, size; done < length; done += size, to++) {
        size = to->length < length - done ? to->length : length - done;
        opal__copy(to->data, (const char *)from + done, size);
    }
}

/* Returns the worker's buffer for joining pieces, which grows up to the largest eager limit. If
 * there is no memory, ends the link and returns NULL. */
static void *buffer_for(opal__peer *peer, size_t length) {
    opal_piece *packed = &peer->worker->packed;
    if (packed->length < length) {
        free(packed->data);
        packed->data = malloc(length);
        packed->length = packed->data ? length : 0;
    }
    if (!packed->data)
        opal__link_out_of_memory(peer);
    return packed->data;
}

opal_status opal__pieces_send(opal__peer *peer, uint64_t header, const opal_piece *pieces,
                              size_t count, size_t length, unsigned flags) {
    const opal_transport_ops *ops = opal__peer_ops(peer);
    if (length > ON_STACK && ops->send_pieces && opal__pieces_are_taken(peer, count, length))
        return ops->send_pieces(&peer->link, header, pieces, count, length, flags);
    unsigned char few[ON_STACK];
    void *joined = length <= ON_STACK ? few : buffer_for(peer, length);
    if (!joined)
        return OPAL_AGAIN;
    opal__pieces_gather(joined, pieces, length);
    return peer->wire.send(&peer->link, header, length ? joined : NULL, length, flags);
}
