#include "mca/transport/wire/kinds.h"

#include "mca/transport/core/link.h"
#include "mca/transport/wire/queue.h"
#include "opal/util/bytes.h"

bool opal__note_sent(opal__peer *peer, opal_status answer) {
    opal__queue_note_holding(peer, answer);
    peer->worker->progress.activity += answer != OPAL_AGAIN;
    return answer != OPAL_AGAIN;
}

bool opal__control_send(opal__peer *peer, uint64_t header, uint64_t number) {
    unsigned char bytes[8];
    opal__put64(bytes, number);
    return opal__note_sent(peer, peer->wire.send(&peer->link, header, bytes, sizeof bytes, 0));
}

bool opal__kinds_dispatch(opal__peer *peer, uint64_t header, const void *data, size_t length) {
    const opal__kind *kind = &opal__kinds[opal__header_kind(header)];
    if (peer->state != OPAL__LINKED)
        return false;
    if (kind->data)
        return kind->data(peer, header, data, length);
    opal_status status = kind->control && length == 8
                             ? kind->control(peer, header, opal__get64(data))
                             : OPAL_ERR_DAMAGED;
    if (status == OPAL_ERR_DAMAGED)
        return opal__link_break(peer, "a damaged control message");
    peer->worker->progress.activity++;
    return status == OPAL_OK;
}
