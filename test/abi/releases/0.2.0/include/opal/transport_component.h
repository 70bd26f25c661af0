/** @file
 *  The interface of a transport component, and the functions that a transport may call.
 *
 *  A transport moves messages reliably and in order over links, and decides how bulk data travels.
 *  The front end, which is libopal's side of this interface, does the rest: choosing a transport,
 *  matching, flow control and waiting.
 *
 *  Calls on one endpoint never overlap. A transport may call the functions here (upcalls) only from
 *  its `progress` or from a watch's `ready`, except for opal_link_greet(), opal_link_answered() and
 *  the watch functions. The front end calls none of the endpoint's operations during an upcall. */
#ifndef OPAL_TRANSPORT_COMPONENT_H
#define OPAL_TRANSPORT_COMPONENT_H

#include <opal/component.h>
#include <opal/worker.h>

OPAL_BEGIN_DECLS

/** The version of this interface, for OPAL_COMPONENT(). */
#define OPAL_TRANSPORT_ABI OPAL_ABI(2, 0)

/** Sizes in bytes. */
enum {
    OPAL_GREETING_SIZE = 40,     /**< The greeting that opens a connection. */
    OPAL_ANSWER_SIZE = 16,       /**< The answer to a greeting. */
    OPAL_LINK_SECRET_SIZE = 32,  /**< The size of opal_endpoint::secret. */
    OPAL_TRANSFER_KEY_SIZE = 16, /**< The size of opal_transfer::key. */
    OPAL_EAGER_LEAST = 64,       /**< The lowest eager limit. */
    OPAL_SEND_LEAST = 8448,      /**< What `send` must accept, whatever the eager limit. */
    OPAL_EXPOSURE_KEY_MAX = 4096 /**< The longest opal_exposure::key. */
};

/** One transport inside one worker. The front end allocates it. */
typedef struct opal_endpoint {
    opal_module *module; /**< The component's first module; the others are its siblings. */
    int id;              /**< The worker's id. */
    unsigned flags;      /**< The worker's flags. */
    int local_ranks;     /**< The worker's opal_worker_options::local_ranks. */
    int peers;           /**< The worker's opal_worker_options::peers: the size of its job, or 0. */
    /** The OPAL_LINK_SECRET_SIZE random bytes in the worker's address that key its encrypted links.
     *  No greeting contains them, and a transport must never send them. */
    const unsigned char *secret;
    /** True when `disconnect` and `close` run in a forked child. Free memory and close file
     *  descriptors then, but write nothing to a peer, shut down no socket and remove no name. */
    bool forked;

    /* The transport sets these in `open`. */
    void *state;           /**< For the transport's own use. */
    const void *address;   /**< The endpoint's address, valid until `close`. */
    size_t address_length; /**< Its length in bytes; see OPAL_ADDRESS_MAX. */
    size_t eager_limit;    /**< The longest tagged message that is passed to `send`. */
    /** If not 0, the transport gets a gathered message in its pieces when their average length is
     *  at least this. The front end copies all other gathered messages into one buffer. */
    size_t piece_least;
    /** Set this while only a watch can announce some link's next message. A spinning worker then
     *  checks the watches on every poll, instead of a few times a millisecond. The transport may
     *  change it at any time. */
    bool spin_on_watches;
    /** Set this if `connect` never returns OPAL_PENDING. An incoming connection may then already
     *  hold messages, so it never waits for this side's own attempt. */
    bool links_at_once;
    /** Set this if the transport links the worker only to itself; no other transport is asked to do
     *  that. Its `send` must accept any length, because a blocking send to oneself can only be
     *  copied. */
    bool to_self;
} opal_endpoint;

/** The connection to one peer. The front end allocates it. */
typedef struct opal_link {
    opal_endpoint *endpoint; /**< The endpoint that carries the link. */
    void *state;             /**< For the transport's own use; initially NULL. */
    int peer;                /**< The peer's id. */
    bool leads;              /**< True on exactly one of the two sides, to break ties. */
} opal_link;

/** One side of a bulk transfer, such as the data of a rendezvous. The front end allocates it. */
typedef struct opal_transfer {
    uint64_t id; /**< The same on both sides. A sender never reuses an id. */
    void *data;  /**< The buffer, which a sender only reads; NULL if it is in pieces. */
    /** The bytes to move. On the receiver it is never 0, and is less than the sender's if the
     *  message is truncated. */
    size_t length;
    /** What `offer` wrote. On the receiver these bytes come from the peer. */
    unsigned char key[OPAL_TRANSFER_KEY_SIZE];
    uint64_t scratch[8];     /**< For the transport's own use; initially zero. */
    const opal_piece *piece; /**< The piece that opal_transfer_at() returned last. */
    size_t piece_offset;     /**< The offset of `piece` in the transfer. */
} opal_transfer;

/** Returns the contiguous bytes of a transfer that start at `offset`, which must be below its
 *  length. The time is linear in the number of pieces between this offset and the previous
 *  call's. */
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
    void *address;   /**< The start of the memory. */
    size_t length;   /**< Its length in bytes; never 0. */
    unsigned rights; /**< OPAL_KEY_READ, OPAL_KEY_WRITE or both. */

    /* The transport sets these in `expose`. */
    void *state;       /**< For the transport's own use. */
    const void *key;   /**< The bytes that peers pass to `map`. */
    size_t key_length; /**< Their number; at most OPAL_EXPOSURE_KEY_MAX. */
} opal_exposure;

/** How a transfer ended. A bad buffer does not break the link. */
typedef enum opal_transfer_outcome {
    OPAL_TRANSFER_WHOLE,      /**< All the data arrived. */
    OPAL_TRANSFER_BAD_SOURCE, /**< The sender's buffer could not be read. */
    OPAL_TRANSFER_BAD_TARGET  /**< The receiver's buffer could not be written. */
} opal_transfer_outcome;

/** Flags for opal_transport_ops::send. */
enum {
    /** The caller's request can stay pending, so the message may wait for the next `progress`. */
    OPAL_SEND_MAY_HOLD = 1 << 0
};

/** The operations of a transport component.
 *
 *  `expose`, `conceal`, `map`, `unmap` and `access` offer the network's own puts and gets. Provide
 *  all five or none. The front end checks keys and bounds. If `expose` or `map` fails, it serves
 *  the accesses through messages. */
typedef struct opal_transport_ops {
    /** Prepares the endpoint. After a failure `close` is not called, and the worker runs without
     *  this transport, except that OPAL_ERR_SETTING and OPAL_ERR_NO_MEMORY fail the worker's
     *  creation. */
    opal_status (*open)(opal_endpoint *endpoint);
    /** Frees the endpoint's state. Every link has been disconnected. */
    void (*close)(opal_endpoint *endpoint);

    /** Starts a link to the endpoint that published `address`, without blocking. It returns:
     *  - OPAL_OK if the link can carry messages now;
     *  - OPAL_PENDING if opal_link_up() or opal_link_down() will follow;
     *  - OPAL_AGAIN if this process has no file descriptor left. The host's call then fails with
     *    opal_last_error(), but the peer does not count as gone;
     *  - any other status to have the next transport tried, with no call of `disconnect`. */
    opal_status (*connect)(opal_link *link, const void *address, size_t length);
    /** Frees a link in any state, and forgets its transfers. When it returns, neither side may
     *  touch their buffers any more. Messages for which `send` returned OPAL_OK should still
     *  arrive. */
    void (*disconnect)(opal_link *link);

    /** Sends a header and its data, either completely or not at all. `data` may be reused on
     *  return. The only results are:
     *  - OPAL_OK: the message has left, and arrives even if this process makes no further call;
     *  - OPAL_PENDING: the transport holds the message, and calls opal_link_drained() once all held
     *    messages have left;
     *  - OPAL_AGAIN: there is no room, and the front end retries after a later `progress`;
     *  - OPAL_ERR_ARGUMENT: `data` cannot be read. Nothing is delivered, and the link stays up.
     *
     *  If the link is broken, return OPAL_AGAIN and report the failure from the next `progress`. */
    opal_status (*send)(opal_link *link, uint64_t header, const void *data, size_t length,
                        unsigned flags);

    /** Prepares to send a transfer, and may fill in its key (optional). The front end announces the
     *  transfer. When the peer asks for the data, find it with opal_link_offered(). */
    void (*offer)(opal_link *link, opal_transfer *transfer);
    /** Starts to move an announced transfer into its buffer. Call opal_transfer_done() from a later
     *  `progress`. Many transfers may be in progress on a link, and may finish in any order. */
    void (*fetch)(opal_link *link, opal_transfer *transfer);
    /** Stops reading an offered transfer and forgets it, once the receiver is done (optional). */
    void (*withdraw)(opal_link *link, opal_transfer *transfer);

    /** Does a bounded amount of work without blocking, and returns whether it did any. It is called
     *  in a tight loop, so it must be very cheap when there is nothing to do. */
    bool (*progress)(opal_endpoint *endpoint);
    /** Prepares for the worker to sleep, or returns false if `progress` has work now. Returning
     *  true promises that a watch fires when a message arrives, when there is room after
     *  OPAL_AGAIN, and when a peer goes. */
    bool (*arm)(opal_endpoint *endpoint);

    /** Returns whether everything that has left would still arrive if the link closed now
     *  (optional). A flush asks again, at growing intervals, until the answer is true. */
    bool (*settled)(opal_link *link);
    /** Writes a short description of the link, such as its addresses, for opal_worker_peer_info()
     *  (optional). */
    void (*describe)(const opal_link *link, char *text, size_t size);

    /** Works like `send`, for `length` bytes in `count` pieces (optional, with
     *  opal_endpoint::piece_least). */
    opal_status (*send_pieces)(opal_link *link, uint64_t header, const opal_piece *pieces,
                               size_t count, size_t length, unsigned flags);

    /** Returns the peer's process id if it is this user's and on this machine, and otherwise 0
     *  (optional). The front end then maps the peer's regions. If `*may_copy` is set, it also has
     *  the kernel copy to and from regions that it cannot map. */
    long (*process)(const opal_link *link, bool *may_copy);

    /** Makes memory accessible to peers, and sets the exposure's `state` and key. */
    opal_status (*expose)(opal_endpoint *endpoint, opal_exposure *exposure);
    /** Undoes `expose`. It is called only after each peer has unmapped or been disconnected. */
    void (*conceal)(opal_endpoint *endpoint, opal_exposure *exposure);
    /** Opens a peer's exposure from its key. It sets `*passive` if accesses need no call by the
     *  peer. `disconnect` ends all of a link's mappings. */
    opal_status (*map)(opal_link *link, const void *key, size_t length, void **mapping,
                       bool *passive);
    /** Undoes `map`. */
    void (*unmap)(opal_link *link, void *mapping);
    /** Starts to put or get the transfer's `data`, which is not empty. Call opal_access_done() from
     *  a later `progress` or, after a failure, opal_link_down(). */
    void (*access)(opal_link *link, void *mapping, uint64_t offset, bool put,
                   opal_transfer *transfer);
} opal_transport_ops;

/* ---- Making links ---- */

/** Writes the greeting that the connecting side sends first. The greeting identifies this worker,
 *  and proves that it has the peer's address. */
OPAL_API void opal_link_greet(const opal_link *link, unsigned char greeting[OPAL_GREETING_SIZE]);

/** Returns the peer's opal_endpoint::secret, for the connecting side. The bytes live as long as the
 *  link. */
OPAL_API const unsigned char *opal_link_secret(const opal_link *link);

/** Validates the greeting of an incoming connection. The result says what to do:
 *  - OPAL_OK: `*link` belongs to this endpoint and is up. Send `answer` back. If the link's `state`
 *    is not NULL, both sides connected at once. Abandon an attempt that is still in progress or, if
 *    the link was already up, merge or drop the new connection.
 *  - OPAL_AGAIN: this side's own attempt goes first, or an earlier worker with that id has not yet
 *    been found gone. Keep the connection unanswered, and call again in each `progress` or after an
 *    opal_watch_pause(), until the peer closes it.
 *  - Any other status: drop the connection. */
OPAL_API opal_status opal_endpoint_admit(opal_endpoint *endpoint,
                                         const unsigned char greeting[OPAL_GREETING_SIZE],
                                         unsigned char answer[OPAL_ANSWER_SIZE], opal_link **link);

/** Returns whether an answer came from the worker that the link is meant for. */
OPAL_API bool opal_link_answered(const opal_link *link,
                                 const unsigned char answer[OPAL_ANSWER_SIZE]);

/** Reports that a pending `connect` has succeeded. */
OPAL_API void opal_link_up(opal_link *link);

/** Reports that a pending `connect` has failed or a link has ended, for the reason in
 *  opal_last_error(). Deliver all complete messages first. `disconnect` follows, and further calls
 *  are ignored until then. */
OPAL_API void opal_link_down(opal_link *link);

/* ---- Moving data ---- */

/** Delivers a received message to the front end. `data` needs to be valid only during the call.
 *  Returns false if it is best to deliver no more in this `progress`, because nothing else is
 *  awaited or a fetch should start first. Delivering more is still allowed. */
OPAL_API bool opal_link_deliver(opal_link *link, uint64_t header, const void *data, size_t length);

/** Reports that every message for which `send` returned OPAL_PENDING has left. */
OPAL_API void opal_link_drained(opal_link *link);

/** Returns the transfer with this id that is offered over the link, or NULL. */
OPAL_API opal_transfer *opal_link_offered(opal_link *link, uint64_t id);

/** Reports that a `fetch` has ended. The front end tells the sender. */
OPAL_API void opal_transfer_done(opal_link *link, opal_transfer *transfer,
                                 opal_transfer_outcome outcome);

/** Reports that an `access` has taken effect. For a put, the bytes must be in the peer's memory. */
OPAL_API void opal_access_done(opal_link *link, opal_transfer *transfer);

/* ---- Descriptors ---- */

/** The events of a watch. */
enum {
    OPAL_READABLE = 1 << 0, /**< The file descriptor is readable. */
    OPAL_WRITABLE = 1 << 1  /**< The file descriptor is writable. */
};

/** A file descriptor that the worker watches for a transport. The transport owns the watch and the
 *  descriptor. A watch is level-triggered, and reports an error or a hang-up as both readable and
 *  writable. In a child of fork() each watched descriptor is replaced by a dummy, so that the child
 *  cannot hide its parent's exit from peers. */
typedef struct opal_watch {
    int fd;          /**< The file descriptor. */
    unsigned events; /**< The events being watched; initially zero, then set by opal_watch_set(). */
    /** Called with the events that have occurred. */
    void (*ready)(struct opal_watch *watch, unsigned events);
    void *internal[3]; /**< Private to libopal. */
} opal_watch;

/** Starts, changes or ends a watch. An `events` of 0 ends the watch and cannot fail; `ready` is not
 *  called afterwards. End a watch before closing its file descriptor. */
OPAL_API opal_status opal_watch_set(opal_endpoint *endpoint, opal_watch *watch, unsigned events);

/** Suspends a watch for some milliseconds, when its event cannot be handled now. */
OPAL_API void opal_watch_pause(opal_endpoint *endpoint, opal_watch *watch);

/** Reports that an incoming connection cannot be accepted for lack of a file descriptor or memory.
 *  opal_last_error() gives the cause. Leave the connection in the listener's queue, pause that
 *  watch, and call this after each failed attempt. Receives that the connection's messages might
 *  match fail with that cause, but no peer counts as gone. */
OPAL_API void opal_endpoint_starved(opal_endpoint *endpoint);

OPAL_END_DECLS

#endif
