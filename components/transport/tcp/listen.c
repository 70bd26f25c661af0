/*
 * Incoming connections. Anything may connect, so until a connection has sent a valid greeting it
 * gets only a few bytes of memory and a descriptor that can be reclaimed. A peer that is dropped
 * for greeting too slowly gets WIRE_LATE, and connects again.
 *
 * Whether a connection is encrypted depends on this side's setting and the socket's addresses. On
 * an encrypted one, the greeting comes only when the peer calls the library again, which may be
 * hours later. So a connection whose TLS ClientHello was made with the secret is marked "claimed",
 * and has no deadline. A ClientHello can be replayed, so each distinct one earns only one claim,
 * and the number of claims is limited too.
 */
#include "components/transport/tcp/tcp.h"

#include <stdlib.h>
#include <unistd.h>

enum { UNGREETED_MAX = 64, CLAIMED_MAX = 256, ACCEPTS_AT_ONCE = 16 };

typedef struct incoming {
    opal_watch watch;
    opal__list node; /* in the endpoint's `ungreeted`, `claimed` or `deferred` */
    tcp_endpoint *tcp;
    tcp_link *link; /* made after the greeting and before the admission, which cannot be undone */
    int64_t arrived;
    bool is_claimed;
    unsigned char nonce[TLS_NONCE_SIZE]; /* the ClientHello's random, if claimed */
    tcp_handshake handshake;
    size_t received;
    unsigned char hello[WIRE_HELLO_SIZE];
} incoming;

/* ---- Admitting ---- */

static int64_t deadline_of(const incoming *conn) {
    return conn->arrived + conn->tcp->config->greeting_timeout;
}

/* A claimed connection has no deadline, so the kernel must detect an unreachable peer. */
static void tune_claimed(const incoming *conn) {
    opal__tcp_tune_new(conn->tcp, conn->watch.fd);
    opal__tcp_tune_greeted(conn->tcp, conn->watch.fd);
}

static void refuse(incoming *conn, wire_opening reason) {
    unsigned char reply[WIRE_REPLY_SIZE] = {0};
    opal__tcp_opening_write(reply, reason);
    /* If that fails, the close says enough. */
    opal__tcp_handshake_reply(&conn->handshake, conn->watch.fd, reply);
}

static void leave_list(incoming *conn) {
    if (conn->is_claimed && !conn->link)
        conn->tcp->claimed_count--;
    else if (!conn->link)
        conn->tcp->ungreeted_count--;
    opal__list_remove(&conn->node);
}

static void forget(incoming *conn) {
    leave_list(conn);
    opal__tcp_handshake_end(&conn->handshake);
    opal__tcp_close_watch(conn->tcp, &conn->watch);
    free(conn);
}

static void drop(incoming *conn, const char *why) {
    if (why) {
        opal_count(&conn->tcp->counters->connections_dropped, 1);
        tcp_text from = opal__tcp_text(opal__tcp_remote_addr(conn->watch.fd));
        opal_log(conn->tcp->base->module->component, OPAL_LOG_INFO,
                 "dropped a connection from %s: %s", from.text, why);
    }
    opal__tcp_link_destroy(conn->link);
    forget(conn);
}

static void drop_as_late(incoming *conn) {
    refuse(conn, WIRE_LATE);
    drop(conn, "it stayed silent");
}

static incoming *oldest_of(const opal__list *list) {
    return opal__list_empty(list) ? NULL : OPAL_CONTAINER(list->next, incoming, node);
}

/* A recently claimed connection is never dropped, or two peers could keep evicting each other. */
bool opal__tcp_drop_ungreeted(tcp_endpoint *tcp) {
    incoming *conn = oldest_of(&tcp->ungreeted), *claim = oldest_of(&tcp->claimed);
    if (!conn && claim && opal__now() >= deadline_of(claim))
        conn = claim;
    if (conn)
        drop_as_late(conn);
    return conn != NULL;
}

static void welcome(incoming *conn, opal_link *base, unsigned char reply[WIRE_REPLY_SIZE]) {
    tcp_link *link = base->state;
    if (link && link->phase != TCP_CONNECTING) {
        drop(conn, NULL); /* a second connection of one peer, which will keep the first */
        return;
    }
    if (link) {
        opal__tcp_connect_end(link);
        opal__tcp_link_destroy(link);
    }
    link = base->state = conn->link;
    link->base = base;
    int fd = conn->watch.fd;
    opal_watch_set(conn->tcp->base, &conn->watch, 0);
    conn->watch.fd = -1;

    opal__tcp_tune_new(link->tcp, fd);
    opal__tcp_link_start(link, fd, conn->handshake.tls);
    opal__tcp_opening_write(reply, WIRE_WELCOME);
    int error = opal__tcp_handshake_reply(&conn->handshake, fd, reply);
    if (error)
        opal__tcp_link_break(link, error);
    opal__tcp_health_watch(link);
    conn->handshake.tls = NULL;
    forget(conn);
}

/* Returns false if the connection stays deferred. */
static bool admit(incoming *conn) {
    unsigned char reply[WIRE_REPLY_SIZE];
    opal_link *base = NULL;
    opal_status status = opal_endpoint_admit(conn->tcp->base, conn->hello + WIRE_OPENING_SIZE,
                                             reply + WIRE_OPENING_SIZE, &base);
    if (status == OPAL_AGAIN)
        return false;
    if (status == OPAL_OK) {
        welcome(conn, base, reply);
    } else {
        refuse(conn, WIRE_REFUSED);
        drop(conn, "its greeting was not accepted");
    }
    return true;
}

bool opal__tcp_admit_deferred(tcp_endpoint *tcp) {
    if (!tcp->readmit) {
        opal__list *oldest = tcp->deferred.next;
        opal__list_remove(oldest);
        opal__list_append(&tcp->deferred, oldest);
        /*
         * If this one can be admitted, others may be too. Retry them all before the worker sleeps.
         */
        return tcp->readmit = admit(OPAL_CONTAINER(oldest, incoming, node));
    }
    tcp->readmit = false;
    bool any = false;
    OPAL_LIST_EACH (node, &tcp->deferred) {
        any |= admit(OPAL_CONTAINER(node, incoming, node));
    }
    return any;
}

/* Moves a connection to `claimed` once it belongs there. Returns whether it has done so. */
static bool take_claim(incoming *conn) {
    tcp_endpoint *tcp = conn->tcp;
    if (conn->is_claimed || !conn->handshake.tls ||
        !opal__tcp_tls_is_claimed(conn->handshake.tls, conn->nonce))
        return false;
    OPAL_LIST_EACH (node, &tcp->claimed) {
        if (memcmp(OPAL_CONTAINER(node, incoming, node)->nonce, conn->nonce, TLS_NONCE_SIZE) == 0)
            return false;
    }
    if (tcp->claimed_count == CLAIMED_MAX)
        drop_as_late(oldest_of(&tcp->claimed));
    leave_list(conn);
    conn->is_claimed = true;
    opal__list_append(&tcp->claimed, &conn->node);
    tcp->claimed_count++;
    tune_claimed(conn);
    return true;
}

static const char *why_no_hello(const incoming *conn, int error) {
    if (error == EBADMSG)
        return "its TLS handshake failed, so it lacks the secret or bytes were changed on the way";
    if (error == EPROTO && conn->handshake.stray == WIRE_HELLO)
        return "it greeted in the clear, and transport_tcp_encrypt is true here";
    return error == EPROTO ? "it does not speak TLS" : "it closed before its greeting";
}

/*
 * Reads the hello, and nothing past it. Returns whether the connection is still in the same list,
 * `ungreeted` or `claimed`.
 */
static bool read_hello(incoming *conn) {
    ssize_t got =
        opal__tcp_handshake_receive(&conn->handshake, conn->watch.fd, conn->hello + conn->received,
                                    sizeof conn->hello - conn->received);
    if (got < 0 && tcp_would_block(errno))
        return !take_claim(conn);
    if (got <= 0) {
        drop(conn, why_no_hello(conn, got < 0 ? errno : 0));
        return false;
    }
    conn->received += (size_t)got;
    if (conn->received >= WIRE_OPENING_SIZE && opal__tcp_opening_read(conn->hello) != WIRE_HELLO) {
        drop(conn, "it does not speak this version of the protocol");
        return false;
    }
    if (conn->received < sizeof conn->hello)
        return true;

    tcp_link *link = opal__tcp_link_create(conn->tcp);
    if (!link) {
        drop(conn, "out of memory");
        return false;
    }
    leave_list(conn);
    conn->link = link;
    opal__list_append(&conn->tcp->deferred, &conn->node);
    admit(conn);
    return false;
}

static void incoming_ready(opal_watch *watch, unsigned events) {
    (void)events;
    incoming *conn = OPAL_CONTAINER(watch, incoming, watch);
    if (conn->link)
        drop(conn, NULL); /* a deferred peer sends nothing more, so it has closed */
    else
        read_hello(conn);
}

/* Returns false if it has dropped the connection. */
static bool encrypt_incoming(incoming *conn) {
    tcp_endpoint *tcp = conn->tcp;
    const char *failure = opal__tcp_encryption_start(tcp);
    if (!failure && opal__tcp_handshake_encrypt(tcp, &conn->handshake, tcp->base->secret, false))
        return true;
    if (failure && !tcp->warned_of_tls)
        opal_log(tcp->base->module->component, OPAL_LOG_WARNING,
                 "connections from beyond loopback are refused: %s", failure);
    tcp->warned_of_tls |= failure != NULL;
    if (failure)
        refuse(conn, WIRE_NO_TLS);
    drop(conn, failure ? "it cannot be encrypted" : "out of memory");
    return false;
}

static void add_incoming(const tcp_listener *listener, int fd, tcp_addr from) {
    tcp_endpoint *tcp = listener->tcp;
    incoming *conn = malloc(sizeof *conn);
    if (!conn) {
        close(fd);
        return;
    }
    *conn = (incoming){
        .watch = {.fd = fd, .ready = incoming_ready}, .tcp = tcp, .arrived = opal__now()};
    opal__list_append(&tcp->ungreeted, &conn->node);
    tcp->ungreeted_count++;
    bool stays_on_loopback = listener->on_loopback && opal__tcp_is_loopback(&from.ip);
    if (tcp->config->encrypt && !stays_on_loopback && !encrypt_incoming(conn))
        return;
    if (opal_watch_set(tcp->base, &conn->watch, OPAL_READABLE) != OPAL_OK)
        drop(conn, "its socket cannot be watched");
    else if (read_hello(conn))
        opal__tcp_wake_by(tcp, deadline_of(conn));
    if (tcp->ungreeted_count > UNGREETED_MAX)
        opal__tcp_drop_ungreeted(tcp);
}

/* ---- Accepting ---- */

/* Returns false, with errno, if there was none to accept. */
static bool accept_one(const tcp_listener *listener) {
    tcp_sockaddr from = {0};
    int fd = accept4(listener->watch.fd, &from.any, &(socklen_t){sizeof from},
                     SOCK_NONBLOCK | SOCK_CLOEXEC);
    if (fd >= 0)
        add_incoming(listener, fd, opal__tcp_from_sockaddr(&from.any));
    return fd >= 0;
}

static void listener_ready(opal_watch *watch, unsigned events) {
    (void)events;
    const tcp_listener *listener = OPAL_CONTAINER(watch, tcp_listener, watch);
    tcp_endpoint *tcp = listener->tcp;
    /* Loading OpenSSL takes a descriptor for a moment, and the connection may get the last one. */
    if (tcp->config->encrypt && !listener->on_loopback)
        opal__tcp_encryption_start(tcp);
    int accepted = 0;
    while (accepted < ACCEPTS_AT_ONCE && accept_one(listener))
        accepted++;
    /*
     * With no descriptor free, accept() fails even if no connection is waiting. So a failure
     * matters only if it was the first call's.
     */
    if (accepted > 0 || tcp_would_block(errno) || errno == ECONNABORTED)
        return;
    int error = errno;
    if (error == EMFILE && opal__tcp_drop_ungreeted(tcp))
        return;
    /* The peer waits in the kernel's queue, and none of its sends is complete yet. */
    opal_watch_pause(tcp->base, watch);
    if (error == EMFILE || error == ENFILE || error == ENOMEM || error == ENOBUFS) {
        errno = error;
        opal_last_error_set_errno("cannot accept a connection%s", tcp_remedy(error));
        opal_endpoint_starved(tcp->base);
    }
}

void opal__tcp_listen_tick(tcp_endpoint *tcp, int64_t now) {
    OPAL_LIST_EACH (node, &tcp->ungreeted) {
        incoming *conn = OPAL_CONTAINER(node, incoming, node);
        if (now < deadline_of(conn)) {
            opal__tcp_wake_by(tcp, deadline_of(conn));
            break;
        }
        if (read_hello(conn))
            drop_as_late(conn);
    }
}

void opal__tcp_listen_retune(tcp_endpoint *tcp) {
    const opal__list *lists[] = {&tcp->claimed, &tcp->deferred};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++) {
        OPAL_LIST_EACH (node, lists[i]) {
            const incoming *conn = OPAL_CONTAINER(node, incoming, node);
            if (conn->is_claimed)
                tune_claimed(conn);
        }
    }
}

/* ---- Listening ---- */

/* Returns the socket, or -1 and errno. */
static int listen_at(tcp_addr addr) {
    tcp_sockaddr address;
    socklen_t size = opal__tcp_to_sockaddr(addr, &address);
    int fd = opal__tcp_socket(&addr.ip);
    if (fd < 0)
        return -1;
    /* The closed connections of an earlier job must not use up a narrow range. */
    if (addr.port)
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    /* Connections queue up while this process computes, so take the longest queue there is. */
    if (bind(fd, &address.any, size) == 0 && listen(fd, INT_MAX) == 0)
        return fd;
    int error = errno;
    close(fd);
    errno = error;
    return -1;
}

static opal_status listen_on(const tcp_endpoint *tcp, tcp_ip ip, int *fd) {
    int least = tcp->config->port_min, most = tcp->config->port_max;
    if (least && !most)
        most = UINT16_MAX;
    else if (most && !least)
        least = most < TCP_FIRST_UNPRIVILEGED_PORT ? 1 : TCP_FIRST_UNPRIVILEGED_PORT;

    /* Each worker starts at a different port, so it seldom needs a second try. */
    int count = most - least + 1;
    for (int i = 0; i < count; i++) {
        *fd = listen_at((tcp_addr){ip, (uint16_t)(least + (tcp->base->id + i) % count)});
        if (*fd >= 0)
            return OPAL_OK;
        if (errno != EADDRINUSE && errno != EACCES)
            break;
    }
    int error = errno;
    tcp_text name = opal__tcp_text((tcp_addr){.ip = ip});
    errno = error;
    if (most && (error == EADDRINUSE || error == EACCES))
        return OPAL_FAIL(
            OPAL_ERR_NO_SPACE,
            "no port from %d to %d is free for this user on %s; each worker on a machine "
            "needs one, so widen transport_tcp_port_min and transport_tcp_port_max",
            least, most, name.text);
    if (error == EADDRNOTAVAIL)
        return OPAL_FAIL(OPAL_DECLINED, "this machine's address %s is not ready, or gone",
                         name.text);
    return OPAL_FAIL_ERRNO("cannot listen on %s%s", name.text, tcp_remedy(error));
}

opal_status opal__tcp_listen(tcp_endpoint *tcp) {
    wire_address address = {.privacy = tcp_privacy(tcp)};
    for (size_t i = 0; i < tcp->network.usable; i++) {
        int fd = -1;
        opal_status status = listen_on(tcp, tcp->network.locals[i].subnet.ip, &fd);
        if (status == OPAL_DECLINED)
            continue;
        if (status != OPAL_OK)
            return status;
        tcp_addr addr = address.addrs[address.count++] = opal__tcp_local_addr(fd);
        tcp_listener *listener = &tcp->listeners[tcp->listener_count++];
        *listener = (tcp_listener){
            {.fd = fd, .ready = listener_ready}, tcp, opal__tcp_is_loopback(&addr.ip)};
        status = opal_watch_set(tcp->base, &listener->watch, OPAL_READABLE);
        if (status != OPAL_OK)
            return status;
    }
    if (tcp->listener_count == 0)
        return OPAL_DECLINED; /* listen_on() has said why */
    tcp->base->address = tcp->address;
    tcp->base->address_length = opal__tcp_address_write(tcp->address, &address);
    return OPAL_OK;
}

void opal__tcp_listen_end(tcp_endpoint *tcp) {
    opal__list *lists[] = {&tcp->ungreeted, &tcp->claimed, &tcp->deferred};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++) {
        OPAL_LIST_EACH (node, lists[i]) {
            drop(OPAL_CONTAINER(node, incoming, node), NULL);
        }
    }
    for (size_t i = 0; i < tcp->listener_count; i++)
        opal__tcp_close_watch(tcp, &tcp->listeners[i].watch);
}
