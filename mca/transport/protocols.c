/* The tables through which the core reaches the protocols, and the entry point for incoming
 * messages. */
#include "mca/transport/protocols.h"

#include "mca/transport/am/am.h"
#include "mca/transport/group/protocol.h"
#include "mca/transport/rma/rma.h"
#include "mca/transport/tag/receive.h"
#include "mca/transport/tag/tag.h"
#include "mca/transport/wire/credit.h"
#include "mca/transport/wire/kinds.h"

const opal__protocol *const opal__protocols[OPAL_PROTOCOLS_MAX] = {
    [OPAL__TAG_PROTOCOL] = &opal__tag_protocol,
    [OPAL__GROUP_PROTOCOL] = &opal__group_protocol,
    [OPAL__AM_PROTOCOL] = &opal__am_protocol,
    [OPAL__RMA_PROTOCOL] = &opal__rma_protocol};

const opal__kind opal__kinds[OPAL_KINDS_MAX] = {
    [OPAL__CREDIT] = {.control = opal__credit_arrived},
    [OPAL__STALLED] = {.control = opal__stalled_arrived},
    [OPAL__ANSWER] = {.control = opal__answer_arrived},
    [OPAL__CANCEL] = {.control = opal__cancel_arrived},
    [OPAL__GROUP_NOTICE] = {.control = opal__group_notice_arrived},
    [OPAL__AM_PAUSED] = {.control = opal__am_paused_arrived},
    [OPAL__RMA_REPLY] = {.data = opal__rma_reply_arrived},
    [OPAL__EAGER + OPAL__AM_PROTOCOL] = {.data = opal__am_short_arrived},
    [OPAL__OFFER + OPAL__AM_PROTOCOL] = {.data = opal__am_long_arrived},
    [OPAL__EAGER + OPAL__RMA_PROTOCOL] = {.data = opal__rma_eager_arrived},
    [OPAL__OFFER + OPAL__RMA_PROTOCOL] = {.data = opal__rma_offer_arrived},
    [OPAL__EAGER + OPAL__TAG_PROTOCOL] = {.data = opal__eager_arrived},
    [OPAL__OFFER + OPAL__TAG_PROTOCOL] = {.data = opal__offer_arrived},
    [OPAL__EAGER + OPAL__GROUP_PROTOCOL] = {.data = opal__eager_arrived},
    [OPAL__OFFER + OPAL__GROUP_PROTOCOL] = {.data = opal__offer_arrived},
    [OPAL__RMA_NOTICE] = {.control = opal__rma_notice_arrived}};

bool opal_link_deliver(opal_link *link, uint64_t header, const void *data, size_t length) {
    opal__peer *peer = (opal__peer *)link;
    peer->worker->progress.arrivals++;
    opal__match_entry *receive = opal__receive_in_line(peer, header, length);
    if (OPAL_UNLIKELY(!receive) || OPAL_UNLIKELY(peer->state != OPAL__LINKED))
        return opal__kinds_dispatch(peer, header, data, length);
    return opal__arrive(peer, receive, header, length, 0, data);
}
