/* Incoming connections. Anything may connect, so until a connection has sent a valid greeting it
 * gets a few bytes of memory and a descriptor that can be taken back. A peer that is dropped for
 * greeting too slowly is told so, and connects again. */
#include "components/transport/tcp/tcp.h"

#include <stdlib.h>
#include <unistd.h>

enum { UNGREETED_MAX = 64, ACCEPTS_AT_ONCE = 16, FIRST_UNPRIVILEGED_PORT = 1024 };

typedef struct incoming {
    opal_watch watch;
    opal__list node; /* in the endpoint's `ungreeted` or `deferred` */
    tcp_endpoint *tcp;
    tcp_link *link; /* made after the greeting and before the admission, which cannot be undone */
    int64_t deadline;
    size_t received;
    unsigned char hello[WIRE_HELLO_SIZE];
} incoming;

/* ---- Admitting ---- */

static void refuse(int fd, wire_opening reason) {
    unsigned char reply[WIRE_REPLY_SIZE] = {0};
    opal__tcp_opening_write(reply, reason);
    send(fd, reply, sizeof reply, MSG_NOSIGNAL); /* if that fails, the close says enough */
}

static void forget(incoming *conn) {
    if (!conn->link)
        conn->tcp->ungreeted_count--;
    opal__list_remove(&conn->node);
    opal__tcp_close_watch(conn->tcp, &conn->watch);
    free(conn);
}

static void drop(incoming *conn, const char *why) {
    if (why) {
        tcp_text from = opal__tcp_text(opal__tcp_remote_addr(conn->watch.fd));
        opal_log(conn->tcp->base->module->component, OPAL_LOG_INFO,
                 "dropped a connection from %s: %s", from.text, why);
    }
    opal__tcp_link_destroy(conn->link);
    forget(conn);
}

static void drop_as_late(incoming *conn) {
    refuse(conn->watch.fd, WIRE_LATE);
    drop(conn, "it stayed silent");
}

bool opal__tcp_drop_ungreeted(tcp_endpoint *tcp) {
    if (opal__list_empty(&tcp->ungreeted))
        return false;
    drop_as_late(OPAL_CONTAINER(tcp->ungreeted.next, incoming, node));
    return true;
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
    forget(conn);

    opal__tcp_tune_new(link->tcp, fd);
    opal__tcp_link_start(link, fd);
    opal__tcp_opening_write(reply, WIRE_WELCOME);
    if (send(fd, reply, WIRE_REPLY_SIZE, MSG_NOSIGNAL) < 0)
        opal__tcp_link_break(link, errno);
    opal__tcp_health_watch(link);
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
        refuse(conn->watch.fd, WIRE_REFUSED);
        drop(conn, "its greeting was not accepted");
    }
    return true;
}

bool opal__tcp_admit_deferred(tcp_endpoint *tcp) {
    if (!tcp->readmit) {
        opal__list *oldest = tcp->deferred.next;
        opal__list_remove(oldest);
        opal__list_append(&tcp->deferred, oldest);
        return admit(OPAL_CONTAINER(oldest, incoming, node));
    }
    tcp->readmit = false;
    bool any = false;
    OPAL_LIST_EACH (node, &tcp->deferred) {
        any |= admit(OPAL_CONTAINER(node, incoming, node));
    }
    return any;
}

/* Reads the hello, and no byte behind it. Returns whether more of it is still awaited. */
static bool read_hello(incoming *conn) {
    ssize_t got =
        recv(conn->watch.fd, conn->hello + conn->received, sizeof conn->hello - conn->received, 0);
    if (got < 0 && tcp_would_block(errno))
        return true;
    if (got <= 0) {
        drop(conn, "it closed before its greeting");
        return false;
    }
    conn->received += (size_t)got;
    if (conn->received >= WIRE_OPENING_SIZE && opal__tcp_opening_read(conn->hello) != WIRE_HELLO) {
        drop(conn, "it does not speak this version of the protocol");
        return false;
    }
    if (conn->received < sizeof conn->hello)
        return true;

    conn->link = opal__tcp_link_create(conn->tcp);
    if (!conn->link) {
        drop(conn, "out of memory");
        return false;
    }
    conn->tcp->ungreeted_count--;
    opal__list_remove(&conn->node);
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

static void add_incoming(tcp_endpoint *tcp, int fd) {
    incoming *conn = malloc(sizeof *conn);
    if (!conn) {
        close(fd);
        return;
    }
    *conn = (incoming){.watch = {.fd = fd, .ready = incoming_ready},
                       .tcp = tcp,
                       .deadline = opal__now() + tcp->config->greeting_timeout};
    opal__list_append(&tcp->ungreeted, &conn->node);
    tcp->ungreeted_count++;
    if (opal_watch_set(tcp->base, &conn->watch, OPAL_READABLE) != OPAL_OK)
        drop(conn, "its socket cannot be watched");
    else if (read_hello(conn))
        opal__tcp_wake_by(tcp, conn->deadline);
    if (tcp->ungreeted_count > UNGREETED_MAX)
        opal__tcp_drop_ungreeted(tcp);
}

/* ---- Accepting ---- */

static int accept_from(const tcp_listener *listener) {
    return accept4(listener->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static void listener_ready(opal_watch *watch, unsigned events) {
    (void)events;
    const tcp_listener *listener = OPAL_CONTAINER(watch, tcp_listener, watch);
    tcp_endpoint *tcp = listener->tcp;
    int accepted = 0;
    for (int fd; accepted < ACCEPTS_AT_ONCE && (fd = accept_from(listener)) >= 0; accepted++)
        add_incoming(tcp, fd);
    /* With no descriptor free, accept() fails even when nobody waits: only the first one tells. */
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
        if (now < conn->deadline) {
            opal__tcp_wake_by(tcp, conn->deadline);
            break;
        }
        if (read_hello(conn))
            drop_as_late(conn);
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
        least = most < FIRST_UNPRIVILEGED_PORT ? 1 : FIRST_UNPRIVILEGED_PORT;

    /* Workers that start at different ports seldom need a second try. */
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
    tcp_addr addrs[WIRE_ADDRS_MAX];
    for (size_t i = 0; i < tcp->network.usable; i++) {
        int fd = -1;
        opal_status status = listen_on(tcp, tcp->network.locals[i].subnet.ip, &fd);
        if (status == OPAL_DECLINED)
            continue;
        if (status != OPAL_OK)
            return status;
        addrs[tcp->listener_count] = opal__tcp_local_addr(fd);
        tcp_listener *listener = &tcp->listeners[tcp->listener_count++];
        *listener = (tcp_listener){{.fd = fd, .ready = listener_ready}, tcp};
        status = opal_watch_set(tcp->base, &listener->watch, OPAL_READABLE);
        if (status != OPAL_OK)
            return status;
    }
    if (tcp->listener_count == 0)
        return OPAL_DECLINED; /* listen_on() has said why */
    tcp->base->address = tcp->address;
    tcp->base->address_length = opal__tcp_address_write(tcp->address, addrs, tcp->listener_count);
    return OPAL_OK;
}

void opal__tcp_listen_end(tcp_endpoint *tcp) {
    OPAL_LIST_EACH (node, &tcp->ungreeted) {
        drop(OPAL_CONTAINER(node, incoming, node), NULL);
    }
    OPAL_LIST_EACH (node, &tcp->deferred) {
        drop(OPAL_CONTAINER(node, incoming, node), NULL);
    }
    for (size_t i = 0; i < tcp->listener_count; i++)
        opal__tcp_close_watch(tcp, &tcp->listeners[i].watch);
}
