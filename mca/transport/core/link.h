/* Making and ending a peer's link. */
#ifndef OPAL_MCA_TRANSPORT_CORE_LINK_H
#define OPAL_MCA_TRANSPORT_CORE_LINK_H

#include "mca/transport/core/peer.h"

/* Like opal__peer_get(), but also starts connecting if the peer is unused. */
opal_status opal__peer_use(opal_worker *worker, int id, opal__peer **peer);

/* The deferred work of a peer that is not linked: fails a broken link, or tries the next
 * transport. */
void opal__link_advance(opal__peer *peer);

/* Retries the pending address lookups, if the retry time has come. */
void opal__links_look_up(opal_worker *worker);

/* Call this after an epoll. It fails the peers that we could not connect to and that have not
 * connected to us either. `quiet` means that the epoll found nothing, so no incoming connection can
 * be waiting. */
void opal__links_give_up(opal_worker *worker, bool quiet);

/* Whether we are connecting, and an incoming connection from the peer could win over ours. */
bool opal__link_may_lose(const opal__peer *peer);

void opal__link_disconnect(opal__peer *peer);

/* These end a link because the peer has violated the protocol, or because memory has run out. Both
 * return false, so that a message handler can return their result. */
bool opal__link_break(opal__peer *peer, const char *what);
bool opal__link_out_of_memory(opal__peer *peer);

/* ---- The order in which two workers try their transports ---- */

OPAL_INLINE const char *opal__endpoint_name(const opal__endpoint *endpoint) {
    return endpoint->base.module->component->name;
}

/* Returns the peer's route for one of our endpoints, or NULL if that transport cannot link the
 * two. */
const opal__route *opal__endpoint_route(const opal__endpoint *endpoint,
                                        const opal__address *theirs);

bool opal__endpoint_outranks(const opal__endpoint *a, const opal__endpoint *b,
                             const opal__address *theirs);

#endif
