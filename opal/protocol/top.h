/* What a worker tells opal_top and opal_run.
 *
 * Each worker listens on a Unix stream socket in the abstract namespace, whose name says who it is:
 *
 *     libopal-top-USER-PROCESS-ID-INSTANCE-NAME
 *
 * The instance has 16 hexadecimal digits, and the name is that in the worker's options. The asker
 * connects and sends nothing. In its next call the worker checks that the asker is its own user,
 * writes one reply without waiting, and closes the connection. A worker that computes leaves
 * connections in its short listen queue, and refuses more with EAGAIN. */
#ifndef OPAL_PROTOCOL_TOP_H
#define OPAL_PROTOCOL_TOP_H

#include <opal/snapshot.h>

#define OPAL_TOP_PREFIX "libopal-top-"

/* The limits keep a reply within a socket's buffer, and bound what an asker can cost a worker. */
enum {
    OPAL_TOP_VERSION = 2,
    OPAL_TOP_PENDING_MOST = 512,
    OPAL_TOP_PEERS_MOST = 768,
    OPAL_TOP_COUNTERS_MOST = 512
};

/* As in opal_counter_info. A text that fills its array has no NUL, and a counter with a longer name
 * is left out. */
typedef struct opal__top_counter {
    int64_t value;
    char kind[8], name[80];
} opal__top_counter;

/* It is followed by that many opal_pending, opal_pending, opal_peer_summary and opal__top_counter.
 * If the snapshot has more, they include the awaited requests, the oldest messages, and the listed
 * requests' peers. */
typedef struct opal__top_reply {
    uint32_t version;
    uint32_t requests, unmatched, peers;
    opal_snapshot snapshot;           /* with the whole counts, and NULL for the arrays */
    uint64_t context;                 /* the same for all workers that share their counters */
    uint32_t counters, counter_count; /* those that follow, and all that the context has */
} opal__top_reply;

#endif
