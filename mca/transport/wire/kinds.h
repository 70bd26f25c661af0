/* The table of message kinds, and sending the short ones that need no credit. */
#ifndef OPAL_MCA_TRANSPORT_WIRE_KINDS_H
#define OPAL_MCA_TRANSPORT_WIRE_KINDS_H

#include "mca/transport/core/protocol.h"
#include "mca/transport/wire/header.h"

/* Handles a message of any length. Its result becomes that of opal_link_deliver(). */
typedef bool opal__data_fn(opal__peer *peer, uint64_t header, const void *data, size_t length);

/* Handles a control message, which carries one number and bypasses the send queue. Returns OPAL_OK,
 * OPAL_PENDING to stop delivery for this poll, or OPAL_ERR_DAMAGED. */
typedef opal_status opal__control_fn(opal__peer *peer, uint64_t header, uint64_t number);

typedef struct opal__kind {
    opal__data_fn *data;
    opal__control_fn *control;
} opal__kind;

/* Defined in protocols.c. */
extern const opal__kind opal__kinds[OPAL_KINDS_MAX];

/* Passes a message to the handler of its kind. */
opal__data_fn opal__kinds_dispatch;

/* Records the transport's result for a message that bypassed the send queue. Returns false if the
 * transport had no room. */
bool opal__note_sent(opal__peer *peer, opal_status answer);

/* Sends a control message from deferred work; false if there is no room. */
bool opal__control_send(opal__peer *peer, uint64_t header, uint64_t number);

#endif
