/* opal_worker_peer_info(). */
#include "mca/transport/core/link.h"
#include "mca/transport/wait/threads.h"

#include <stdio.h>

/* Says why each transport that either side ranks above the chosen one is not used. */
static void explain_choice(opal__peer *peer, char *text, size_t size) {
    const opal_worker *worker = peer->worker;
    opal__address theirs;
    opal__append(text, size, "%s", peer->dialing.attempts ? peer->dialing.attempts : "");
    if (!peer->dialing.chosen || peer->dialing.chosen->base.to_self ||
        opal__peer_address(peer, &theirs))
        return;
    for (size_t i = 0; i < worker->self.count; i++) {
        const opal__endpoint *each = &worker->endpoints[i];
        if (each >= peer->dialing.chosen || each->base.to_self || peer->dialing.tried >> i & 1)
            continue;
        opal__append(text, size, "%s%s: %s", *text ? "; " : "", opal__endpoint_name(each),
                     !opal__endpoint_route(each, &theirs) ? "the peer does not have it"
                     : opal__endpoint_outranks(each, peer->dialing.chosen, &theirs)
                         ? "the peer could not connect over it"
                         : "the peer's priorities outweigh it");
    }
    const opal__route *chosen = opal__endpoint_route(peer->dialing.chosen, &theirs);
    for (const opal__route *route = theirs.routes; chosen && route < chosen; route++)
        if (!opal__address_route(&worker->self, route->name))
            opal__append(text, size, "%s%.*s: this worker does not have it", *text ? "; " : "",
                         OPAL_SPAN(route->name));
}

static opal_peer_info describe(opal__peer *peer) {
    opal_peer_info info = {.state = opal__peer_public_state(peer),
                           .messages_sent = peer->messages_sent,
                           .bytes_sent = peer->bytes_sent,
                           .messages_received = peer->messages_received,
                           .bytes_received = peer->bytes_received,
                           .waited = peer->waited};
    if (peer->dialing.chosen)
        snprintf(info.transport, sizeof info.transport, "%s",
                 opal__endpoint_name(peer->dialing.chosen));
    if (info.state == OPAL_PEER_GONE)
        opal__append(info.detail, sizeof info.detail, "%s", opal__peer_reason(peer));
    else if (info.state == OPAL_PEER_LINKED && peer->dialing.chosen &&
             peer->dialing.chosen->ops->describe)
        peer->dialing.chosen->ops->describe(&peer->link, info.detail, sizeof info.detail);
    explain_choice(peer, info.passed_over, sizeof info.passed_over);
    return info;
}

opal_status opal_worker_peer_info(opal_worker *worker, int id, opal_peer_info *info) {
    if (!info || info->size < sizeof info->size)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "set the `size` of the opal_peer_info to its sizeof");
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    opal__peer *peer;
    if (!(status = opal__peer_get(worker, id, &peer)) && peer->forgotten)
        status = opal__peer_explain(worker, id, OPAL_ERR_PEER_GONE);
    if (!status) {
        opal_peer_info ours = describe(peer);
        ours.size = info->size;
        memcpy(info, &ours, info->size < sizeof ours ? info->size : sizeof ours);
    }
    return opal__leave(worker, status);
}
