/* The hooks that a protocol, such as tagged messages, provides to the core. All but `describe` are
 * optional. Incoming messages reach a protocol through the table in wire/kinds.h. */
#ifndef OPAL_MCA_TRANSPORT_CORE_PROTOCOL_H
#define OPAL_MCA_TRANSPORT_CORE_PROTOCOL_H

#include <opal/snapshot.h>

typedef struct opal__peer opal__peer;
typedef struct opal__request opal__request;
typedef struct opal__collector opal__collector;

enum { OPAL_PROTOCOLS_MAX = 4 };

typedef struct opal__protocol {
    /* The core allocates this much zeroed state with each worker and each peer. If a size is 0, the
     * state pointer stays NULL until the protocol allocates its own state on first use. */
    size_t worker_size, peer_size;
    void (*worker_init)(opal_worker *worker);
    void (*peer_init)(opal__peer *peer);
    /* The host is destroying the worker. The links are still up, and a flush follows. */
    opal_status (*close)(opal_worker *worker);
    /* These must not touch the host's requests: in a forked child, a request may be on the stack of
     * a thread that no longer exists. `worker_free` runs after the links have ended and before the
     * endpoints close. `peer_free` also runs for a peer that has gone and is no longer in use. */
    void (*worker_free)(opal_worker *worker);
    void (*peer_free)(opal__peer *peer);

    /* The peer has no link. Complete the requests that need one, except those that `no_sender` and
     * the send queue complete. */
    void (*peer_end)(opal__peer *peer, opal_status failure);
    /* The host has forgotten a peer that has gone: drop its messages. */
    void (*peer_forget)(opal__peer *peer);
    /* A peer that has gone has been given a number in place of the id `former`. */
    void (*peer_renumbered)(opal__peer *peer, int former);
    /* No message can arrive from `id`, which may be OPAL_ANY_PEER. Fail whatever waits for one. */
    void (*no_sender)(opal_worker *worker, int id, opal_status failure);
    /* Whether something waits for a message from OPAL_ANY_PEER. */
    bool (*awaits_any)(opal_worker *worker);
    /* The peer has filled its window. Call opal__window_open() for each channel on which something
     * waits for it. */
    void (*peer_stalled)(opal__peer *peer);

    /* Waits for delivery of the messages that the host was told are sent, or sets the error. */
    opal_status (*flush)(opal_worker *worker, int64_t deadline);
    /* Sets the error if any of those messages has been lost. With `forget`, the reported losses are
     * cleared. */
    opal_status (*report_losses)(opal_worker *worker, bool forget);

    /* Runs the host's callbacks that were due on entry, each with the lock released. The protocol
     * requests this by setting `callbacks.others_due`. */
    void (*run_callbacks)(opal_worker *worker);
    /* A callback, possibly one of this protocol's, has thrown an exception. Keep the remaining
     * callbacks due. */
    void (*unwind_callbacks)(opal_worker *worker);
    /* Like a transport's `arm`, for state that peers change without sending a message. */
    bool (*arm)(opal_worker *worker);

    /* Fills in the rest of the description of one of the protocol's requests, in any state. This
     * hook is required. Returns false for a request that the library made for its own use. */
    bool (*describe)(const opal__request *request, opal_pending *pending);
    /* Sets the error to the cause of a request's failure, or returns false to let the core do
     * it. */
    bool (*explain)(const opal__request *request);
    /* Tries to cancel a request that is neither queued nor held. */
    void (*cancel)(opal__request *request);
    /* Ends the request of a blocking call that must return early. It replaces the default, which
     * cancels the request and, with `by_force`, disconnects its peer. It is called at least once,
     * and then repeatedly until the request is complete. */
    void (*abandon)(opal__request *request, bool by_force);

    /* Adds its unmatched messages, and its requests that wire/ does not hold, to a snapshot. */
    void (*list)(opal_worker *worker, opal__collector *collector);
    /* Timestamps the requests that the fast paths left without a start time, and returns whether
     * there were any. */
    bool (*date)(opal_worker *worker);
    /* Returns the peer that a wait without a request is most likely waiting for, or a negative
     * number. */
    int (*awaited_peer)(opal_worker *worker);
} opal__protocol;

/* Indexed by the protocol numbers in protocols.h. */
extern const opal__protocol *const opal__protocols[OPAL_PROTOCOLS_MAX];

/* Calls a hook of each protocol that has it. */
#define OPAL_EACH_PROTOCOL(hook, ...)                            \
    do {                                                         \
        for (int each_ = 0; each_ < OPAL_PROTOCOLS_MAX; each_++) \
            if (opal__protocols[each_]->hook)                    \
                opal__protocols[each_]->hook(__VA_ARGS__);       \
    } while (0)

#endif
