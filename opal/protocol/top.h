/* The protocol by which opal_top and opal_run query a worker.
 *
 * Each worker listens on a Unix stream socket in the abstract namespace, whose name identifies it:
 *
 *     libopal-top-USER-PROCESS-ID-INSTANCE-NAME
 *
 * INSTANCE has 16 hexadecimal digits, and NAME comes from the worker's options. The client connects
 * and sends nothing. In the host's next call on the worker, the worker checks that the client runs
 * as the same user, writes one reply without blocking, and closes the connection. While the host is
 * computing, connections wait in a short listen queue, and further ones fail with EAGAIN. */
#ifndef OPAL_PROTOCOL_TOP_H
#define OPAL_PROTOCOL_TOP_H

#include <opal/snapshot.h>

#define OPAL_TOP_PREFIX "libopal-top-"

/* The limits keep a reply within a socket's buffer, and bound the time that a client can cost a
 * worker. */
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

/* Four arrays follow: `requests` opal_pending, `unmatched` opal_pending, `peers` opal_peer_summary
 * and `counters` opal__top_counter. If the snapshot exceeds the limits, the arrays keep the
 * requests being waited for, the oldest messages, and the peers of the listed requests. */
typedef struct opal__top_reply {
    uint32_t version;
    uint32_t requests, unmatched, peers;
    opal_snapshot snapshot;           /* with the full counts, and NULL for the arrays */
    uint64_t context;                 /* the same for all workers that share their counters */
    uint32_t counters, counter_count; /* how many follow, and how many the context has */
} opal__top_reply;

#endif
