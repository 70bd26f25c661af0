/* transport/sm: workers of one user on one machine.
 *
 * A link starts as a Unix socket, which carries messages at once and delivers them even if their
 * sender dies. The leader, which is the side with `opal_link.leads`, passes an unnamed shared
 * memory segment over the socket, and each side then switches to the rings in the segment. The
 * socket stays open, to carry doorbells (wake-ups) and to signal that the peer has gone. If memory
 * cannot be shared, the messages stay on the socket too.
 *
 *     sm.c       the component, its endpoint, and waiting
 *     connect.c  making a link's socket
 *     link.c     a link's life
 *     packets.c  what travels over the socket
 *     records.c  what travels through the rings
 *     slots.c    a link's use of the shared slots in pool.c
 *     fetch.c    large messages, with push.c, pieces.c and remote.c
 *     tuning.c   what depends on the processor */
#ifndef OPAL_SM_H
#define OPAL_SM_H

#include "components/transport/sm/pool.h"
#include "components/transport/sm/ring.h"
#include "components/transport/sm/tuning.h"
#include "opal/util/list.h"
#include "opal/util/map.h"

#include <opal/segment.h>
#include <opal/transport_component.h>

#include <sys/types.h>

#define SM_PARAMS(P)                                                                               \
    P(size, eager_limit, "8k", 4,                                                                  \
      "The longest message that is sent without waiting for its receive" OPAL_RANGE("64", "8k"))   \
    P(enum, bulk, "auto", 5,                                                                       \
      "How longer ones travel: through shared chunks (pipeline), half that way while the "         \
      "receiver reads the rest from the sender (split), or as suits the traffic" OPAL_CHOICES(     \
          "auto,pipeline,split"))                                                                  \
    P(enum, tuning, "auto", 6,                                                                     \
      "The processor that the copies are chosen for; zen3 is for later ones too" OPAL_CHOICES(     \
          SM_TUNINGS))                                                                             \
    P(size, pool_size, "auto", 5,                                                                  \
      "Shared memory for a worker's messages of 2k or more, however many peers it has; auto is "   \
      "2m, or a share of 64m among more than 32 ranks on a machine" OPAL_RANGE("64k", "64m"))      \
    P(bool, process_vm, "true", 5,                                                                 \
      "Use process_vm_readv and process_vm_writev where the system allows them: for a split or a " \
      "pull, to finish a receive while its sender is busy, and for puts and gets")
typedef OPAL_CONFIG(SM_PARAMS) sm_config;

#define SM_COUNTERS(C)                                                      \
    C(level, links, "Links that are up now")                                \
    C(events, links_unshared,                                               \
      "Links left on their slower socket, since no memory could be shared") \
    C(events, connections_dropped, "Incoming connections that were strange or refused")
typedef OPAL_COUNTER_SET(SM_COUNTERS) sm_counters;

_Static_assert((int)SM_PAYLOAD_MAX >= OPAL_SEND_LEAST, "every transport takes that much");
_Static_assert((int)SM_PAYLOAD_MAX <= SM_CHUNK_SIZE, "a slot takes any record's bytes");

enum { SM_BULK_AUTO, SM_BULK_PIPELINE, SM_BULK_SPLIT };

typedef struct sm_address {
    uint32_t version, user;
    uint64_t name; /* the listener's random name in the abstract namespace */
} sm_address;

typedef struct sm_socket {
    opal_watch watch;
    struct sm_endpoint *endpoint;
    struct sm_link *link; /* NULL until it is admitted */
    opal__list in_unadmitted;
    bool waits; /* its greeting has arrived, but it has not been admitted yet */
    unsigned char greeting[OPAL_GREETING_SIZE];
} sm_socket;

/* The bits of a link's `deferred`: work for the next call of `progress`. */
enum {
    SM_BURST = 1 << 0,      /* a non-blocking send has left since then; later ones may be held */
    SM_HELD = 1 << 1,       /* records have been published with no fence after them */
    SM_ARMED = 1 << 2,      /* our `asleep` is set */
    SM_WANTS_ROOM = 1 << 3, /* a record did not fit when the peer had consumed `blocked_at` */
    SM_BULK = 1 << 4,
    SM_ENDING = 1 << 5,    /* the peer has closed or died; all that it sent is still to be read */
    SM_DETOUR_DUE = 1 << 6 /* the next record is in the socket */
};

/* What process_vm_readv() needs to read the peer's memory. */
typedef struct sm_remote {
    pid_t process; /* 0 if the peer is not visible in our PID namespace */
    bool refused;
    uint64_t cookie_at, cookie; /* copied from the peer's sm_side */
} sm_remote;

typedef struct sm_link {
    sm_rings rings;
    unsigned deferred;
    bool used; /* a record has come or gone since the last sweep */
    bool reads_ring, writes_ring, corrupted, ended;
    uint64_t last_doorbell; /* the peer's `asleep` when we last sent a doorbell */
    opal_link *base;
    opal__list in_active; /* a link outside the active list is asleep, and is not polled */
    struct sm_endpoint *endpoint;
    uint64_t blocked_at, sleeps;
    uint64_t dummy_word; /* always 0; the link polls this word until it has rings */

    sm_socket *socket;
    sm_socket *former;  /* our connection that lost to the peer's, until the peer closes it */
    sm_socket *out;     /* `socket` or `former`, whichever we write to */
    sm_address address; /* the peer's address, if we have connected to it */
    bool connecting;    /* the peer's listen queue was full, so we are retrying */
    bool may_cross;     /* a connection from the peer may be waiting too */
    bool has_written;   /* we have sent a packet after the greeting */
    /* Our connection has ended, and we lack a descriptor to accept the peer's. */
    opal__list in_awaiting;
    char *refusal;        /* why the peer refused us or connecting failed; or NULL */
    unsigned share_after; /* records to go over the socket before sharing is retried, or 0 */
    int detours;          /* SM_DETOUR records read, minus the packets read for them */
    opal_segment *segment;
    unsigned due;   /* bit p: a packet of kind p is waiting for room in the socket */
    char *unshared; /* why it stays on its socket, or NULL */

    opal__list fetches, pushes; /* transfers in and out, oldest first */
    opal__map fetches_by_id;
    opal__list *to_ask;   /* the first fetch whose request may not have left, or NULL */
    int64_t quiet_since;  /* when the fetches stopped progressing; 0 just after progress */
    uint64_t passed_over; /* the highest transfer id for which we have dropped a part */
    opal_transfer *ahead; /* the one outgoing transfer that has a head start, or NULL */
    size_t on_offer;      /* total bytes of the outgoing transfers */
    sm_loan loan;
    opal_segment *their_pool;
    bool pool_shown;
    uint64_t pool_tried_in; /* `out_lap` when an eager send last tried to pass the pool */
    sm_remote remote;
    uint64_t cookie;
} sm_link;

typedef struct sm_endpoint {
    opal__list active; /* links */
    unsigned polls;
    opal_endpoint *base;
    const opal_component *component;
    const sm_config *config;
    const sm_tuning *tuning;
    opal_watch listener;
    int spare; /* a descriptor in reserve, or -1 */
    size_t links, segments_made;
    size_t pool_size;
    bool warned_unshared;
    int unpolled;          /* counts the links whose next message only their socket signals */
    opal__list awaiting;   /* links, by their `in_awaiting` */
    opal__list unadmitted; /* sockets that have no link, oldest first */
    sm_address address;
    sm_pool pool;
    size_t on_offer;        /* the sum of the links' `on_offer` */
    sm_side dummy_sides[2]; /* dummy `ours` and `theirs` for links that have no rings */
} sm_endpoint;

/* ---- sm.c ---- */

static inline sm_counters *sm_counters_of(const sm_endpoint *endpoint) {
    return endpoint->component->counters;
}

/* Adjusts the count of links that are not polled. A link is polled only while it is active and
 * reads from its ring. */
OPAL_INLINE void sm_count_unpolled(sm_endpoint *endpoint, int change) {
    endpoint->unpolled += change;
    endpoint->base->spin_on_watches = endpoint->unpolled != 0;
}

/* ---- connect.c ---- */

opal_status opal__sm_listen(sm_endpoint *endpoint);
void opal__sm_stop_listening(sm_endpoint *endpoint);
opal_status opal__sm_connect(opal_link *base, const void *bytes, size_t length);
void opal__sm_socket_close(sm_socket *socket);
void opal__sm_socket_free(sm_socket *socket);

/* Accepts every waiting connection. Returns false if one could not be accepted, for lack of a
 * descriptor or memory. */
bool opal__sm_accept_all(sm_endpoint *endpoint);

/* ---- link.c ---- */

/* Creates a link that has no socket yet. Returns NULL if there is no memory. */
sm_link *opal__sm_link_create(opal_link *base);
void opal__sm_disconnect(opal_link *base);

/* Puts the link in the active list, so that it is polled, and adds `deferred` to its work. */
void opal__sm_link_activate(sm_link *link, unsigned deferred);

/* Ends a link whose peer has written invalid data. Returns false. */
bool opal__sm_link_break(sm_link *link, const char *what);

/* Delivers all that an ending link's peer has sent, and reports it down. */
void opal__sm_link_finish(sm_link *link);

/* Whether the peer has closed or died. */
bool opal__sm_link_has_ended(const sm_link *link);

/* ---- packets.c ---- */

typedef enum sm_packet_kind {
    SM_HELLO = 1, /* a greeting */
    SM_SEGMENT,   /* a segment descriptor, with a file descriptor if the segment has one */
    SM_UNSHARED,  /* a string that says why there will be no rings */
    SM_RINGS,     /* the sender's records are in its ring from now on */
    SM_POOL,      /* the sender's pool, in the format of SM_SEGMENT */
    SM_DOORBELL,
    SM_REFUSAL, /* a string that says why the connection is closed unread */
    SM_RECORD   /* a record, sent before there are rings or too long for them */
} sm_packet_kind;

typedef struct sm_packet {
    uint32_t kind, record_kind;
    uint64_t header;
} sm_packet;

/* Returns false if the packet was not sent, because the socket is full or the peer has gone. `fd`
 * is a file descriptor to pass, or -1. */
bool opal__sm_packet_send(sm_link *link, sm_packet head, const void *bytes, size_t length, int fd);

/* Reads and handles a batch of packets, or `all` that are waiting. Returns whether there were
 * any. */
bool opal__sm_packets_read(sm_socket *socket, bool all);

/* Sends the packets that are `due`. */
void opal__sm_packets_flush(sm_link *link);

/* The leader calls opal__sm_share() on a new link, to create the segment and pass it to the peer.
 * opal__sm_share_if_due() counts a record that went over the socket, and retries a postponed
 * share. */
void opal__sm_share(sm_link *link);
void opal__sm_share_if_due(sm_link *link);

/* ---- records.c ---- */

/* opal__sm_rings_init() points a link at its segment, or at dummy memory if it has none. The link
 * reads the segment only after opal__sm_rings_start_reading(). */
void opal__sm_rings_init(sm_link *link);
void opal__sm_rings_start_reading(sm_link *link);

opal_status opal__sm_send(opal_link *base, uint64_t header, const void *data, size_t length,
                          unsigned flags);
opal_status opal__sm_send_pieces(opal_link *base, uint64_t header, const opal_piece *pieces,
                                 size_t count, size_t length, unsigned flags);

/* Sends a record whose payload is `first` followed by `rest`, or returns false if there is no room.
 * The caller must call sm_wake() afterwards. */
bool opal__sm_record_send(sm_link *link, sm_kind kind, uint64_t header, const void *first,
                          size_t first_length, const void *rest, size_t rest_length);

/* Handles a record from the ring or the socket. Returns whether to continue with the next. */
bool opal__sm_record_handle(sm_link *link, sm_kind kind, uint64_t header, const void *bytes,
                            size_t length);

/* Reads the peer's `consumed` into `out_freed`. */
void opal__sm_ring_refresh(sm_link *link);

/* Notes that nothing more can be sent until the peer has consumed more. */
void opal__sm_ring_blocked(sm_link *link);

/* Handles a bounded number of records. The box or the ring must hold at least one. */
void opal__sm_ring_receive(sm_link *link);

/* Handles all records that have been written, up to the next SM_DETOUR whose packet has not been
 * read yet. */
void opal__sm_ring_drain(sm_link *link);

OPAL_INLINE bool sm_ring_has_news(const sm_link *link) {
    return sm_ring_peek(&link->rings) || sm_box_peek(&link->rings);
}

void opal__sm_ring_doorbell(sm_link *link, uint64_t asleep);

OPAL_INLINE void sm_wake_if_seen_asleep(sm_link *link) {
    uint64_t asleep = atomic_load_explicit(&link->rings.theirs->asleep, memory_order_relaxed);
    if (OPAL_UNLIKELY(asleep))
        opal__sm_ring_doorbell(link, asleep);
}

/* Call this after publishing. Either the peer sees what we wrote, or we see that it sleeps and send
 * a doorbell. */
OPAL_INLINE void sm_wake(sm_link *link) {
    atomic_thread_fence(memory_order_seq_cst); /* [4] the fence in sm.c's fall_asleep */
    sm_wake_if_seen_asleep(link);
}

/* ---- slots.c ---- */

/* Makes the pool and passes it to the peer, unless that has been done. */
void opal__sm_slots_show(sm_link *link);

OPAL_INLINE bool sm_is_pooled(const sm_link *link) {
    return link->pool_shown &&
           atomic_load_explicit(&link->rings.theirs->has_pool, memory_order_relaxed);
}

/* Whether the link may take the pool's first free slot, for an eager message or else a chunk. */
bool opal__sm_slots_available(sm_link *link, bool eager);

void opal__sm_slots_reuse_after_pause(sm_link *link);

/* Releases the slots of a link that is ending. */
void opal__sm_slots_release(sm_link *link);

/* Returns the address of `place` in the peer's pool. If the place is invalid, breaks the link and
 * returns NULL. */
const void *opal__sm_slots_find(sm_link *link, sm_place place);

/* ---- fetch.c and push.c ---- */

void opal__sm_offer(opal_link *base, opal_transfer *transfer);
void opal__sm_fetch(opal_link *base, opal_transfer *transfer);
void opal__sm_withdraw(opal_link *base, opal_transfer *transfer);
bool opal__sm_bulk_handle(sm_link *link, sm_kind kind, uint64_t id, const void *bytes,
                          size_t length);

/* Advances the link's large transfers, and returns whether any progressed. */
bool opal__sm_bulk_progress(sm_link *link);

/* Whether only the peer can advance the large transfers now. */
bool opal__sm_bulk_may_sleep(const sm_link *link);

/* After this call the peer completes no transfer from our memory, so the buffers and slots may be
 * reused. */
void opal__sm_bulk_stop(sm_link *link);

/* ---- remote.c ---- */

/* Whether the peer's memory may be readable. Only an attempt can prove it. */
bool opal__sm_remote_usable(const sm_link *link);

/* Copies from the peer's memory. After a failure the link does not try again. */
bool opal__sm_remote_read(sm_link *link, void *to, uint64_t from, size_t length);

#endif
