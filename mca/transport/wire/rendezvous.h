/* The rendezvous of a long message, for every protocol. The sender offers it, the receiver names a
 * buffer and has the transport fetch the data, and then tells the sender. */
#ifndef OPAL_MCA_TRANSPORT_WIRE_RENDEZVOUS_H
#define OPAL_MCA_TRANSPORT_WIRE_RENDEZVOUS_H

#include "mca/transport/core/peer.h"
#include "mca/transport/core/request.h"
#include "mca/transport/wire/kinds.h"

enum { OPAL_OFFER_SIZE = 16 + OPAL_TRANSFER_KEY_SIZE /* without its prefix */ };

void opal__rendezvous_init(opal__peer *peer);
void opal__rendezvous_fail(opal__peer *peer, opal_status failure);

/* ---- The sender ---- */

/* Offers a request that is in no list, and answers as the transport does. `bits` go into the
 * header. */
opal_status opal__offer_send(opal__peer *peer, opal__request *request, uint64_t bits,
                             unsigned flags);

/* Asks the receiver to drop an offered request. Only tagged messages heed that. */
void opal__offer_cancel(opal__request *request);

opal__control_fn opal__answer_arrived;

/* ---- The receiver ---- */

/* It points into the message. */
typedef struct opal__offer {
    uint64_t id; /* never 0 */
    size_t length;
    const unsigned char *key, *prefix;
    size_t prefix_length;
} opal__offer;

/* A damaged one ends the link, and is false. */
bool opal__offer_read(opal__peer *peer, const void *data, size_t length, opal__offer *offer);

/* Has an offer fetched for a receive whose `received` is set. */
void opal__offer_accept(opal__peer *peer, opal__request *request, uint64_t id, const void *key);

/* From deferred work: ends the send of an offer that was not accepted, with OPAL_DECLINED,
 * OPAL_ERR_CANCELLED, or from a closing worker OPAL_ERR_PEER_GONE. False if there is no room. */
bool opal__offer_answer(opal__peer *peer, uint64_t id, opal_status status);

#endif
