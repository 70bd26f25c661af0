/* A round of a collective call: the few messages that a member starts together and waits for. */
#ifndef OPAL_MCA_TRANSPORT_GROUP_ROUND_H
#define OPAL_MCA_TRANSPORT_GROUP_ROUND_H

#include "mca/transport/core/request.h"
#include "mca/transport/core/work.h"

#include <opal/group.h>

typedef struct opal__call opal__call;

enum { OPAL_ROUND_MESSAGES = 4 }; /* a send and a receive for each of two neighbours */

typedef struct opal__round_message {
    opal__request request;
    opal_envelope envelope;
    size_t length; /* the data's length, even if news is sent in its place */
    int channel;   /* the channel on which the other member receives */
} opal__round_message;

typedef struct opal__round {
    opal__task task; /* runs when the last pending message has ended */
    const struct opal__algorithm *algorithm;
    size_t number;
    int count, pending;
    bool warned; /* we have warned that a message could not start */
    opal__round_message messages[OPAL_ROUND_MESSAGES];
} opal__round;

/* These start a message of the running call. Nothing polls until the whole round has started, so a
 * send may start before the receives, which is faster, without making any message unexpected. */
void opal__round_send(const opal__call *call, int rank, const void *data, size_t length);
void opal__round_receive(const opal__call *call, int rank, void *buffer, size_t length);

/* If all the round's messages have completed, adds their faults to the call's news, empties the
 * round and returns true. Otherwise arranges for the round's task to run when it is worth checking
 * again. */
bool opal__round_end(opal__call *call);

/* Cancels the pending messages to and from a peer, or OPAL_ANY_PEER. */
void opal__round_cancel(opal__round *round, int peer);

/* Cancels all the round's messages. With `by_force`, also disconnects the members whose messages
 * are still pending. */
void opal__round_abandon(opal_group *group, bool by_force);

/* Returns the nth member (from 0) with a pending message, or OPAL_NULL_PEER. */
int opal__round_awaited(const opal__round *round, int nth);

#endif
