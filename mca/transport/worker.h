/* The inside of a worker, and what the front end's files ask of each other.
 *
 * Whatever a transport's call up cannot finish, since it must not call that transport back, it
 * leaves as a chore of the peer. opal__worker_tend() does the chores after the transport has
 * returned. Every function here needs the worker's lock. */
#ifndef OPAL_MCA_TRANSPORT_WORKER_H
#define OPAL_MCA_TRANSPORT_WORKER_H

#include "mca/transport/address.h"
#include "mca/transport/match.h"
#include "mca/transport/poller.h"
#include "mca/transport/space.h"
#include "mca/transport/spin.h"
#include "opal/util/clock.h"
#include "opal/util/status.h"

#include <pthread.h>
#include <stdatomic.h>

#define OPAL_WORKER_PARAMS(P)                                                                     \
    P(size, unexpected_limit, "32m", 4,                                                           \
      "Bytes of messages that each peer may send ahead of their receives, counting 192 more for " \
      "each; past that the sender waits" OPAL_RANGE("4k", "1024g"))                               \
    P(size, bsend_buffer, "32m", 2,                                                               \
      "Size of a worker's own buffer for buffered sends; memory is used only as it fills")        \
    P(duration, close_timeout, "10s", 3,                                                          \
      "How long closing a worker waits for its buffered sends to be delivered")                   \
    P(duration, spin, "auto", 5,                                                                  \
      "How long a waiting worker polls before it sleeps; auto is up to 8 ms for a job's rank "    \
      "that "                                                                                     \
      "has a core to itself, and at most 50 us otherwise")
typedef OPAL_CONFIG(OPAL_WORKER_PARAMS) opal__worker_config;

/* ---- The protocol between front ends ----
 *
 * A header is a kind (4 bits), a channel (28) and a tag (32). Only the first two kinds are
 * matched, keep their order, and use up the window; the rest pass them by, with one number each.
 */
typedef enum opal__kind {
    OPAL__EAGER,     /* the message itself */
    OPAL__OFFER,     /* id, length, key: a message to fetch */
    OPAL__FETCHED,   /* id: the offer was received */
    OPAL__CANCEL,    /* id, under the offer's envelope: drop the offer unless it is matched */
    OPAL__CANCELLED, /* id: it was dropped */
    OPAL__CREDIT,    /* bytes of the window that are free again */
    OPAL__STALLED,   /* bytes that the next message needs, and the window lacks */
    OPAL__BARRIER    /* 0, or 1 more than a rank that has gone */
} opal__kind;

enum {
    OPAL_OFFER_SIZE = 16 + OPAL_KEY_SIZE,
    OPAL_MESSAGE_COST = 192 /* what a message takes of the window, beyond its eager bytes */
};

OPAL_INLINE uint64_t opal__header(opal__kind kind, opal_envelope envelope) {
    return (uint64_t)kind << 60 | (uint64_t)(unsigned)envelope.channel << 32 |
           (unsigned)envelope.tag;
}

OPAL_INLINE opal__kind opal__kind_of(uint64_t header) {
    return (opal__kind)(header >> 60);
}

OPAL_INLINE opal_envelope opal__envelope(int peer, uint64_t header) {
    return (opal_envelope){peer, (int)(header & INT_MAX), (int)(header >> 32 & OPAL_CHANNEL_MAX)};
}

/* ---- Requests and messages ---- */

typedef enum opal__step {
    OPAL__UNDER_WAY, /* past cancelling, in some list of its peer */
    OPAL__QUEUED,    /* a send, in its peer's `queued` */
    OPAL__OFFERED,   /* a send, in the worker's `offered` */
    OPAL__POSTED     /* a receive, in the worker's `posted` */
} opal__step;

/* An opal_request, as the library sees it. Its first 128 bytes serve a small message. */
typedef struct __attribute__((may_alias)) opal__request {
    opal_status status;
    opal_received received;
    opal_worker *worker;
    struct {
        uint8_t step;
        uint8_t outcome; /* the status that it gets once its last message has left */
        bool has_callback, buffered, synchronous, reported;
        bool fetched : 1, cancelling : 1, copied : 1 /* eager, however long */;
        bool refused;
    } is;
    void *data;
    size_t length; /* a send's, or a receive's capacity */
    opal__pattern place;
    opal_done_fn *done;
    void *arg;
    opal__list to_cancel;
    opal_transfer transfer;
} opal__request;

_Static_assert(sizeof(opal__request) <= sizeof(opal_request) &&
                   offsetof(opal__request, received) == offsetof(opal_request, received),
               "the public request has room for ours");

OPAL_INLINE opal__request *opal__request_at(opal__list *node) {
    return OPAL_CONTAINER(node, opal__request, place.entry.order);
}

/* A message that came before its receive. A larger one is allocated with room for all its bytes. */
struct opal_message {
    opal__matchable place;
    struct opal__peer *peer;
    size_t length;
    uint64_t offer;          /* its id; 0 for an eager message */
    unsigned char bytes[32]; /* the data, or an offer's key */
};

_Static_assert(sizeof(opal_message) <= OPAL_MESSAGE_COST, "the window bounds the memory");

OPAL_INLINE opal_message *opal__message_at(opal__list *node) {
    return OPAL_CONTAINER(node, opal_message, place.entry.order);
}

/* Its `bytes`, for however many it has. */
OPAL_INLINE void *opal__message_bytes(opal_message *message) {
    return (char *)message + offsetof(opal_message, bytes);
}

/* ---- Peers and workers ---- */

typedef struct opal__endpoint {
    opal_endpoint base;
    const opal_transport_ops *ops;
    opal_worker *worker;
    bool in_use; /* it has had a link or work, and so is polled on every turn */
} opal__endpoint;

typedef enum opal__phase {
    OPAL__UNUSED,
    OPAL__CONNECTING,
    OPAL__REFUSED, /* the attempt has failed, and the next transport is due */
    OPAL__DOUBTED, /* all have failed, but a connection from the peer may still be waiting */
    OPAL__LINKED,
    OPAL__BROKEN, /* the link has ended, and its requests are yet to fail */
    OPAL__GONE
} opal__phase;

typedef struct opal__peer {
    opal_link link; /* its endpoint is NULL while no transport holds it */
    opal_worker *worker;
    opal__phase phase;
    bool holding; /* the transport has taken messages that have not left */
    opal_status (*send)(opal_link *, uint64_t, const void *, size_t, unsigned);
    size_t direct;   /* messages shorter than this skip the queue; 0 while it is not empty */
    int64_t credit;  /* what is left of the peer's window */
    int64_t owed;    /* what the peer's messages have freed of ours, and it has not been told */
    int64_t owed_at; /* how much that may be before it is a chore */
    uint64_t messages_sent, bytes_sent, messages_received, bytes_received;
    opal__list held;   /* requests that are complete once the transport has drained */
    opal__list queued; /* sends that wait for the link, the window or room */
    opal__list to_fetch, fetching, to_confirm; /* the steps of a matched offer */
    opal__list to_withdraw;                    /* sends whose offers have been answered */
    opal__list to_cancel;                      /* sends, by their `to_cancel` */
    opal__list cancelled;                      /* messages whose sender is yet to be told */
    opal__list in_chores, in_news;

    size_t eager_limit;
    int64_t kept;          /* what its unexpected messages take of our window */
    bool said_stalled;     /* we have, and no credit has come since */
    size_t held_buffered;  /* buffered sends that the transport holds */
    size_t buffered, lost; /* its share of the worker's */
    uint64_t barrier_out;  /* 0, or 1 more than the number to send */
    uint64_t barrier_in;   /* likewise, as received */

    opal__card card; /* its window is 0 until the peer is known by address or greeting */
    void *address;
    size_t address_length;
    unsigned tried;               /* bit i: endpoint i */
    const opal__endpoint *chosen; /* the one that links it, or did */
    int64_t doubted_since;        /* the first look while in doubt, or 0 */
    opal_status failure;
    bool announced;
    char *attempts, *reason; /* why transports failed to connect, and why it is gone; or NULL */
} opal__peer;

struct opal_worker {
    opal__peer **peers; /* by id; NULL for one that has not been needed */
    size_t capacity, unlocked_capacity;
    bool shared; /* created thread-safe */
    bool fresh_chores;
    bool calling; /* a callback is running */
    int64_t tick; /* opal__tick() at the last look at the descriptors */
    opal__match_queue posted, unexpected;
    opal__list spare;    /* small messages that are free */
    opal__list chores;   /* peers */
    opal__list finished; /* requests whose callbacks are due */
    opal__list news;     /* peers whose end is yet to be announced */
    uint64_t activity;   /* rises whenever anything happens */
    size_t polled_count;
    opal__endpoint *polled[OPAL_ROUTES_MAX];
    opal__spin spin;
    uint64_t idle_activity;        /* `activity` when `spin` began to count idle time */
    int64_t timed_out_at;          /* when the last long wait ended, if it timed out; else 0 */
    int waits;                     /* long ones that are under way */
    unsigned empty_polls;          /* by calls that do not wait */
    int64_t next_epoll, epoll_gap; /* when a spinning worker next checks its descriptors */

    opal__match_queue offered; /* sends, under their peer and id */
    uint64_t last_offer;
    opal__list claimed; /* messages */
    struct opal__slab *slabs;

    int count;              /* 1 more than the highest id */
    int others, live, gone; /* peers but itself: known, in use and not gone, and gone */
    int next_to_watch;      /* no peer below it is unused */
    int doubted;
    bool wildcards_at_risk; /* no peer is live, and a wildcard receive may be posted */
    bool warned_of_window;
    opal_gone_fn *on_gone;
    void *on_gone_arg;

    opal__space space;
    void *own_buffer;
    bool has_space;
    size_t buffered, lost; /* messages in the buffer, and those lost since the last flush */

    pthread_mutex_t lock;
    pthread_cond_t changed;
    int followers;         /* threads that wait on `changed` while one drives */
    atomic_int contenders; /* threads that wait for `lock` at the start of a call */
    bool driving, asleep, host_asleep;
    pthread_t host;
    /* A thread-safe worker's descriptor: `poller`, and kicks that no waiting thread takes away. */
    opal__poller *host_poller;
    opal_watch host_watch;
    uint64_t host_activity; /* `activity` when the host armed */
    bool host_kicked;
    atomic_bool woken;

    opal_framework *framework;
    const opal__worker_config *config;
    opal_worker_options options;
    long process;
    opal__poller *poller;
    opal__address self; /* route i is endpoint i's */
    void *address;
    size_t address_length;
    opal__endpoint endpoints[OPAL_ROUTES_MAX];
};

OPAL_INLINE opal__endpoint *opal__peer_endpoint(const opal__peer *peer) {
    return (opal__endpoint *)peer->link.endpoint;
}

/* The peer with that id if it has been needed before; any id may be asked for. */
OPAL_INLINE opal__peer *opal__peer_find(const opal_worker *worker, int id) {
    return (unsigned)id < worker->capacity ? worker->peers[id] : NULL;
}

/* An eager message must fit the window even while credit is on its way back. */
OPAL_INLINE size_t opal__peer_eager_most(const opal__peer *peer) {
    uint64_t most = (uint64_t)(peer->card.window / 2 - OPAL_MESSAGE_COST);
    return most < SIZE_MAX / 2 ? (size_t)most : SIZE_MAX / 2;
}

/* The same before the lock is taken: NULL for every id if the worker is thread-safe. */
OPAL_INLINE opal__peer *opal__peer_unlocked(const opal_worker *worker, int id) {
    return OPAL_LIKELY((unsigned)id < worker->unlocked_capacity) ? worker->peers[id] : NULL;
}

OPAL_INLINE void opal__peer_chore(opal__peer *peer) {
    peer->worker->fresh_chores = true;
    if (opal__list_empty(&peer->in_chores))
        opal__list_append(&peer->worker->chores, &peer->in_chores);
}

/* ---- peer.c ---- */

OPAL_INLINE const char *opal__peer_reason(const opal__peer *peer) {
    return peer->reason ? peer->reason : "out of memory";
}

/* The peer with that id, made if the worker knows of it. */
opal_status opal__peer_get(opal_worker *worker, int id, opal__peer **peer);

/* The peer whose card this is, made if need be. */
opal_status opal__peer_meet(opal_worker *worker, const opal__card *card, opal__peer **met);

/* Reads a peer's address, looking it up if need be. */
opal_status opal__peer_address(opal__peer *peer, opal__address *address);

/* Gives up a peer for good, and fails what waits for it. The reason is in its `reason`. */
void opal__peer_bury(opal__peer *peer, opal_status failure);

/* Sets the error for a peer that has gone, or for all with OPAL_ANY_PEER, and gives its status. */
opal_status opal__peer_failure(const opal_worker *worker, int id);

/* For a wildcard: makes sure that one peer is watched, so that the last one's end is noticed.
 * Returns false if no message can come any more. */
bool opal__peers_remain(opal_worker *worker);

void opal__peer_free(opal__peer *peer);

/* ---- link.c ---- */

/* opal__peer_get(), and starts to link an unused peer. */
opal_status opal__peer_use(opal_worker *worker, int id, opal__peer **peer);

/* The chore of a peer that is not linked. */
void opal__link_tend(opal__peer *peer);

/* Buries the peers that have been in doubt for long enough; all of them if `quiet`. */
void opal__link_end_doubts(opal_worker *worker, bool quiet);

void opal__link_disconnect(opal__peer *peer);

/* Ends a link whose peer has broken the protocol. */
void opal__link_break(opal__peer *peer, const char *what);

/* ---- send.c ---- */

/* Checks a send's arguments and gives its peer: NULL for the null peer. */
opal_status opal__send_prepare(opal_worker *worker, opal_envelope to, const void *data,
                               size_t length, opal__peer **peer);

/* The peer if the arguments are good and the worker needs no lock; else NULL, for the long way. */
OPAL_INLINE opal__peer *opal__send_quickly(const opal_worker *worker, opal_envelope to,
                                           const void *data, size_t length) {
    if (OPAL_UNLIKELY(to.tag < 0 || (unsigned)to.channel > OPAL_CHANNEL_MAX || (!data && length)))
        return NULL;
    return opal__peer_unlocked(worker, to.peer);
}

/* Hands a message to the transport if nothing is in its way, and else answers OPAL_AGAIN. */
OPAL_INLINE opal_status opal__send_direct(opal__peer *peer, opal_envelope to, const void *data,
                                          size_t length, unsigned flags) {
    if (OPAL_UNLIKELY(length >= peer->direct || peer->credit < OPAL_MESSAGE_COST + (int64_t)length))
        return OPAL_AGAIN;
    opal_status status =
        peer->send(&peer->link, opal__header(OPAL__EAGER, to), data, length, flags);
    if (OPAL_LIKELY(status != OPAL_AGAIN)) {
        peer->credit -= OPAL_MESSAGE_COST + (int64_t)length;
        peer->messages_sent++;
        peer->bytes_sent += length;
        if (status == OPAL_PENDING)
            peer->holding = true;
    }
    return status;
}

/* Puts a begun request behind the peer's other sends. */
void opal__send_queue(opal__peer *peer, opal__request *request, const void *data, size_t length);

/* Sends what it can of a linked peer's queue. Returns false if the transport had no room. */
bool opal__send_tend(opal__peer *peer);

/* Closes the offer with that id; false if there is none. Its send completes once the transport has
 * let go of it, in opal__offers_withdraw(). */
bool opal__offer_close(opal__peer *peer, uint64_t id, opal_status outcome);
void opal__offers_withdraw(opal__peer *peer);

/* ---- receive.c and message.c ---- */

/* Fails the posted receives whose patterns have exactly this peer, or this wildcard. */
void opal__receives_fail(opal_worker *worker, int peer, opal_status failure);

/* Keeps a message that no receive awaits; `bytes` is its data or its key. */
void opal__message_keep(opal__peer *peer, opal_envelope envelope, size_t length, uint64_t offer,
                        const void *bytes);

/* Frees a message that is in no list, and gives its part of the window back. */
void opal__message_free(opal_message *message);

void opal__messages_free(opal_worker *worker);

OPAL_INLINE void opal__peer_owe(opal__peer *peer, int64_t cost) {
    if (OPAL_UNLIKELY((peer->owed += cost) >= peer->owed_at))
        opal__peer_chore(peer);
}

/* ---- control.c ---- */

bool opal__control_receive(opal__peer *peer, uint64_t header, const void *data, size_t length);

/* Sends one control message; false if there is no room. */
bool opal__control_send(opal__peer *peer, opal__kind kind, uint64_t number);

/* Sends those that are due; false if there was no room for all. */
bool opal__control_tend(opal__peer *peer);

/* ---- request.c ---- */

OPAL_INLINE opal__request *opal__request_begin(opal_worker *worker, opal_request *public) {
    opal__request *request = (opal__request *)public;
    request->status = OPAL_PENDING;
    request->worker = worker;
    memset(&request->is, 0, sizeof request->is);
    return request;
}

void opal__buffered_release(opal__request *request, opal_status status);

/* Completes a request that is in no list. */
OPAL_INLINE void opal__request_complete(opal__request *request, opal_status status) {
    request->status = status;
    if (OPAL_UNLIKELY(request->is.buffered))
        opal__buffered_release(request, status);
    else if (OPAL_UNLIKELY(request->is.has_callback))
        opal__list_append(&request->worker->finished, &request->place.entry.order);
}

/* Checks all of a send or receive but its peer. */
opal_status opal__check_message(opal_envelope envelope, const void *buffer, size_t length);

/* Returns a complete request's status, and sets the error if it has failed. */
opal_status opal__request_result(const opal__request *request);

opal_status opal__request_wait(opal__request *request, int64_t timeout);
void opal__request_cancel(opal__request *request);

/* ---- buffered.c ---- */

opal_status opal__buffered_flush(opal_worker *worker, int64_t timeout);

/* ---- progress.c ---- */

void opal__worker_tend(opal_worker *worker);

/* Polls the transports that are in use and does the chores. Returns whether anything happened. */
OPAL_INLINE bool opal__worker_turn(opal_worker *worker) {
    uint64_t before = worker->activity;
    for (size_t i = 0; i < worker->polled_count; i++)
        worker->activity += worker->polled[i]->ops->progress(&worker->polled[i]->base);
    if (OPAL_UNLIKELY(worker->fresh_chores || !opal__list_empty(&worker->chores)))
        opal__worker_tend(worker);
    return worker->activity != before;
}

/* A turn that also takes in the descriptors, waiting up to `timeout` milliseconds for them, and
 * polls every transport. */
bool opal__worker_look(opal_worker *worker, int timeout);

/* Looks if no call has in this tick. So a peer's end, or a new link, is noticed also by a program
 * that is too busy ever to wait. The system call delays a message by a microsecond or two. */
OPAL_INLINE void opal__worker_keep_up(opal_worker *worker) {
    if (OPAL_UNLIKELY(opal__tick() != worker->tick))
        opal__worker_look(worker, 0);
}

OPAL_INLINE bool opal__worker_has_calls(const opal_worker *worker) {
    return (!opal__list_empty(&worker->finished) || !opal__list_empty(&worker->news)) &&
           !worker->calling;
}

/* Runs the callbacks that are due, with the lock released. */
void opal__worker_call(opal_worker *worker);

/* Has every transport promise a wake-up. False if there is work instead. */
bool opal__worker_arm(opal_worker *worker);

/* For a thread that has made work and may go on to wait: has the one that sleeps come and see. */
void opal__worker_rouse(opal_worker *worker);

void opal__endpoint_use(opal__endpoint *endpoint);

/* ---- waiting.c ---- */

/* How many polls a wait makes between two readings of the clock. */
OPAL_INLINE int opal__worker_batch(const opal_worker *worker) {
    return opal__spin_is_yielding(&worker->spin) ? 1 : 32;
}

OPAL_INLINE opal_status opal__timed_out(const char *constant) {
    opal__last_error_point(constant);
    return OPAL_ERR_TIMEOUT;
}

/* Makes progress until `ready`, or returns OPAL_ERR_TIMEOUT without setting the error. */
opal_status opal__worker_wait(opal_worker *worker, opal_ready_fn *ready, void *arg,
                              int64_t timeout);

/* The same for a call that has nothing else to do, and so need not disturb a thread that polls
 * already. It enters the worker, and has left it again if the time ran out. */
opal_status opal__worker_watch(opal_worker *worker, opal_ready_fn *ready, void *arg,
                               int64_t timeout);

/* Waits for a request of a worker that is not thread-safe. Most such waits end within the first
 * batch of polls, which is taken here so that nothing stands between a message and the return. */
OPAL_INLINE opal_status opal__request_await(opal_worker *worker, opal__request *request) {
    opal__worker_keep_up(worker);
    for (int turns = opal__worker_batch(worker);
         turns && request->status == OPAL_PENDING && !opal__worker_has_calls(worker); turns--)
        if (!opal__worker_turn(worker))
            opal__relax();
    return OPAL_LIKELY(request->status == OPAL_OK) ? OPAL_OK
                                                   : opal__request_wait(request, OPAL_FOREVER);
}

void opal__worker_enter_shared(opal_worker *worker);
void opal__worker_leave_slowly(opal_worker *worker);

OPAL_INLINE void opal__worker_enter(opal_worker *worker) {
    if (OPAL_UNLIKELY(worker->shared))
        opal__worker_enter_shared(worker);
}

/* Does the chores that the call has made, so that none waits for a call that may never come. */
OPAL_INLINE opal_status opal__worker_leave(opal_worker *worker, opal_status status) {
    if (OPAL_UNLIKELY(worker->fresh_chores || worker->shared))
        opal__worker_leave_slowly(worker);
    return status;
}

#endif
