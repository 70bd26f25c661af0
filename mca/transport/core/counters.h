/* The framework's counters. All of a context's workers share them, so only slow paths add to them.
 * Messages are counted in each peer's own fields, and counters.c publishes those periodically. */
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

/* The part of the existing peers' totals that has already been added to the counters, modulo
 * 2^64. */
typedef struct opal__published {
    uint64_t messages_sent, bytes_sent, messages_received, bytes_received;
    int64_t tick;
} opal__published;

/* Brings the message and byte counters up to date. This visits every peer. */
void opal__traffic_publish(opal_worker *worker);

/* Calls opal__traffic_publish() at intervals that grow with the number of peers. */
void opal__traffic_publish_if_due(opal_worker *worker, int64_t tick);

/* Call this before freeing a peer. Its unpublished traffic is counted by the next publication. */
void opal__traffic_retire(const opal__peer *peer);

#endif
