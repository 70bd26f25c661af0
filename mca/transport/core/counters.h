/* The framework's counters. All of a context's workers share them, so only slow paths add to them.
 * Messages are counted in each peer's own fields, and counters.c publishes those now and then. */
#ifndef OPAL_MCA_TRANSPORT_CORE_COUNTERS_H
#define OPAL_MCA_TRANSPORT_CORE_COUNTERS_H

#include "mca/transport/core/protocol.h"

#include <opal/component.h>

#define OPAL_WORKER_COUNTERS(C)                                                                \
    C(level, workers, "Workers that exist now")                                                \
    C(level, links, "Links to other workers that are up now")                                  \
    C(events, links_made, "Links to other workers that have come up")                          \
    C(events, peers_lost, "Linked peers that have ended or hung up, or whose link has broken") \
    C(events, peers_unreachable, "Peers that were given up with no link ever made")            \
    C(events, connect_failures, "Times that one transport has failed to connect to a peer")    \
    C(events, greetings_refused, "Connections turned away for who they said they were")        \
    C(events, shortages, "Tries to make or accept a link that lacked a descriptor or memory")  \
    C(events, sleeps, "Times that a worker has slept, or was armed for its host to sleep")     \
    C(events, credit_waits, "Sends that have waited for their receiver to make room")          \
    C(events, messages_lost, "Buffered sends, and callbacks' active messages, that were lost") \
    C(events, messages_sent, "Messages sent")                                                  \
    C(bytes, bytes_sent, "Bytes of the messages sent")                                         \
    C(events, messages_received, "Messages received")                                          \
    C(bytes, bytes_received, "Bytes of the messages received")
typedef OPAL_COUNTER_SET(OPAL_WORKER_COUNTERS) opal__worker_counters;

/* How much of the sums over a worker's present peers is in the counters already, modulo 2^64. */
typedef struct opal__published {
    uint64_t messages_sent, bytes_sent, messages_received, bytes_received;
    int64_t tick;
} opal__published;

/* Brings the counters of messages and bytes up to date, which visits every peer. */
void opal__traffic_publish(opal_worker *worker);

/* The same, but the more peers there are, the more seldom. */
void opal__traffic_publish_if_due(opal_worker *worker, int64_t tick);

/* For a peer that is about to be freed. What is unpublished of its traffic follows later. */
void opal__traffic_retire(const opal__peer *peer);

#endif
