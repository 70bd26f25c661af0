/* What a protocol, such as tagged messages, gives the core. One that has requests needs `send` and
 * `cancel`; all other hooks are optional. Its messages reach it through the table in wire/kinds.h.
 */
#ifndef OPAL_MCA_TRANSPORT_CORE_PROTOCOL_H
#define OPAL_MCA_TRANSPORT_CORE_PROTOCOL_H

#include <opal/worker.h>

typedef struct opal__peer opal__peer;
typedef struct opal__request opal__request;

enum { OPAL_PROTOCOLS_MAX = 4 };

typedef struct opal__protocol {
    /* The core allocates this much zeroed state with each worker and with each peer. */
    size_t worker_size, peer_size;
    void (*worker_init)(opal_worker *worker);
    void (*peer_init)(opal__peer *peer);
    /* These touch no request: in a forked child one may lie on a thread's stack that is gone. */
    void (*worker_free)(opal_worker *worker);
    void (*peer_free)(opal__peer *peer);

    /* The peer has no link. Complete the requests that need one, except for those that
     * `no_sender` and the send queue see to. */
    void (*peer_end)(opal__peer *peer, opal_status failure);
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

    /* Hands a request from the send queue to the transport, and answers as that does. `bits` go
     * into the header. Unless it is `eager`, the request is the protocol's again once it has left.
     */
    opal_status (*send)(opal__peer *peer, opal__request *request, bool eager, uint64_t bits,
                        unsigned flags);
    /* Tries to cancel a request in one of the protocol's own states. */
    void (*cancel)(opal__request *request);
} opal__protocol;

/* By the numbers in protocols.h; the rest are NULL. */
extern const opal__protocol *const opal__protocols[OPAL_PROTOCOLS_MAX];

/* Calls a hook of each protocol that has it. */
#define OPAL_EACH_PROTOCOL(hook, ...)                                   \
    do {                                                                \
        for (int each_ = 0; each_ < OPAL_PROTOCOLS_MAX; each_++)        \
            if (opal__protocols[each_] && opal__protocols[each_]->hook) \
                opal__protocols[each_]->hook(__VA_ARGS__);              \
    } while (0)

#endif
