/* Making and ending a peer's link. */
#ifndef OPAL_MCA_TRANSPORT_CORE_LINK_H
#define OPAL_MCA_TRANSPORT_CORE_LINK_H

#include "mca/transport/core/peer.h"

/* opal__peer_get(), and starts to link an unused peer. */
opal_status opal__peer_use(opal_worker *worker, int id, opal__peer **peer);

/* The deferred work of a peer that is not linked. */
void opal__link_advance(opal__peer *peer);

/* Asks again for the addresses that are pending, if that is due. */
void opal__links_look_up(opal_worker *worker);

/* After an epoll: fails the peers that could not be connected to and have not connected either. It
 * was `quiet` if it found nothing, so that no connection can be waiting. */
void opal__links_give_up(opal_worker *worker, bool quiet);

/* Whether we are connecting, and a connection of the peer's could go before ours. */
bool opal__link_may_lose(const opal__peer *peer);

void opal__link_disconnect(opal__peer *peer);

/* Ends a link whose peer has broken the protocol, or for which memory has run out. Both return
 * false, as a handler of messages then does. */
bool opal__link_break(opal__peer *peer, const char *what);
bool opal__link_out_of_memory(opal__peer *peer);

/* ---- The order in which two workers try their transports ---- */

OPAL_INLINE const char *opal__endpoint_name(const opal__endpoint *endpoint) {
    return endpoint->base.module->component->name;
}

/* The peer's route for one of our endpoints, if that could link the two. */
const opal__route *opal__endpoint_route(const opal__endpoint *endpoint,
                                        const opal__address *theirs);

bool opal__endpoint_outranks(const opal__endpoint *a, const opal__endpoint *b,
                             const opal__address *theirs);

#endif
