/* A worker's private state. Unless a header says otherwise, every function of the front end must be
 * called with the worker entered, and so locked if it is thread-safe: see wait/threads.h. */
#ifndef OPAL_MCA_TRANSPORT_CORE_WORKER_H
#define OPAL_MCA_TRANSPORT_CORE_WORKER_H

#include "mca/transport/core/address.h"
#include "mca/transport/core/counters.h"
#include "mca/transport/core/protocol.h"
#include "mca/transport/core/work.h"
#include "mca/transport/wait/state.h"
#include "opal/util/map.h"

#define OPAL_WORKER_PARAMS(P)                                                                     \
    P(size, unexpected_limit, "32m", 4,                                                           \
      "Bytes of messages that each peer may send ahead of their receives, counting 192 more for " \
      "each; past that the sender waits" OPAL_RANGE("4k", "1024g"))                               \
    P(size, bsend_buffer, "32m", 2,                                                               \
      "Size of a worker's own buffer for buffered sends; memory is used only as it fills")        \
    P(duration, close_timeout, "10s", 3,                                                          \
      "How long closing a worker waits for its buffered sends to be delivered" OPAL_LIVE)         \
    P(duration, spin, "auto", 5,                                                                  \
      "How long a waiting worker polls before it sleeps; auto is up to 8 ms for a job's rank "    \
      "that has a core to itself, and at most 50 us otherwise" OPAL_LIVE)
typedef OPAL_CONFIG(OPAL_WORKER_PARAMS) opal__worker_config;

/* The framework's state in one context. */
typedef struct opal__transport_state {
    uint64_t id; /* random; tells opal_top which workers share their counters */
} opal__transport_state;

typedef struct opal__endpoint {
    opal_endpoint base;
    const opal_transport_ops *ops;
    opal_worker *worker;
    bool in_use; /* it has had a link, and so takes part in every poll */
} opal__endpoint;

/* A request's flags. A new request copies them from its worker in one store. See request.h. */
typedef struct opal__request_flags {
    uint8_t notify, protocol, state;
    uint8_t outcome;   /* the status to complete with once its last message has left */
    bool reported;     /* a wait has returned its status to the host */
    bool decided : 1;  /* `outcome` stands even if the link ends first */
    bool refused : 1;  /* it failed before it started */
    bool gathered : 1; /* `data` is an array of pieces */
    bool dated : 1;    /* its `since` is set */
    uint8_t mode;
    uint8_t prefix; /* bytes of a send's `block` that go with its message or its offer */
} opal__request_flags;

/* See peer.h. */
typedef struct opal__peers {
    opal__peer **buckets; /* a hash table by id, with 2^(32 - `shift`) buckets */
    unsigned shift;
    int live;         /* other workers that are in use and have not gone */
    int others, gone; /* how many other workers are known, and how many of them have gone */
    int added;        /* 1 more than the highest id that the host has added */
    /* This many of the job's ranks after our own are known to be past OPAL__UNUSED. */
    int ranks_passed;
    int last_offered; /* the peer to which the last rendezvous offer was sent */
    bool has_had_others;
    bool check_wildcards; /* no peer is live, and a receive from OPAL_ANY_PEER may be waiting */
    opal__list all;
    size_t count;
    uint64_t numbered;     /* how many numbers have been given out */
    opal__map by_instance; /* the numbered peers that have not gone */
    opal__list departed;   /* peers that wait to be freed, the forgotten ones first */
    size_t departed_count, unswept;
    opal__task sweep;
    opal__list connect_failed;
    opal__list looking_up;
    /* When the newest lookup began, and when all are next retried. */
    int64_t lookups_began, next_lookup;
} opal__peers;

/* See shortage.h. */
typedef struct opal__shortage {
    bool starved;    /* a transport cannot accept a waiting connection */
    bool unreported; /* the affected receives have not been failed yet */
    bool warned;
    char cause[256];
} opal__shortage;

/* See callback.h. */
typedef struct opal__callbacks {
    opal__list requests, peers;  /* whose callbacks are due */
    opal__list peers_now;        /* moved here from `peers` for the current run */
    const opal__peer *departing; /* the peer whose callback is running, or NULL */
    bool others_due;             /* a callback for `peers`, or a protocol's callback, is due */
    uintptr_t running;           /* the opal__thread() that is running callbacks, or 0 */
    int protocol, peer;          /* of the request whose callback is running */
    opal_gone_fn *on_gone;
    void *on_gone_arg;
} opal__callbacks;

struct opal_worker {
    /* The opal__thread() that made the last call. Only that thread may take the fast paths. It is 0
     * if the worker is thread-safe or `forked`. */
    uintptr_t owner;
    bool thread_safe;
    bool forked; /* this process is a child of the one that created it */
    opal__request_flags new_request;
    void *protocols[OPAL_PROTOCOLS_MAX];
    opal__peers peers;
    opal__list stalled_peers; /* used by wire/credit.c */
    opal__progress progress;
    opal__callbacks callbacks;
    opal__idle idle;
    opal__threads threads;
    opal__list tracked_arrays; /* used by wait_any.c */
    opal__list queues;         /* used by completion_queue.c */
    opal_piece packed;         /* where wire/pieces.c joins pieces */
    opal__shortage shortage;
    bool warned_of_window;

    opal_framework *framework;
    const opal__worker_config *config; /* as of the last opal__worker_update_config() */
    opal__worker_counters *counters;
    opal__published published;
    opal_worker_options options;
    long process;
    opal__list in_all_workers;
    opal__address self; /* route i belongs to endpoint i */
    opal_watch top;     /* where opal_top connects */
    void *address;
    size_t address_length;
    opal__endpoint endpoints[OPAL_ROUTES_MAX];
};

OPAL_INLINE bool opal__is_owner(const opal_worker *worker) {
    return OPAL_LIKELY(worker->owner == opal__thread());
}

OPAL_INLINE bool opal__is_server(const opal_worker *worker) {
    return worker->options.flags & OPAL_WORKER_SERVER;
}

/* Applies changes to the live settings. It runs once per tick (see opal__tick()) while the worker
 * is in use. */
void opal__worker_update_config(opal_worker *worker);

/* Allocates a zeroed worker or peer, followed by each protocol's state in protocol order. `states`
 * is the offset of the array of state pointers. A protocol whose state has size 0 gets NULL. */
void *opal__allocate_with_protocols(size_t size, size_t states, bool for_peer);

#endif
