/* What a transport component provides, and what it may call.
 *
 * A transport moves messages reliably and in order over links, and decides how bulk data travels.
 * The front end does the rest: choosing a transport, matching, flow control, and waiting.
 *
 * Calls on one endpoint never overlap. A transport calls up only from its `progress` or from a
 * watch's `ready`, except for opal_link_greet(), opal_link_answered() and the watch functions. The
 * front end calls none of that endpoint's operations from inside a call up. */
#ifndef OPAL_TRANSPORT_COMPONENT_H
#define OPAL_TRANSPORT_COMPONENT_H

#include <opal/component.h>
#include <opal/worker.h>

OPAL_BEGIN_DECLS

#define OPAL_TRANSPORT_ABI OPAL_ABI(1, 0)

enum {
    OPAL_GREETING_SIZE = 40,
    OPAL_ANSWER_SIZE = 16,
    OPAL_KEY_SIZE = 16,
    OPAL_ROSTER_SIZE = 16384,
    OPAL_EAGER_LEAST = 64 /**< no eager limit is lower */
};

/** One transport inside one worker. The front end allocates it. */
typedef struct opal_endpoint {
    opal_module *module; /**< the component's first; the others are its siblings */
    int id;              /**< the worker's */
    unsigned flags;      /**< the worker's */
    /** True in `disconnect` and `close` in a forked child: free memory and close descriptors, but
     *  write nothing to a peer, shut down no socket and remove no name. */
    bool forked;

    /* The transport sets these in `open`. */
    void *state;
    const void *address; /**< valid until `close`; see OPAL_ADDRESS_MAX */
    size_t address_length;
    size_t eager_limit; /**< the longest message that `send` is given */
    /** While true, a spinning worker looks at the watches on every turn and not only now and then.
     *  The transport may change it at any time. */
    bool spin_on_watches;
    /** Its `connect` never answers OPAL_PENDING. An incoming connection may then hold messages
     *  already, so it is never made to wait. */
    bool links_at_once;
    /** It links the worker to itself alone, which no other transport is asked to. Its `send` takes
     *  any length, since a blocking send to oneself can only be copied. */
    bool to_self;
} opal_endpoint;

/** The tie to one peer. The front end allocates it. */
typedef struct opal_link {
    opal_endpoint *endpoint;
    void *state; /**< the transport's; NULL until it sets it */
    int peer;
} opal_link;

/** One side of a bulk transfer. The front end allocates it. */
typedef struct opal_transfer {
    uint64_t id;   /**< the same on both sides; never used twice by one sender */
    void *data;    /**< on the sender, only to be read */
    size_t length; /**< the receiver's is never 0, and is less than the sender's if it truncates */
    unsigned char key[OPAL_KEY_SIZE]; /**< what `offer` wrote; a peer's bytes to the receiver */
    uint64_t scratch[6];              /**< the transport's; zero at first */
} opal_transfer;

enum {
    /** The caller's request can stay pending, so the message may wait for the next `progress`. */
    OPAL_SEND_MAY_HOLD = 1 << 0
};

typedef struct opal_transport_ops {
    /** Prepares the endpoint. Fails as a component's init does; `close` is then not called. */
    opal_status (*open)(opal_endpoint *endpoint);
    /** Frees it. Every link has been disconnected. */
    void (*close)(opal_endpoint *endpoint);

    /** Starts a link to the endpoint that published `address`, and never waits for it. Returns
     *  OPAL_OK if it can carry messages now, OPAL_PENDING if opal_link_up() or opal_link_down()
     *  will follow, or else why not: the next transport is then tried, with no `disconnect`. */
    opal_status (*connect)(opal_link *link, const void *address, size_t length);
    /** Frees a link in any state, and forgets its transfers. When it returns, neither side touches
     *  their buffers any more. What `send` has taken with OPAL_OK should still arrive. */
    void (*disconnect)(opal_link *link);

    /** Sends a header and its bytes, all or nothing; `data` is free on return.
     *    OPAL_OK       it has left: it arrives even if this process makes no further call
     *    OPAL_PENDING  it is held; opal_link_drained() follows once all that is held has left
     *    OPAL_AGAIN    there is no room; the front end tries again after a later `progress`
     *  There is no other result. If the link is broken, answer OPAL_AGAIN and report it from the
     *  next `progress`. */
    opal_status (*send)(opal_link *link, uint64_t header, const void *data, size_t length,
                        unsigned flags);

    /** Optional. Prepares to send a transfer, and may fill in its key. The front end announces it;
     *  when the peer asks for the data, find it with opal_link_offered(). */
    void (*offer)(opal_link *link, opal_transfer *transfer);
    /** Starts to move an announced transfer into its buffer; opal_transfer_done() follows from a
     *  later `progress`. Many may be under way on a link, and they may finish in any order. */
    void (*fetch)(opal_link *link, opal_transfer *transfer);
    /** Optional. The receiver is done with an offered transfer: stop reading it, and forget it. */
    void (*withdraw)(opal_link *link, opal_transfer *transfer);

    /** Does a bounded amount of work without waiting, and returns whether it did any. It is called
     *  in a tight loop, so with nothing to do it must cost next to nothing. */
    bool (*progress)(opal_endpoint *endpoint);
    /** The worker is about to sleep. Returns false if there is work for `progress` now. Otherwise
     *  promises that a watch fires on an arrival, on room after OPAL_AGAIN, and on a peer's end. */
    bool (*arm)(opal_endpoint *endpoint);

    /** Optional. Whether all that has left would still arrive if the link closed now. A flush
     *  asks again, at growing intervals, until it is so. */
    bool (*settled)(opal_link *link);
    /** Optional. A few words on the link for opal_worker_peer_info(), such as its addresses. */
    void (*describe)(const opal_link *link, char *text, size_t size);
    /** Optional. OPAL_ROSTER_SIZE writable bytes, aligned to 64, that are shared with as many
     *  workers on this machine as possible; or NULL. They may hold anything. A worker that competes
     *  for its core asks the transports that it uses, and counts its turns there. It asks before
     *  each use, so they need only last until the endpoint is next called. It never calls up. */
    void *(*roster)(opal_endpoint *endpoint);
} opal_transport_ops;

/* ---- Making links ---- */

/** Writes the greeting that the connecting side sends first. It names this worker, and proves that
 *  it holds the peer's address. */
OPAL_API void opal_link_greet(const opal_link *link, unsigned char greeting[OPAL_GREETING_SIZE]);

/** Judges the greeting of an incoming connection.
 *    OPAL_OK     `*link` is this endpoint's and is up; send `answer` back. If its `state` is not
 *                NULL, both sides have connected at once: give up an attempt that is still under
 *                way, and if the link was up already, merge or drop the newcomer.
 *    OPAL_AGAIN  this side's own attempt goes first. Keep the connection, unanswered, and ask
 *                again in each `progress` until the peer closes it.
 *    otherwise   drop the connection. */
OPAL_API opal_status opal_endpoint_admit(opal_endpoint *endpoint,
                                         const unsigned char greeting[OPAL_GREETING_SIZE],
                                         unsigned char answer[OPAL_ANSWER_SIZE], opal_link **link);

/** Whether an answer came from the very worker that the link is meant for. */
OPAL_API bool opal_link_answered(const opal_link *link,
                                 const unsigned char answer[OPAL_ANSWER_SIZE]);

/** A pending `connect` has succeeded. */
OPAL_API void opal_link_up(opal_link *link);

/** A pending `connect` has failed, or the link has ended, for the reason in opal_last_error().
 *  Deliver the complete messages first. `disconnect` follows; until then more calls are ignored. */
OPAL_API void opal_link_down(opal_link *link);

/* ---- Moving data ---- */

/** Hands up a message; `data` need stay valid only during the call. Returns false when it is best
 *  to deliver no more in this `progress`: nothing else is awaited, or a fetch should begin first.
 *  Going on is no fault. */
OPAL_API bool opal_link_deliver(opal_link *link, uint64_t header, const void *data, size_t length);

/** Every message for which `send` answered OPAL_PENDING has left. */
OPAL_API void opal_link_drained(opal_link *link);

/** The transfer with this id that is on offer over the link, or NULL. */
OPAL_API opal_transfer *opal_link_offered(opal_link *link, uint64_t id);

/** A fetched transfer is whole in its buffer. The front end tells the sender. */
OPAL_API void opal_transfer_done(opal_link *link, opal_transfer *transfer);

/* ---- Descriptors ---- */

enum { OPAL_READABLE = 1 << 0, OPAL_WRITABLE = 1 << 1 };

/** A descriptor that the worker watches for a transport, which owns both. It is level-triggered,
 *  and an error or a hang-up is reported as both readable and writable. */
typedef struct opal_watch {
    int fd;
    unsigned events; /**< what is watched now; zero at first, and then set by opal_watch_set() */
    void (*ready)(struct opal_watch *watch, unsigned events);
} opal_watch;

/** Starts, changes or (with 0, which cannot fail) ends a watch. End it before its descriptor is
 *  closed; `ready` is not called after that. */
OPAL_API opal_status opal_watch_set(opal_endpoint *endpoint, opal_watch *watch, unsigned events);

OPAL_END_DECLS

#endif
