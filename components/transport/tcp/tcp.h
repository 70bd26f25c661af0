/*
 * Declarations shared by the files of the tcp transport.
 *
 *   component.c   modules, the endpoint and its timer
 *   settings.c    validating the parameters, and applying changed timeouts
 *   network.c     interfaces, and the ranking of a peer's addresses
 *   connect.c     outgoing connections, until they are answered
 *   listen.c      incoming connections, until they are admitted
 *   handshake.c   the hello and the reply that open a connection, in the clear or through TLS
 *   link.c        which links `progress` serves, and how a link ends
 *   input.c       reading frames from a link's socket
 *   output.c      writing frames, and deciding when a message has left
 *   records.c     TLS records, between an encrypted link's frames and its socket
 *   tls.c         TLS itself, through OpenSSL, which openssl.c loads
 *   host.c        the host's buffers: I/O vectors, checked copies and probes
 *   socket.c      socket options, and telling a network partition from a busy peer
 *   exit.c        delays exit() until the last packets are acknowledged
 *
 * The front end is the transport-independent layer that calls these operations. To "call up" is to
 * call back into it. A transfer is the data of a rendezvous, which the receiver requests
 * ("fetches") once it has a matching receive.
 */
#ifndef OPAL_TCP_H
#define OPAL_TCP_H

#include "components/transport/tcp/network.h"
#include "components/transport/tcp/tls.h"
#include "opal/util/clock.h"
#include "opal/util/list.h"

#include <sys/uio.h>

#define TCP_PARAMS(P)                                                                            \
    P(string, if_include, "", 1,                                                                 \
      "Interfaces to use, best first: names or CIDR ranges, with commas. Empty means all, or "   \
      "loopback alone in a job of opal_run or of no launcher, and with OPAL_WORKER_ONE_HOST")    \
    P(string, if_exclude, "", 1, "Interfaces not to use: names or CIDR ranges, with commas")     \
    P(bool, encrypt, "true", 1,                                                                  \
      "Encrypt every link that leaves loopback, with TLS. Set it to false, on both sides, only " \
      "for a network that you trust")                                                            \
    P(int, port_min, "0", 2,                                                                     \
      "The lowest port to listen on. With both bounds 0 the system chooses" OPAL_RANGE("0",      \
                                                                                       "65535")) \
    P(int, port_max, "0", 2,                                                                     \
      "The highest port to listen on, or 0 for no bound" OPAL_RANGE("0", "65535"))               \
    P(duration, partition_timeout, "60s", 2,                                                     \
      "How long a peer's machine may stay silent, or ignore connections, before the link "       \
      "fails" OPAL_RANGE("2s", "900s") OPAL_LIVE)                                                \
    P(duration, connect_timeout, "20s", 3,                                                       \
      "How long each of a peer's addresses may take to accept a connection" OPAL_RANGE(          \
          "10ms", "900s") OPAL_LIVE)                                                             \
    P(duration, greeting_timeout, "10s", 6,                                                      \
      "How long an incoming connection may stay silent before it is dropped" OPAL_RANGE(         \
          "10ms", "900s") OPAL_LIVE)                                                             \
    P(size, eager_limit, "64k", 4,                                                               \
      "The longest message that is sent before its receive is posted" OPAL_RANGE("64", "256k"))  \
    P(bool, batch, "true", 5,                                                                    \
      "Hold all but the first of a burst of short non-blocking sends until the next test or "    \
      "wait, and write them together")

typedef OPAL_CONFIG(TCP_PARAMS) tcp_config;

#define TCP_COUNTERS(C)                                                                         \
    C(level, links, "Links that are up now")                                                    \
    C(events, addresses_failed, "Addresses of peers to which no connection could be made")      \
    C(events, connections_dropped, "Incoming connections that were silent, strange or refused") \
    C(events, partitions, "Links that have failed since the peer's machine was silent")
typedef OPAL_COUNTER_SET(TCP_COUNTERS) tcp_counters;

typedef struct tcp_component {
    tcp_network network;
    opal__list endpoints; /* under opal__tcp_lock() */
} tcp_component;

enum { TCP_FIRST_UNPRIVILEGED_PORT = 1024 };

/* Room for the longest message, behind a batch of short ones. */
enum { TCP_BATCH_MAX = 32 << 10, TCP_BUFFER_SIZE = WIRE_MESSAGE_MAX + TCP_BATCH_MAX };

/*
 * The size of the padding and header that precede a body sent straight from the host's buffer. The
 * kernel often copies a write to the start of a page, and large buffers begin at or just after a
 * page boundary. If only a header shifted the one against the other, the kernel's copy in or its
 * copy out would suffer from 4K aliasing. The padding halves the time of 64 KiB and of 16 MiB
 * messages on a Zen 3.
 */
enum { TCP_PREFIX = 128 };

/* The bytes from `start` to `end` are pending. A link holds a buffer only while it has some. */
typedef struct tcp_buffer {
    size_t start, end;
    unsigned char bytes[TCP_BUFFER_SIZE];
} tcp_buffer;

/*
 * The I/O vector of one system call. It holds only a quarter of IOV_MAX, because every poll for
 * bulk data builds it again.
 */
enum { TCP_VECTOR_MAX = 256 };

typedef struct tcp_vector {
    size_t count;
    struct iovec parts[TCP_VECTOR_MAX];
} tcp_vector;

/*
 * An encrypted link writes this much plaintext per system call, and reads about as much. With TLS's
 * overhead, a chunk fits two of the kernel's 64 KiB packets, whereas four records would just
 * overflow one. A longer chunk would delay the peer, which can start to decrypt only after the
 * whole chunk is encrypted.
 */
enum { TCP_CHUNK = 7 * TLS_RECORD_MAX };

/* Buffers shared by an endpoint's encrypted connections. They hold nothing between calls. */
typedef struct tcp_scratch {
    unsigned char plain[TCP_CHUNK];
    unsigned char cipher[TCP_CHUNK + 1024]; /* with the records' overhead, and a change of key */
} tcp_scratch;

typedef struct tcp_endpoint tcp_endpoint;

typedef struct tcp_listener {
    opal_watch watch;
    tcp_endpoint *tcp;
    bool on_loopback;
} tcp_listener;

struct tcp_endpoint {
    opal_endpoint *base;
    const tcp_config *config; /* as of the last opal__tcp_settings_tick() */

    opal__list due;      /* links with work that no watch would announce */
    opal__list polled;   /* active links, which `progress` reads without waiting for a watch */
    opal__list deferred; /* incoming connections that wait for this side's own attempt to end */
    bool readmit;        /* such an attempt has begun or ended since `deferred` was last tried */
    unsigned polled_count;
    size_t started_count; /* links that are up or broken; those not polled need their watches */
    uint64_t polls;       /* counts the calls of `progress` */
    tcp_buffer *spare_buffers[2];

    tcp_tls_context *tls; /* `tls` and `scratch` are created for the first encrypted connection */
    tcp_scratch *scratch;
    char *tls_failure; /* why the last attempt to create them failed */
    bool warned_of_tls;

    opal_watch timer;
    int64_t wake_at;       /* when it fires, or INT64_MAX */
    opal__list connectors; /* links that are still connecting */
    opal__list ungreeted;  /* incoming connections with no greeting yet, oldest first */
    /* Incoming connections that have begun TLS with the right secret; see listen.c. */
    opal__list claimed;
    opal__list unacked; /* links with bytes that the peer's kernel may not have acknowledged */
    int64_t check_at;   /* when those are next checked */
    unsigned ungreeted_count, claimed_count;

    opal__list started; /* links that are up or broken */
    opal__list in_component;
    tcp_counters *counters;

    tcp_network network; /* this endpoint's own copy */
    size_t listener_count;
    tcp_listener listeners[WIRE_ADDRS_MAX];
    unsigned char address[WIRE_ADDRESS_MAX];
};

typedef enum tcp_phase {
    TCP_CONNECTING,
    TCP_UP,
    TCP_BROKEN, /* nothing more can be sent; what has arrived is still being delivered */
    TCP_DOWN    /* the front end has been told */
} tcp_phase;

typedef struct tcp_link {
    opal_watch watch;
    tcp_endpoint *tcp;
    opal_link *base;
    tcp_phase phase;
    int error;                       /* why it is broken: an errno value */
    struct tcp_connector *connector; /* while it is connecting */
    tcp_addr local, remote;
    tcp_tls *tls; /* NULL if it is not encrypted */

    opal__list due, polled, unacked; /* its places in the endpoint's lists */
    opal__list at_exit;              /* its place in exit.c's list */
    unsigned idle_polls;             /* since it last moved anything */
    int64_t awaited_since;           /* when an acknowledgement was first missed, or 0 */

    tcp_buffer *in;
    bool in_paused;       /* `in` may hold whole frames that have not been handled */
    bool muted;           /* see opal__tcp_mute() */
    unsigned long_streak; /* the long messages that have arrived in a row, with none sent between */
    bool expects_data;    /* no message has arrived since the last fetch or WIRE_DATA frame */
    bool owes_report;     /* the peer may be waiting for a report of `received` */
    int64_t received, reported; /* bytes read from the socket; how many were reported to the peer */
    bool in_transfer;           /* a WIRE_DATA frame has begun, and its trailer has not come */
    size_t in_data;             /* the bytes of it that are still to come */
    opal__list fetching;        /* transfers that the peer was asked for, in order */
    opal__list unrequested;     /* transfers whose WIRE_FETCH does not fit the output buffer yet */

    /* Output goes in this order: `records`, `out_ahead` bytes of `out`, `out_data` bytes of the
     * first transfer in `serving`, the rest of `out`. */
    tcp_buffer *records; /* what has been encrypted, and the socket has not taken */
    tcp_buffer *out;
    size_t out_ahead, out_data;
    opal__list serving;
    uint64_t wrote_in_poll;
    unsigned unpadded_writes; /* writes since the padding that last forced an acknowledgement */

    /* Positions in the stream of output, as it is on the wire. */
    int64_t written;       /* the socket and `records` have taken this much */
    int64_t sent;          /* the kernel has transmitted at least this much */
    int64_t peer_received; /* the peer has reported reading this much */
    int64_t messages_end;  /* where the last message ends */
    /*
     * The kernel is sure to transmit the next `sure_writes` writes at once, provided that they end
     * at or before `sure_end`. See predict_writes().
     */
    int64_t sure_end;
    int sure_writes;

    bool blocked;         /* the socket took less than it was given */
    bool owes_drained;    /* `send` returned OPAL_PENDING, so opal_link_drained() is due */
    bool wakes_when_sent; /* the socket counts as writable only when all its bytes are sent */
    bool ack_requested;   /* the last frame was a WIRE_ACK_REQUEST */

    opal__list started; /* its place in the endpoint's list */
} tcp_link;

/* What tcp keeps in a transfer's scratch space. */
typedef struct __attribute__((may_alias)) tcp_transfer {
    opal__list node;
    size_t moved, wanted; /* `wanted` is 0 on the sender until the peer asks */
    opal_transfer_outcome outcome;
} tcp_transfer;

_Static_assert(sizeof(tcp_transfer) <= sizeof((opal_transfer *)0)->scratch, "it must fit");

static inline tcp_transfer *tcp_transfer_of(opal_transfer *transfer) {
    return (tcp_transfer *)transfer->scratch;
}

static inline opal_transfer *tcp_first_transfer(const opal__list *list) {
    return OPAL_CONTAINER(list->next, opal_transfer, scratch);
}

static inline size_t tcp_buffered(const tcp_buffer *buffer) {
    return buffer ? buffer->end - buffer->start : 0;
}

static inline size_t tcp_min(size_t a, size_t b) {
    return a < b ? a : b;
}

/* Whether a call on a non-blocking socket should simply be retried later. */
static inline bool tcp_would_block(int error) {
    return error == EAGAIN || error == EINTR;
}

/* ---- component.c ---- */

/*
 * Sets the timer to run the *_tick() functions at `time` or soon after. They may also run earlier,
 * so each must call this again for the deadlines that it still has.
 */
void opal__tcp_wake_by(tcp_endpoint *tcp, int64_t time);

/* Makes the timer fire at once. Any thread may call this. */
void opal__tcp_fire_timer(const tcp_endpoint *tcp);

/* Ends a watch and closes its descriptor, if it has one. */
void opal__tcp_close_watch(tcp_endpoint *tcp, opal_watch *watch);

/* ---- settings.c ---- */

opal_status opal__tcp_validate(opal_component *self);
void opal__tcp_settings_changed(opal_component *self, const void *before);

/* From `follow` to `unfollow`, a change of the settings fires the endpoint's timer. */
void opal__tcp_settings_follow(tcp_endpoint *tcp);
void opal__tcp_settings_unfollow(tcp_endpoint *tcp);
void opal__tcp_settings_tick(tcp_endpoint *tcp);

/* ---- connect.c ---- */

opal_status opal__tcp_connect(tcp_link *link, const void *address, size_t length);
void opal__tcp_connect_end(tcp_link *link);
void opal__tcp_connect_tick(tcp_endpoint *tcp, int64_t now);

/* Applies a changed partition_timeout to the outgoing connections. */
void opal__tcp_connect_retune(tcp_endpoint *tcp);

/* ---- listen.c ---- */

/* Listens on the usable addresses, and publishes them. */
opal_status opal__tcp_listen(tcp_endpoint *tcp);
void opal__tcp_listen_end(tcp_endpoint *tcp);
void opal__tcp_listen_tick(tcp_endpoint *tcp, int64_t now);

/* Applies a changed partition_timeout to the incoming connections. */
void opal__tcp_listen_retune(tcp_endpoint *tcp);

/* Tries again to admit one deferred connection, or all after `readmit` was set. */
bool opal__tcp_admit_deferred(tcp_endpoint *tcp);

/*
 * Frees a descriptor by dropping the oldest connection that has sent no greeting. Returns false if
 * none can be dropped.
 */
bool opal__tcp_drop_ungreeted(tcp_endpoint *tcp);

/* ---- handshake.c ---- */

/* The state of a connection until WIRE_WELCOME. All zero means an unencrypted connection. */
typedef struct tcp_handshake {
    tcp_tls *tls;
    bool secured;                /* the TLS handshake is complete */
    wire_opening stray;          /* after EPROTO: the cleartext that came instead of a record */
    size_t total;                /* the bytes read so far */
    size_t head_size, body_left; /* of the record that is being read */
    unsigned char head[WIRE_OPENING_SIZE];
    const unsigned char *hello; /* on the connecting side */
} tcp_handshake;

/* The end of each error that says why a link cannot be encrypted. */
#define TCP_OR_TRUST ", or on a trusted network set transport_tcp_encrypt=false on both sides"

static inline wire_privacy tcp_privacy(const tcp_endpoint *tcp) {
    return !tcp->config->encrypt    ? WIRE_CLEAR
           : opal__tcp_tls_is_built ? WIRE_ENCRYPTED
                                    : WIRE_UNABLE;
}

/*
 * Prepares the endpoint for encryption, unless that is done already. Returns NULL on success.
 * Otherwise it returns a string with the cause and the remedy, valid until the next call, and errno
 * is EMFILE or ENFILE only if the cause is a lack of descriptors.
 */
const char *opal__tcp_encryption_start(tcp_endpoint *tcp);
void opal__tcp_encryption_end(tcp_endpoint *tcp);

/* Makes a handshake an encrypted one, after opal__tcp_encryption_start(). False if there is no
 * memory. */
bool opal__tcp_handshake_encrypt(tcp_endpoint *tcp, tcp_handshake *self,
                                 const unsigned char *secret, bool connects);

/* Frees `tls`, unless the caller has taken it over and set it to NULL, and zeroes the state. */
void opal__tcp_handshake_end(tcp_handshake *self);

/*
 * Sends the hello. On an encrypted connection it only starts TLS, and `hello` must stay valid until
 * it is sent at the end of the TLS handshake. Returns 0 or an errno value. The call may be repeated
 * while the socket is connecting.
 */
int opal__tcp_handshake_greet(tcp_handshake *self, int fd,
                              const unsigned char hello[WIRE_HELLO_SIZE]);

/* Sends a reply: through TLS once that is `secured`, and in the clear until then. Returns 0 or an
 * errno value. */
int opal__tcp_handshake_reply(tcp_handshake *self, int fd,
                              const unsigned char reply[WIRE_REPLY_SIZE]);

/*
 * Like recv(), for a hello or a reply; it never reads past their end. On an encrypted connection it
 * returns only decrypted bytes, and fails with EBADMSG if TLS fails, or with EPROTO if what arrives
 * is not a TLS record.
 */
ssize_t opal__tcp_handshake_receive(tcp_handshake *self, int fd, void *to, size_t size);

/* ---- link.c ---- */

tcp_link *opal__tcp_link_create(tcp_endpoint *tcp);
void opal__tcp_link_destroy(tcp_link *link);

/*
 * Brings the link up on a connected socket. The link takes over `fd`, and `tls`, which may be NULL.
 */
void opal__tcp_link_start(tcp_link *link, int fd, tcp_tls *tls);

/* Stops sending. The link goes down from `progress`, once all that has arrived is delivered. */
void opal__tcp_link_break(tcp_link *link, int error);

/* Takes the link down at once, for the reason in opal_last_error(). It calls up. */
void opal__tcp_link_fail(tcp_link *link);

/*
 * Updates the link's watch and lists after its state has changed, so that it is served when it has
 * work. `active` says that it has just moved bytes, so more are likely soon.
 */
void opal__tcp_link_schedule(tcp_link *link, bool active);

/*
 * `reserve` gives a link's `in`, `out` or `records` a buffer, and returns whether `size` more bytes
 * fit. If memory runs out, it breaks the link. `release` takes the buffer back if it is empty.
 */
bool opal__tcp_buffer_reserve(tcp_link *link, tcp_buffer **buffer, size_t size);
void opal__tcp_buffer_release(tcp_link *link, tcp_buffer **buffer);

bool opal__tcp_progress(opal_endpoint *endpoint);
bool opal__tcp_arm(opal_endpoint *endpoint);

/* ---- host.c ---- */

static inline void tcp_vector_add(tcp_vector *vector, const void *bytes, size_t size) {
    vector->parts[vector->count++] = (struct iovec){(void *)bytes, size};
}

/* Adds up to `size` of the host's bytes, and returns how many. Room is left for one more part. */
size_t opal__tcp_vector_add_host(tcp_vector *vector, opal_transfer *host, size_t offset,
                                 size_t size);

/* Copy from or to the host's bytes. They return false if one has a bad address. */
bool opal__tcp_copy_from_host(void *to, opal_transfer *from, size_t offset, size_t size);
bool opal__tcp_copy_to_host(opal_transfer *to, size_t offset, const void *from, size_t size);

/*
 * `probe` checks that the host's bytes can be read or, with `write`, written; a write probe
 * overwrites some of them. The kernel accesses one byte of each page. An encrypted link has to copy
 * all its data, so it probes and then uses the plain memcpy() of `copy_probed`. A checked copy
 * would pin each page.
 */
bool opal__tcp_probe_host(opal_transfer *host, size_t offset, size_t size, bool write);
void opal__tcp_copy_probed(opal_transfer *host, size_t offset, void *own, size_t size,
                           bool to_host);

/* ---- input.c ---- */

/* Reads at most once, and delivers the complete frames. Returns whether anything happened. */
bool opal__tcp_read(tcp_link *link);

/* ---- output.c ---- */

/* Writes at most once, and never calls up. Returns whether the socket took any bytes. */
bool opal__tcp_write(tcp_link *link);

static inline bool tcp_has_output(const tcp_link *link) {
    return link->out || link->records || link->owes_report || !opal__list_empty(&link->serving) ||
           !opal__list_empty(&link->unrequested);
}

/* Whether every message is known to have left, as output.c defines that. */
static inline bool tcp_messages_left(const tcp_link *link) {
    return link->sent >= link->messages_end &&
           link->messages_end - link->peer_received <= WIRE_UNREAD_MAX;
}

/* Like tcp_messages_left(), but first asks the kernel if necessary. */
bool opal__tcp_messages_left(tcp_link *link);

opal_status opal__tcp_send(opal_link *base, uint64_t header, const void *data, size_t length,
                           unsigned flags);
opal_status opal__tcp_send_pieces(opal_link *base, uint64_t header, const opal_piece *pieces,
                                  size_t count, size_t length, unsigned flags);
void opal__tcp_fetch(opal_link *base, opal_transfer *transfer);
void opal__tcp_withdraw(opal_link *base, opal_transfer *transfer);
bool opal__tcp_settled(opal_link *base);

/* ---- records.c ---- */

/*
 * Encrypts and writes the parts until the socket is full, and returns how many plaintext bytes it
 * consumed. If it stops early, errno says why. If there are several parts, any of them may be a
 * buffer of the host's, so all are probed.
 */
size_t opal__tcp_records_send(tcp_link *link, const struct iovec *parts, size_t count,
                              size_t total);

/* Writes from the link's `records`, and returns whether anything left. */
bool opal__tcp_records_flush(tcp_link *link);

/*
 * Like recv(), but appends the plaintext of each complete record to the link's `in`. `wanted` is
 * the number of bytes that the current frame still lacks. A bad record breaks the link, and later
 * calls fail with EBADMSG.
 */
ssize_t opal__tcp_records_receive(tcp_link *link, size_t wanted);

/* ---- socket.c ---- */

/* A non-blocking socket to listen on `ip` or to connect to it; or -1 and errno. */
int opal__tcp_socket(const tcp_ip *ip);

/* Set the options of a new connection, of one that has sent its hello, and of a link. */
void opal__tcp_tune_new(const tcp_endpoint *tcp, int fd);
void opal__tcp_tune_greeted(const tcp_endpoint *tcp, int fd);
void opal__tcp_tune_linked(int fd);

/*
 * Mutes or unmutes the socket. A muted socket has a high SO_RCVLOWAT, so most arrivals do not wake
 * its watch.
 */
void opal__tcp_mute(tcp_link *link, bool muted);

/* With `wanted`, the socket is writable only when the kernel has transmitted all its bytes. */
void opal__tcp_wake_when_sent(tcp_link *link, bool wanted);

/* Sends what the kernel is holding back in order to merge it with later writes. */
void opal__tcp_push(int fd);

/* Throws away the bytes that wait to be read. */
void opal__tcp_discard_input(int fd);

/* Has the kernel send the acknowledgement that it may be delaying. */
void opal__tcp_acknowledge(int fd);

/* The bytes written to a socket that the peer's kernel has not acknowledged. */
size_t opal__tcp_unacknowledged(int fd);

/* How many connections a listening socket can queue, or 0 if the kernel does not say. */
int opal__tcp_queue_length(int listener);

/* The kernel's state of a socket's output. Fields that it does not report are zero. */
typedef struct tcp_send_state {
    size_t unsent;                         /* bytes */
    unsigned in_flight, congestion_window; /* packets */
    size_t packet_size;
    int64_t window_end; /* the peer's window reaches at least to this position in a link's output */
} tcp_send_state;

tcp_send_state opal__tcp_send_state(int fd);

/* Starts to watch for the acknowledgement of what a link has written. */
void opal__tcp_health_watch(tcp_link *link);
void opal__tcp_health_tick(tcp_endpoint *tcp, int64_t now);

/* ---- exit.c ---- */

/* The lock for all state that threads share. It is unlocked in a forked child. */
void opal__tcp_lock(void);
void opal__tcp_unlock(void);

/* From `add` to `remove`, exit() waits for the link's packets to be acknowledged. */
void opal__tcp_exit_add(tcp_link *link);
void opal__tcp_exit_remove(tcp_link *link);

#endif
