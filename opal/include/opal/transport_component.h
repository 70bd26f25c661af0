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

#define OPAL_TRANSPORT_ABI OPAL_ABI(2, 0)

enum {
    OPAL_GREETING_SIZE = 40,
    OPAL_ANSWER_SIZE = 16,
    OPAL_LINK_SECRET_SIZE = 32,
    OPAL_TRANSFER_KEY_SIZE = 16,
    OPAL_EAGER_LEAST = 64,  /**< no eager limit is lower */
    OPAL_SEND_LEAST = 8448, /**< `send` takes this much, whatever the eager limit */
    OPAL_EXPOSURE_KEY_MAX = 4096
};

/** One transport inside one worker. The front end allocates it. */
typedef struct opal_endpoint {
    opal_module *module; /**< the component's first; the others are its siblings */
    int id;              /**< the worker's */
    unsigned flags;      /**< the worker's */
    int local_ranks;     /**< the worker's */
    /** The OPAL_LINK_SECRET_SIZE random bytes in the worker's address that key its encrypted links.
     * No greeting holds them, and a transport must never send them. */
    const unsigned char *secret;
    /** True in `disconnect` and `close` in a forked child: free memory and close descriptors, but
     *  write nothing to a peer, shut down no socket and remove no name. */
    bool forked;

    /* The transport sets these in `open`. */
    void *state;
    const void *address; /**< valid until `close`; see OPAL_ADDRESS_MAX */
    size_t address_length;
    size_t eager_limit; /**< the longest tagged message that `send` is given */
    /** If not 0, it is given a gathered message as it lies in memory, provided that the pieces have
     *  at least this length on average. The front end copies all others into one buffer. */
    size_t piece_least;
    /** Set this while some link's next message is announced only by a watch. A spinning worker
     *  then checks the watches with every poll, and otherwise a few times a millisecond. The
     *  transport may change it at any time. */
    bool spin_on_watches;
    /** Its `connect` never answers OPAL_PENDING. An incoming connection may then hold messages
     *  already, so it never waits for this side's own attempt. */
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
    bool leads; /**< true on exactly one of the two sides, to break ties */
} opal_link;

/** One side of a bulk transfer. The front end allocates it. */
typedef struct opal_transfer {
    uint64_t id;   /**< the same on both sides; never used twice by one sender */
    void *data;    /**< on the sender, only to be read; NULL if it lies in pieces */
    size_t length; /**< the receiver's is never 0, and is less than the sender's if it truncates */
    unsigned char
        key[OPAL_TRANSFER_KEY_SIZE]; /**< what `offer` wrote; a peer's bytes to the receiver */
    uint64_t scratch[8];             /**< the transport's; zero at first */
    const opal_piece *piece;         /**< opal_transfer_at()'s: the piece that it gave last */
    size_t piece_offset;             /**< and where that starts in the transfer */
} opal_transfer;

/** The bytes of a transfer that lie together from `offset` on, which is below its length. It takes
 *  time for each piece between this call's offset and the last one's. */
static inline opal_piece opal_transfer_at(opal_transfer *transfer, size_t offset) {
    opal_piece run = {transfer->data, transfer->length - offset};
    if (!run.data) {
        while (offset < transfer->piece_offset)
            transfer->piece_offset -= (--transfer->piece)->length;
        while (offset - transfer->piece_offset >= transfer->piece->length)
            transfer->piece_offset += (transfer->piece++)->length;
        offset -= transfer->piece_offset;
        run.data = transfer->piece->data;
        if (run.length > transfer->piece->length - offset)
            run.length = transfer->piece->length - offset;
    }
    run.data = (char *)run.data + offset;
    return run;
}

/** Memory that peers may put to and get from through a transport. The front end allocates it. */
typedef struct opal_exposure {
    void *address;
    size_t length;   /**< never 0 */
    unsigned rights; /**< those of a key in <opal/rma.h> */

    /* The transport sets these in `expose`. */
    void *state;
    const void *key; /**< for the peers' `map`; at most OPAL_EXPOSURE_KEY_MAX bytes */
    size_t key_length;
} opal_exposure;

/** How a transfer has ended. With a bad buffer the link lives on. */
typedef enum opal_transfer_outcome {
    OPAL_TRANSFER_WHOLE,
    OPAL_TRANSFER_BAD_SOURCE, /**< the sender's buffer could not be read */
    OPAL_TRANSFER_BAD_TARGET  /**< the receiver's could not be written */
} opal_transfer_outcome;

enum {
    /** The caller's request can stay pending, so the message may wait for the next `progress`. */
    OPAL_SEND_MAY_HOLD = 1 << 0
};

typedef struct opal_transport_ops {
    /** Prepares the endpoint. After a failure `close` is not called, and the worker goes without
     * the transport; OPAL_ERR_SETTING and OPAL_ERR_NO_MEMORY fail the worker's creation. */
    opal_status (*open)(opal_endpoint *endpoint);
    /** Frees it. Every link has been disconnected. */
    void (*close)(opal_endpoint *endpoint);

    /** Starts a link to the endpoint that published `address`, and never waits for it. Returns
     *  OPAL_OK if it can carry messages now, OPAL_PENDING if opal_link_up() or opal_link_down()
     *  will follow, or else why not: the next transport is then tried, with no `disconnect`.
     *  OPAL_AGAIN means that this process has no descriptor left. The host's call then fails with
     *  opal_last_error(), and the peer is not given up. */
    opal_status (*connect)(opal_link *link, const void *address, size_t length);
    /** Frees a link in any state, and forgets its transfers. When it returns, neither side touches
     *  their buffers any more. What `send` has taken with OPAL_OK should still arrive. */
    void (*disconnect)(opal_link *link);

    /** Sends a header and its bytes, all or nothing; `data` is free on return.
     *    OPAL_OK       it has left: it arrives even if this process makes no further call
     *    OPAL_PENDING  it is held; opal_link_drained() follows once all that is held has left
     *    OPAL_AGAIN    there is no room; the front end tries again after a later `progress`
     *    OPAL_ERR_ARGUMENT  `data` cannot be read; nothing is delivered, and the link lives on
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

    /** Optional, with `piece_least`. A `send` of the `length` bytes in `count` pieces. */
    opal_status (*send_pieces)(opal_link *link, uint64_t header, const opal_piece *pieces,
                               size_t count, size_t length, unsigned flags);

    /** Optional. The id of the peer's process if that is this user's and on this machine, or else
     *  0. The front end then maps its regions, and with `*may_copy` copies to and from others. */
    long (*process)(const opal_link *link, bool *may_copy);

    /* Optional, all five or none: the network's own puts and gets. The front end checks keys and
     * bounds, and conceals memory only once each peer has unmapped it or been disconnected. If
     * `expose` or `map` fails, it serves the accesses through messages. */
    opal_status (*expose)(opal_endpoint *endpoint, opal_exposure *exposure);
    void (*conceal)(opal_endpoint *endpoint, opal_exposure *exposure);
    /** Sets `*passive` if accesses need no call by the peer. `disconnect` ends what is mapped. */
    opal_status (*map)(opal_link *link, const void *key, size_t length, void **mapping,
                       bool *passive);
    void (*unmap)(opal_link *link, void *mapping);
    /** Starts to put or get the transfer's `data`, which is not empty. opal_access_done() follows
     *  from a later `progress`; after a failure the link goes down instead. */
    void (*access)(opal_link *link, void *mapping, uint64_t offset, bool put,
                   opal_transfer *transfer);
} opal_transport_ops;

/* ---- Making links ---- */

/** Writes the greeting that the connecting side sends first. It names this worker, and proves that
 *  it holds the peer's address. */
OPAL_API void opal_link_greet(const opal_link *link, unsigned char greeting[OPAL_GREETING_SIZE]);

/** The `secret` of the peer's endpoints, for the connecting side. It lives as long as the link. */
OPAL_API const unsigned char *opal_link_secret(const opal_link *link);

/** Validates the greeting of an incoming connection.
 *    OPAL_OK     `*link` is this endpoint's and is up; send `answer` back. If its `state` is not
 *                NULL, both sides have connected at once: give up an attempt that is still under
 *                way, and if the link was up already, merge or drop the newcomer.
 *    OPAL_AGAIN  this side's own attempt goes first, or an earlier worker with that id is yet to
 *                be found gone. Keep the connection, unanswered, and ask again in each `progress`
 *                or after an opal_watch_pause(), until the peer closes it.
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

/** A fetch has ended. The front end tells the sender. */
OPAL_API void opal_transfer_done(opal_link *link, opal_transfer *transfer,
                                 opal_transfer_outcome outcome);

/** An `access` has taken effect: a put's bytes are in the peer's memory. */
OPAL_API void opal_access_done(opal_link *link, opal_transfer *transfer);

/* ---- Descriptors ---- */

enum { OPAL_READABLE = 1 << 0, OPAL_WRITABLE = 1 << 1 };

/** A descriptor that the worker watches for a transport, which owns both. It is level-triggered,
 *  and an error or a hang-up is reported as both readable and writable. In a child of fork() each
 *  watched descriptor is replaced by a useless one, so that the child cannot hide its parent's end.
 */
typedef struct opal_watch {
    int fd;
    unsigned events; /**< what is watched now; zero at first, and then set by opal_watch_set() */
    void (*ready)(struct opal_watch *watch, unsigned events);
    void *internal[3];
} opal_watch;

/** Starts, changes or (with 0, which cannot fail) ends a watch. End it before its descriptor is
 *  closed; `ready` is not called after that. */
OPAL_API opal_status opal_watch_set(opal_endpoint *endpoint, opal_watch *watch, unsigned events);

/** Leaves a watch out for some milliseconds, since what it is ready for cannot be done now. */
OPAL_API void opal_watch_pause(opal_endpoint *endpoint, opal_watch *watch);

/** A connection waits that this process has no descriptor or memory for, as opal_last_error() says.
 *  Leave it in the listener's queue, pause that watch, and call this on each failed try. The
 *  receives that its messages might match fail with that cause, and no peer is given up. */
OPAL_API void opal_endpoint_starved(opal_endpoint *endpoint);

OPAL_END_DECLS

#endif
