/* What a protocol, such as tagged messages, gives the core. All hooks are optional. Its messages
 * reach it through the table in wire/kinds.h. */
#ifndef OPAL_MCA_TRANSPORT_CORE_PROTOCOL_H
#define OPAL_MCA_TRANSPORT_CORE_PROTOCOL_H

#include <opal/snapshot.h>

typedef struct opal__peer opal__peer;
typedef struct opal__request opal__request;
typedef struct opal__collector opal__collector;

enum { OPAL_PROTOCOLS_MAX = 4 };

typedef struct opal__protocol {
    /* The core allocates this much zeroed state with each worker and with each peer. With 0 the
     * place for it holds NULL, until the protocol is first used and makes its own. */
    size_t worker_size, peer_size;
    void (*worker_init)(opal_worker *worker);
    void (*peer_init)(opal__peer *peer);
    /* The host is destroying the worker, which still has its links and is flushed next. */
    opal_status (*close)(opal_worker *worker);
    /* These touch no request of the host's: in a forked child one may lie on a thread's stack that
     * is gone. The first runs when the links have ended, and the endpoints are still open.
     * The second also runs for a peer that has gone and is no longer in use. */
    void (*worker_free)(opal_worker *worker);
    void (*peer_free)(opal__peer *peer);

    /* The peer has no link. Complete the requests that need one, except for those that
     * `no_sender` and the send queue see to. */
    void (*peer_end)(opal__peer *peer, opal_status failure);
    /* The host has forgotten a peer that has gone: drop its messages. */
    void (*peer_forget)(opal__peer *peer);
    /* A peer that has gone has a number now, in place of that id. */
    void (*peer_renumbered)(opal__peer *peer, int former);
    /* No message can come from that id, which may be OPAL_ANY_PEER. Fail what waits for one. */
    void (*no_sender)(opal_worker *worker, int id, opal_status failure);
    /* Whether something waits for a message from OPAL_ANY_PEER. */
    bool (*awaits_any)(opal_worker *worker);
    /* The peer has filled its window. Call opal__window_open() for the channels that are awaited.
     */
    void (*peer_stalled)(opal__peer *peer);

    /* Waits for the messages that the protocol has taken over from the host, or sets the error. */
    opal_status (*flush)(opal_worker *worker, int64_t deadline);
    /* Sets the error if any such message was lost since it was last told to `forget`. */
    opal_status (*report_losses)(opal_worker *worker, bool forget);

    /* Runs the host's functions that were due when it was called, each with the lock released. The
     * protocol asks for this with `callbacks.others_due`. */
    void (*run_callbacks)(opal_worker *worker);
    /* An exception has left a callback, perhaps one of these. Leave the rest due. */
    void (*unwind_callbacks)(opal_worker *worker);
    /* As a transport's `arm`, for what peers change without a message. */
    bool (*arm)(opal_worker *worker);

    /* Completes the description of one of its requests, in any state; every protocol has this.
     * Returns false if the library has made the request for its own use. */
    bool (*describe)(const opal__request *request, opal_pending *pending);
    /* Sets the cause of a request's failure as the error, or leaves that to the core with false. */
    bool (*explain)(const opal__request *request);
    /* Tries to cancel a request that is neither queued nor held. */
    void (*cancel)(opal__request *request);
    /* Takes the place of cancelling, and of disconnecting its peer `by_force`, for the request of a
     * blocking call that is to end early. It is called at least once, and until that is complete.
     */
    void (*abandon)(opal__request *request, bool by_force);

    /* Adds its unmatched messages, and its requests that wire/ does not hold, to a snapshot. */
    void (*list)(opal_worker *worker, opal__collector *collector);
    /* Dates the requests that its fast paths have not, and returns whether there were any. */
    bool (*date)(opal_worker *worker);
    /* The peer that a wait which names no request is most likely for, or a negative number. */
    int (*awaited_peer)(opal_worker *worker);
} opal__protocol;

/* By the numbers in protocols.h. */
extern const opal__protocol *const opal__protocols[OPAL_PROTOCOLS_MAX];

/* Calls a hook of each protocol that has it. */
#define OPAL_EACH_PROTOCOL(hook, ...)                            \
    do {                                                         \
        for (int each_ = 0; each_ < OPAL_PROTOCOLS_MAX; each_++) \
            if (opal__protocols[each_]->hook)                    \
                opal__protocols[each_]->hook(__VA_ARGS__);       \
    } while (0)

#endif
