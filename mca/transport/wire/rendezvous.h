/* The rendezvous for long messages, shared by all protocols. The sender sends an offer, which
 * describes the message. The receiver picks a buffer, has the transport fetch the data, and then
 * sends an answer that completes the send. */
#ifndef OPAL_MCA_TRANSPORT_WIRE_RENDEZVOUS_H
#define OPAL_MCA_TRANSPORT_WIRE_RENDEZVOUS_H

#include "mca/transport/core/peer.h"
#include "mca/transport/core/request.h"
#include "mca/transport/wire/kinds.h"

enum { OPAL_OFFER_SIZE = 16 + OPAL_TRANSFER_KEY_SIZE /* without its prefix */ };

void opal__rendezvous_init(opal__peer *peer);
void opal__rendezvous_fail(opal__peer *peer, opal_status failure);

/* ---- The sender ---- */

/* Sends the offer for a request that is in no list, and returns the transport's result. `bits` are
 * added to the header. */
opal_status opal__offer_send(opal__peer *peer, opal__request *request, uint64_t bits,
                             unsigned flags);

/* Asks the receiver to drop an offered request. Only the tag protocol honours this. */
void opal__offer_cancel(opal__request *request);

opal__control_fn opal__answer_arrived;

/* ---- The receiver ---- */

/* A parsed offer. `key` and `prefix` point into the message. */
typedef struct opal__offer {
    uint64_t id; /* never 0 */
    size_t length;
    const unsigned char *key, *prefix;
    size_t prefix_length;
} opal__offer;

/* Parses an offer. If it is malformed, ends the link and returns false. */
bool opal__offer_read(opal__peer *peer, const void *data, size_t length, opal__offer *offer);

/* Schedules the fetch of an offer's data for a receive whose `received` is set. */
void opal__offer_accept(opal__peer *peer, opal__request *request, uint64_t id, const void *key);

/* Sends the answer that completes an offered send. For an offer that was not accepted, `status` is
 * OPAL_DECLINED, OPAL_ERR_CANCELLED, or from a closing worker OPAL_ERR_PEER_GONE. Call it from
 * deferred work. Returns false if the transport has no room. */
bool opal__offer_answer(opal__peer *peer, uint64_t id, opal_status status);

#endif
