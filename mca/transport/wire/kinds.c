#include "mca/transport/wire/kinds.h"

#include "mca/transport/core/link.h"
#include "opal/util/bytes.h"

bool opal__control_send(opal__peer *peer, uint64_t header, uint64_t number) {
    unsigned char bytes[8];
    opal__put64(bytes, number);
    opal_status status = peer->wire.send(&peer->link, header, bytes, sizeof bytes, 0);
    peer->wire.holding |= status == OPAL_PENDING;
    peer->worker->progress.activity += status != OPAL_AGAIN;
    return status != OPAL_AGAIN;
}

OPAL_NOINLINE static bool deliver_control(opal__peer *peer, uint64_t header, const void *data,
                                          size_t length) {
    opal__control_fn *control = opal__kinds[opal__header_kind(header)].control;
    if (peer->state != OPAL__LINKED)
        return false;
    opal_status status =
        control && length == 8 ? control(peer, header, opal__get64(data)) : OPAL_ERR_DAMAGED;
    if (status == OPAL_ERR_DAMAGED)
        return opal__link_break(peer, "a damaged control message");
    peer->worker->progress.activity++;
    return status == OPAL_OK;
}

bool opal_link_deliver(opal_link *link, uint64_t header, const void *data, size_t length) {
    opal__peer *peer = (opal__peer *)link;
    opal__data_fn *take = opal__kinds[opal__header_kind(header)].data;
    peer->worker->progress.arrivals++;
    if (OPAL_LIKELY(take && peer->state == OPAL__LINKED))
        return take(peer, header, data, length);
    return deliver_control(peer, header, data, length);
}
