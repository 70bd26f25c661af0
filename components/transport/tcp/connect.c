/*
 * Outgoing connections. A peer's addresses are tried best first, and the first connection that the
 * right worker answers becomes the link.
 *
 * Only the TCP connect has a deadline, since the peer's kernel completes it. The answer comes when
 * the peer next calls the library, which may be hours later. So a connected but silent address is
 * never abandoned: the next address is tried in parallel, and the peer accepts only one of them.
 *
 * A kernel whose listen queue is full ignores a connection, just as a dead machine or a firewall
 * does. To tell them apart, at the deadline we probe port 0, on which nothing can listen. If the
 * probe is refused, the machine is reachable, and the connection is tried again. A firewall that
 * drops only the peer's port looks the same, so those retries end after the partition timeout,
 * unless the job is large enough to fill a listen queue while a rank computes.
 *
 * Whether an attempt is encrypted depends only on this side's setting and the destination address.
 * Nothing that the other side sends can change that.
 */
#include "components/transport/tcp/tcp.h"
#include "opal/util/os.h"

#include <poll.h>
#include <stdlib.h>

/* The head start of an address over the next one. */
#define STAGGER OPAL_MILLISECONDS(250)

/* The longest wait for a probe to be refused: time for one lost packet to be resent. */
#define PROBE_WAIT OPAL_MILLISECONDS(2000)

/* A reset that comes sooner than this after connect() is not caused by a full listen queue. */
#define OVERFLOW_AGE OPAL_MILLISECONDS(1000)

enum { RECONNECT_WAIT_MS = 20 };

typedef enum stage { UNTRIED, CONNECTING, PROBING, GREETED, FAILED, PASSED_OVER } stage;

typedef struct attempt {
    opal_watch watch;
    struct tcp_connector *connector;
    tcp_addr addr;
    tcp_rank rank;
    stage stage;
    int64_t started;
    int64_t probe_deadline;
    int64_t ignored_since; /* when the first of a run of unanswered connects began; or 0 */
    const char *why;       /* why it failed or was skipped; if NULL, see `error` */
    int error;
    bool was_late, warned;
    tcp_handshake handshake;
    size_t received;
    unsigned char reply[WIRE_REPLY_SIZE];
} attempt;

typedef struct tcp_connector {
    opal__list node;
    tcp_link *link;
    int64_t next_at;      /* when the next address starts, even if others are still under way */
    wire_privacy privacy; /* the peer's */
    char *tls_failure;    /* a copy of the endpoint's, for the attempts' `why` */
    unsigned char hello[WIRE_HELLO_SIZE];
    size_t count;
    attempt attempts[];
} tcp_connector;

static bool is_under_way(const attempt *path) {
    return path->stage == CONNECTING || path->stage == PROBING || path->stage == GREETED;
}

static bool has_deadline(const attempt *path) {
    return path->stage == CONNECTING || path->stage == PROBING;
}

static int64_t deadline_of(const attempt *path) {
    return path->stage == PROBING
               ? path->probe_deadline
               : path->started + path->connector->link->tcp->config->connect_timeout;
}

static bool leaves_loopback(const attempt *path) {
    return !opal__tcp_is_loopback(&path->addr.ip);
}

static void hang_up(attempt *path) {
    opal__tcp_close_watch(path->connector->link->tcp, &path->watch);
    opal__tcp_handshake_end(&path->handshake);
}

static void give_up(attempt *path, const char *why, int error) {
    hang_up(path);
    opal_count(&path->connector->link->tcp->counters->addresses_failed, 1);
    path->stage = FAILED;
    path->why = why;
    path->error = error;
}

static void give_up_as_silent(attempt *path) {
    give_up(path, "no response within transport_tcp_connect_timeout", 0);
}

static void watch_for(attempt *path, unsigned events) {
    if (opal_watch_set(path->connector->link->tcp->base, &path->watch, events) != OPAL_OK)
        give_up(path, "its socket cannot be watched", 0);
}

/* Replaces the attempt's socket by one that connects to `to`. Returns 0 or an errno value. */
static int open_socket(attempt *path, tcp_addr to) {
    tcp_endpoint *tcp = path->connector->link->tcp;
    hang_up(path);
    do
        path->watch.fd = opal__tcp_socket(&to.ip);
    while (path->watch.fd < 0 && errno == EMFILE && opal__tcp_drop_ungreeted(tcp));
    if (path->watch.fd < 0)
        return errno;
    opal__tcp_tune_new(tcp, path->watch.fd);
    tcp_sockaddr address;
    socklen_t size = opal__tcp_to_sockaddr(to, &address);
    return connect(path->watch.fd, &address.any, size) == 0 || errno == EINPROGRESS ? 0 : errno;
}

static void probe(attempt *path) {
    int64_t timeout = path->connector->link->tcp->config->connect_timeout;
    if (open_socket(path, (tcp_addr){.ip = path->addr.ip}) != 0) {
        give_up_as_silent(path);
        return;
    }
    path->stage = PROBING;
    path->probe_deadline = opal__deadline(timeout < PROBE_WAIT ? timeout : PROBE_WAIT);
    watch_for(path, OPAL_WRITABLE);
}

/* Sends the first bytes if the connection is made. */
static void greet(attempt *path) {
    tcp_link *link = path->connector->link;
    int error = opal__tcp_handshake_greet(&path->handshake, path->watch.fd, path->connector->hello);
    /* A peer that has hung up may have said why first. */
    if (error == 0 || error == EPIPE || error == ECONNRESET) {
        path->stage = GREETED;
        path->connector->next_at = opal__now() + STAGGER;
        opal__tcp_tune_greeted(link->tcp, path->watch.fd);
        watch_for(path, OPAL_READABLE);
    } else if (tcp_would_block(error)) {
        watch_for(path, OPAL_WRITABLE);
    } else if (error == ETIMEDOUT) {
        probe(path);
    } else {
        give_up(path, NULL, error);
    }
}

/* Why the two sides' settings allow no connection beyond loopback, or NULL. */
static const char *mismatch(wire_privacy ours, wire_privacy theirs) {
    if (ours == WIRE_CLEAR && theirs != WIRE_CLEAR)
        return "transport_tcp_encrypt is false here and true at the peer; set it alike on both "
               "sides";
    if (ours != WIRE_CLEAR && theirs == WIRE_CLEAR)
        return "transport_tcp_encrypt is true here and false at the peer; set it alike on both "
               "sides";
    if (ours == WIRE_ENCRYPTED && theirs == WIRE_UNABLE)
        return "the peer's libopal was built without OpenSSL; build it with libssl-dev "
               "installed" TCP_OR_TRUST;
    return NULL;
}

/* Loads OpenSSL, before the socket takes what may be the last descriptor. Returns false if it has
 * given the attempt up. */
static bool can_encrypt(attempt *path) {
    tcp_connector *connector = path->connector;
    tcp_endpoint *tcp = connector->link->tcp;
    const char *failure;
    while ((failure = opal__tcp_encryption_start(tcp)) && errno == EMFILE &&
           opal__tcp_drop_ungreeted(tcp))
        continue;
    if (!failure)
        return true;
    if (errno == EMFILE || errno == ENFILE) {
        give_up(path, NULL, errno);
        return false;
    }
    if (!connector->tls_failure)
        connector->tls_failure = strdup(failure);
    give_up(path, connector->tls_failure, ENOMEM);
    return false;
}

static void start(attempt *path) {
    tcp_endpoint *tcp = path->connector->link->tcp;
    if (path->rank == TCP_ROUTED && opal__tcp_route_is_barred(&tcp->network, path->addr)) {
        hang_up(path);
        path->stage = PASSED_OVER;
        path->why = "the route to it starts at an interface that is not in use";
        return;
    }
    const char *why =
        leaves_loopback(path) ? mismatch(tcp_privacy(tcp), path->connector->privacy) : NULL;
    if (why) {
        give_up(path, why, 0);
        return;
    }
    bool encrypts = tcp->config->encrypt && leaves_loopback(path);
    if (encrypts && !can_encrypt(path))
        return;
    int error = open_socket(path, path->addr);
    const unsigned char *secret = opal_link_secret(path->connector->link->base);
    if (!error && encrypts && !opal__tcp_handshake_encrypt(tcp, &path->handshake, secret, true))
        error = ENOMEM;
    if (error) {
        give_up(path, NULL, error);
        return;
    }
    path->stage = CONNECTING;
    path->received = 0;
    path->started = opal__now();
    path->connector->next_at = path->started + STAGGER;
    greet(path);
}

/*
 * Reconnects after WIRE_LATE: the peer dropped the connection because this process was busy outside
 * the library and sent no hello in time. A process that makes only short calls would be late every
 * time, so from the second time on this waits briefly for the connect to finish.
 */
static void start_after_late(attempt *path) {
    path->ignored_since = 0;
    start(path);
    if (path->was_late && path->stage == CONNECTING) {
        poll(&(struct pollfd){.fd = path->watch.fd, .events = POLLOUT}, 1, RECONNECT_WAIT_MS);
        greet(path);
    }
    path->was_late = true;
}

/* The peer's queue is taken to be as long as ours. Half of it is left for strays and retries. */
static bool job_can_fill_queue(const tcp_endpoint *tcp) {
    return tcp->base->peers > opal__tcp_queue_length(tcp->listeners[0].watch.fd) / 2;
}

static void end_probe(attempt *path) {
    const tcp_endpoint *tcp = path->connector->link->tcp;
    int error = 0;
    getsockopt(path->watch.fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (error != ECONNREFUSED) {
        give_up_as_silent(path);
        return;
    }
    if (!path->ignored_since)
        path->ignored_since = path->started;
    if (opal__now() - path->ignored_since >= tcp->config->partition_timeout &&
        !job_can_fill_queue(tcp)) {
        give_up(path,
                "its machine is up, but has ignored connections for "
                "transport_tcp_partition_timeout; open that port in the firewall, or raise "
                "net.core.somaxconn there",
                0);
        return;
    }
    const opal_link *base = path->connector->link->base;
    tcp_text addr = opal__tcp_text(path->addr);
    if (!path->warned)
        opal_log(base->endpoint->module->component, OPAL_LOG_WARNING,
                 "still connecting to rank %d at %s, whose machine is up: either that rank is busy "
                 "and more peers wait for it than net.core.somaxconn allows, or a firewall drops "
                 "that port",
                 base->peer, addr.text);
    path->warned = true;
    start(path);
}

/* A listen queue that fills during the handshake leaves the connection made on this side only. The
 * hello is then never acknowledged, and the connection times out or is reset. */
static void fail_greeted(attempt *path, int error) {
    bool overflowed = (error == ETIMEDOUT || error == ECONNRESET) &&
                      opal__tcp_unacknowledged(path->watch.fd) > 0 &&
                      opal__now() - path->started >= OVERFLOW_AGE;
    if (!overflowed)
        give_up(path, NULL, error);
    else if (error == ETIMEDOUT)
        probe(path);
    else
        start(path);
}

/*
 * Handles cleartext that arrived instead of a TLS record. Anyone could have sent it, so it may only
 * end the attempt or restart it.
 */
static void take_stray(attempt *path, wire_opening opening) {
    if (opening == WIRE_LATE)
        start_after_late(path);
    else if (opening == WIRE_NO_TLS)
        give_up(path,
                "the worker there cannot load OpenSSL, and its log says why; install libssl3 "
                "there" TCP_OR_TRUST,
                0);
    else
        give_up(path, "another program listens there, which does not answer in TLS", 0);
}

/* Reads the reply, and nothing past it. Returns whether the right worker has sent WIRE_WELCOME. */
static bool is_welcomed(attempt *path) {
    ssize_t got =
        opal__tcp_handshake_receive(&path->handshake, path->watch.fd, path->reply + path->received,
                                    sizeof path->reply - path->received);
    if (got == 0)
        give_up(path, "it closed the connection without an answer", 0);
    else if (got < 0 && errno == EPROTO)
        take_stray(path, path->handshake.stray);
    else if (got < 0 && errno == EBADMSG)
        give_up(path,
                "the TLS handshake failed: what listens there lacks the secret of the peer's "
                "address, or bytes were changed on the way",
                0);
    else if (got < 0 && !tcp_would_block(errno))
        fail_greeted(path, errno);
    if (got <= 0)
        return false;
    path->received += (size_t)got;
    if (path->received < WIRE_OPENING_SIZE)
        return false;

    wire_opening opening = opal__tcp_opening_read(path->reply);
    if (opening == WIRE_LATE)
        start_after_late(path);
    else if (opening == WIRE_REFUSED)
        give_up(path, "the worker there is another, or has given this one up", 0);
    else if (opening != WIRE_WELCOME)
        give_up(path, "another program listens there", 0);
    else if (path->received < sizeof path->reply)
        return false;
    else if (opal_link_answered(path->connector->link->base, path->reply + WIRE_OPENING_SIZE))
        return true;
    else
        give_up(path, "the answer was not the peer's", 0);
    return false;
}

static opal_status report_failure(const tcp_connector *connector) {
    char attempts[OPAL_LINE_MAX] = "", buffer[128];
    bool tried = false, starved = false;
    for (size_t i = 0; i < connector->count; i++) {
        const attempt *path = &connector->attempts[i];
        const char *why =
            path->why ? path->why : opal__os_error_text(path->error, buffer, sizeof buffer);
        tcp_text addr = opal__tcp_text(path->addr);
        opal__append(attempts, sizeof attempts, "%s%s (%s%s)", i ? ", " : "", addr.text, why,
                     path->error == EMFILE ? " in this process; raise `ulimit -n`" : "");
        tried |= path->stage == FAILED;
        starved |= path->error == EMFILE || path->error == ENFILE;
    }
    if (tried)
        return OPAL_FAIL(starved ? OPAL_AGAIN : OPAL_ERR_PEER_GONE,
                         "no connection could be made: %s", attempts);
    return OPAL_FAIL(OPAL_ERR_UNREACHABLE,
                     "no address is worth a try: %s; set transport_tcp_if_include on both sides to "
                     "a network that they share",
                     attempts);
}

/* Starts the addresses that are due, and sets the timer. Returns OPAL_PENDING while an attempt is
 * under way. */
static opal_status advance(tcp_connector *connector, int64_t now) {
    tcp_endpoint *tcp = connector->link->tcp;
    bool under_way = false, on_loopback = false;
    for (size_t i = 0; i < connector->count; i++) {
        attempt *path = &connector->attempts[i];
        /*
         * A peer that is connected on loopback is merely busy, so do not load OpenSSL to try its
         * other addresses.
         */
        if (path->stage == UNTRIED && on_loopback && leaves_loopback(path) && tcp->config->encrypt)
            continue;
        if (path->stage == UNTRIED && (!under_way || now >= connector->next_at))
            start(path);
        if (path->stage == UNTRIED)
            opal__tcp_wake_by(tcp, connector->next_at);
        else if (has_deadline(path))
            opal__tcp_wake_by(tcp, deadline_of(path));
        under_way |= is_under_way(path);
        on_loopback |= path->stage == GREETED && !leaves_loopback(path);
    }
    return under_way ? OPAL_PENDING : report_failure(connector);
}

static void advance_or_fail(tcp_connector *connector, int64_t now) {
    tcp_link *link = connector->link;
    if (advance(connector, now) != OPAL_PENDING) {
        opal__tcp_connect_end(link);
        opal__tcp_link_fail(link);
    }
}

static void attempt_ready(opal_watch *watch, unsigned events) {
    (void)events;
    attempt *path = OPAL_CONTAINER(watch, attempt, watch);
    tcp_link *link = path->connector->link;
    if (path->stage == CONNECTING) {
        greet(path);
    } else if (path->stage == PROBING) {
        end_probe(path);
    } else if (is_welcomed(path)) {
        int fd = watch->fd;
        opal_watch_set(link->tcp->base, watch, 0);
        watch->fd = -1;
        tcp_tls *tls = path->handshake.tls;
        path->handshake.tls = NULL;
        opal__tcp_connect_end(link);
        opal__tcp_link_start(link, fd, tls);
        opal_link_up(link->base);
        return;
    }
    advance_or_fail(path->connector, opal__now());
}

static void expire(attempt *path) {
    if (path->stage == PROBING) {
        end_probe(path);
        return;
    }
    greet(path); /* the connection may have been made long ago, while the host computed */
    if (path->stage == CONNECTING)
        probe(path);
}

void opal__tcp_connect_tick(tcp_endpoint *tcp, int64_t now) {
    OPAL_LIST_EACH (node, &tcp->connectors) {
        tcp_connector *connector = OPAL_CONTAINER(node, tcp_connector, node);
        for (size_t i = 0; i < connector->count; i++) {
            attempt *path = &connector->attempts[i];
            if (has_deadline(path) && now >= deadline_of(path))
                expire(path);
        }
        advance_or_fail(connector, now);
    }
}

void opal__tcp_connect_retune(tcp_endpoint *tcp) {
    OPAL_LIST_EACH (node, &tcp->connectors) {
        const tcp_connector *connector = OPAL_CONTAINER(node, tcp_connector, node);
        for (size_t i = 0; i < connector->count; i++) {
            const attempt *path = &connector->attempts[i];
            if (is_under_way(path))
                opal__tcp_tune_new(tcp, path->watch.fd);
            if (path->stage == GREETED)
                opal__tcp_tune_greeted(tcp, path->watch.fd);
        }
    }
}

static void add_attempt(tcp_connector *connector, tcp_addr addr, tcp_rank rank) {
    attempt *path = &connector->attempts[connector->count++];
    *path = (attempt){.watch = {.fd = -1, .ready = attempt_ready},
                      .connector = connector,
                      .addr = addr,
                      .rank = rank};
    if (rank >= TCP_ALSO_LOCAL) {
        path->stage = PASSED_OVER;
        path->why =
            rank == TCP_ALSO_LOCAL ? "this machine has it too" : "no interface in use fits it";
    }
}

opal_status opal__tcp_connect(tcp_link *link, const void *address, size_t length) {
    wire_address theirs;
    tcp_rank ranks[WIRE_ADDRS_MAX];
    opal_status status = opal__tcp_address_read(address, length, &theirs);
    if (status != OPAL_OK)
        return status;
    size_t count = theirs.count;
    opal__tcp_rank(&link->tcp->network, theirs.addrs, count, ranks);

    tcp_connector *connector = link->connector =
        calloc(1, sizeof *connector + count * sizeof *connector->attempts);
    if (!connector)
        return OPAL_FAIL_MEMORY();
    connector->link = link;
    connector->privacy = theirs.privacy;
    opal__tcp_opening_write(connector->hello, WIRE_HELLO);
    opal_link_greet(link->base, connector->hello + WIRE_OPENING_SIZE);
    opal__list_append(&link->tcp->connectors, &connector->node);
    for (tcp_rank rank = TCP_LOOPBACK; rank <= TCP_NO_INTERFACE; rank++)
        for (size_t i = 0; i < count; i++)
            if (ranks[i] == rank)
                add_attempt(connector, theirs.addrs[i], rank);
    return advance(connector, opal__now());
}

void opal__tcp_connect_end(tcp_link *link) {
    tcp_connector *connector = link->connector;
    if (!connector)
        return;
    for (size_t i = 0; i < connector->count; i++)
        hang_up(&connector->attempts[i]);
    opal__list_remove(&connector->node);
    free(connector->tls_failure);
    free(connector);
    link->connector = NULL;
}
