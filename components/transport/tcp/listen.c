/* Incoming connections. Anything may connect, so until a caller has proved itself it gets a few
 * bytes of memory and a descriptor that can be taken back. An honest one that is dropped for its
 * silence is told so, and connects again. */
#include "components/transport/tcp/tcp.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

enum { STRANGERS_MAX = 64, ACCEPTS_AT_ONCE = 16, FIRST_UNPRIVILEGED_PORT = 1024 };

/* How long a listener rests when it can neither accept a caller nor turn it away. */
#define LISTENER_REST OPAL_MILLISECONDS(100)

typedef struct caller {
    opal_watch watch;
    opal__list node; /* among the strangers, or the deferred */
    tcp_endpoint *tcp;
    tcp_link *link; /* made ahead of its admission, which cannot be undone; NULL for a stranger */
    int64_t deadline;
    size_t received;
    unsigned char hello[WIRE_HELLO_SIZE];
} caller;

/* ---- Callers ---- */

static void turn_away(int fd, wire_opening verdict) {
    unsigned char reply[WIRE_REPLY_SIZE] = {0};
    opal__tcp_opening_write(reply, verdict);
    send(fd, reply, sizeof reply, MSG_NOSIGNAL); /* if that fails, the close says enough */
}

static void forget(caller *who) {
    if (!who->link)
        who->tcp->stranger_count--;
    opal__list_remove(&who->node);
    opal__tcp_close_watch(who->tcp, &who->watch);
    free(who);
}

static void drop(caller *who, const char *why) {
    if (why) {
        tcp_text from = opal__tcp_text(opal__tcp_far_end(who->watch.fd));
        opal_log(who->tcp->base->module->component, OPAL_LOG_INFO,
                 "dropped a connection from %s: %s", from.text, why);
    }
    opal__tcp_link_destroy(who->link);
    forget(who);
}

static void drop_as_late(caller *who) {
    turn_away(who->watch.fd, WIRE_LATE);
    drop(who, "it stayed silent");
}

bool opal__tcp_drop_stranger(tcp_endpoint *tcp) {
    if (opal__list_empty(&tcp->strangers))
        return false;
    drop_as_late(OPAL_CONTAINER(tcp->strangers.next, caller, node));
    return true;
}

static void welcome(caller *who, opal_link *base, unsigned char reply[WIRE_REPLY_SIZE]) {
    tcp_link *link = base->state;
    if (link && link->phase != TCP_DIALING) {
        drop(who, NULL); /* a second connection of one peer, which will keep the first */
        return;
    }
    if (link) {
        opal__tcp_dial_end(link);
        opal__tcp_link_destroy(link);
    }
    link = base->state = who->link;
    link->base = base;
    int fd = who->watch.fd;
    opal_watch_set(who->tcp->base, &who->watch, 0);
    who->watch.fd = -1;
    forget(who);

    opal__tcp_tune_new(link->tcp, fd);
    opal__tcp_link_start(link, fd);
    opal__tcp_opening_write(reply, WIRE_WELCOME);
    if (send(fd, reply, WIRE_REPLY_SIZE, MSG_NOSIGNAL) < 0)
        opal__tcp_link_break(link, errno);
    opal__tcp_health_watch(link);
}

/* Returns false if the caller stays deferred. */
static bool admit(caller *who) {
    unsigned char reply[WIRE_REPLY_SIZE];
    opal_link *base = NULL;
    opal_status status = opal_endpoint_admit(who->tcp->base, who->hello + WIRE_OPENING_SIZE,
                                             reply + WIRE_OPENING_SIZE, &base);
    if (status == OPAL_AGAIN)
        return false;
    if (status == OPAL_OK) {
        welcome(who, base, reply);
    } else {
        turn_away(who->watch.fd, WIRE_REFUSED);
        drop(who, "its greeting was not accepted");
    }
    return true;
}

bool opal__tcp_admit_deferred(tcp_endpoint *tcp) {
    bool any = false;
    OPAL_LIST_EACH (node, &tcp->deferred) {
        any |= admit(OPAL_CONTAINER(node, caller, node));
    }
    return any;
}

/* Reads a stranger's hello, and no byte behind it. Returns whether it is a stranger still. */
static bool hear(caller *who) {
    ssize_t got =
        recv(who->watch.fd, who->hello + who->received, sizeof who->hello - who->received, 0);
    if (got < 0 && tcp_would_block(errno))
        return true;
    if (got <= 0) {
        drop(who, "it closed before its greeting");
        return false;
    }
    who->received += (size_t)got;
    if (who->received >= WIRE_OPENING_SIZE && opal__tcp_opening_read(who->hello) != WIRE_HELLO) {
        drop(who, "it does not speak this version of the protocol");
        return false;
    }
    if (who->received < sizeof who->hello)
        return true;

    who->link = opal__tcp_link_create(who->tcp);
    if (!who->link) {
        drop(who, "out of memory");
        return false;
    }
    who->tcp->stranger_count--;
    opal__list_remove(&who->node);
    opal__list_append(&who->tcp->deferred, &who->node);
    admit(who);
    return false;
}

static void caller_ready(opal_watch *watch, unsigned events) {
    (void)events;
    caller *who = OPAL_CONTAINER(watch, caller, watch);
    if (who->link)
        drop(who, NULL); /* a deferred caller has nothing more to say, so it has hung up */
    else
        hear(who);
}

static void add_caller(tcp_endpoint *tcp, int fd) {
    caller *who = malloc(sizeof *who);
    if (!who) {
        close(fd);
        return;
    }
    *who = (caller){.watch = {.fd = fd, .ready = caller_ready},
                    .tcp = tcp,
                    .deadline = opal__now() + tcp->config->greeting_timeout};
    opal__list_append(&tcp->strangers, &who->node);
    tcp->stranger_count++;
    if (opal_watch_set(tcp->base, &who->watch, OPAL_READABLE) != OPAL_OK)
        drop(who, "its socket cannot be watched");
    else if (hear(who))
        opal__tcp_wake_by(tcp, who->deadline);
    if (tcp->stranger_count > STRANGERS_MAX)
        opal__tcp_drop_stranger(tcp);
}

/* ---- Accepting ---- */

static int accept_from(const tcp_listener *listener) {
    return accept4(listener->watch.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
}

static bool hold_reserve(tcp_endpoint *tcp) {
    if (tcp->reserve_fd < 0)
        tcp->reserve_fd = fcntl(tcp->timer.fd, F_DUPFD_CLOEXEC, 0);
    return tcp->reserve_fd >= 0;
}

/* Left in the kernel's queue, a caller would take this worker for a busy one and wait for ever. */
static bool turn_away_as_full(const tcp_listener *listener) {
    tcp_endpoint *tcp = listener->tcp;
    if (tcp->reserve_fd < 0)
        return false; /* another thread of the host took it */
    close(tcp->reserve_fd);
    tcp->reserve_fd = -1;
    int fd = accept_from(listener);
    if (fd >= 0) {
        turn_away(fd, WIRE_FULL);
        close(fd);
        if (!tcp->warned)
            opal_log(tcp->base->module->component, OPAL_LOG_WARNING,
                     "a connection was turned away, since this process has run out of "
                     "descriptors; raise its limit (ulimit -n)");
        tcp->warned = true;
    }
    hold_reserve(tcp);
    return fd >= 0;
}

static void listener_ready(opal_watch *watch, unsigned events) {
    (void)events;
    const tcp_listener *listener = OPAL_CONTAINER(watch, tcp_listener, watch);
    tcp_endpoint *tcp = listener->tcp;
    int accepted = 0;
    for (int fd; accepted < ACCEPTS_AT_ONCE && (fd = accept_from(listener)) >= 0; accepted++)
        add_caller(tcp, fd);
    /* With no descriptor free, accept() fails even when nobody waits: only the first one tells. */
    if (accepted > 0 || tcp_would_block(errno) || errno == ECONNABORTED)
        return;
    if (errno == EMFILE && (opal__tcp_drop_stranger(tcp) || turn_away_as_full(listener)))
        return;
    opal_watch_set(tcp->base, watch, 0);
    opal__tcp_wake_by(tcp, opal__now() + LISTENER_REST);
}

void opal__tcp_listen_tick(tcp_endpoint *tcp, int64_t now) {
    OPAL_LIST_EACH (node, &tcp->strangers) {
        caller *who = OPAL_CONTAINER(node, caller, node);
        if (now < who->deadline) {
            opal__tcp_wake_by(tcp, who->deadline);
            break;
        }
        if (hear(who))
            drop_as_late(who);
    }
    hold_reserve(tcp);
    for (size_t i = 0; i < tcp->listener_count; i++) {
        opal_watch *watch = &tcp->listeners[i].watch;
        if (!watch->events && opal_watch_set(tcp->base, watch, OPAL_READABLE) != OPAL_OK)
            opal__tcp_wake_by(tcp, now + LISTENER_REST);
    }
}

/* ---- Listening ---- */

/* Returns the socket, or -1 and errno. */
static int listen_at(tcp_place place) {
    tcp_sockaddr address;
    socklen_t size = opal__tcp_to_sockaddr(place, &address);
    int fd = opal__tcp_socket(&place.ip);
    if (fd < 0)
        return -1;
    /* The closed connections of an earlier job must not use up a narrow range. */
    if (place.port)
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    /* Callers queue up while this process computes, so take the longest queue there is. */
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
        *fd = listen_at((tcp_place){ip, (uint16_t)(least + (tcp->base->id + i) % count)});
        if (*fd >= 0)
            return OPAL_OK;
        if (errno != EADDRINUSE && errno != EACCES)
            break;
    }
    int error = errno;
    tcp_text name = opal__tcp_text((tcp_place){.ip = ip});
    errno = error;
    if (most && (error == EADDRINUSE || error == EACCES))
        return OPAL_FAIL(OPAL_ERR_SETTING,
                         "no port from %d to %d is free for this user on %s; each worker on a host "
                         "needs one, so widen transport_tcp_port_min and transport_tcp_port_max",
                         least, most, name.text);
    if (error == EADDRNOTAVAIL)
        return OPAL_FAIL(OPAL_DECLINED, "this host's address %s is not ready, or gone", name.text);
    return OPAL_FAIL_ERRNO("cannot listen on %s%s", name.text, tcp_remedy(error));
}

opal_status opal__tcp_listen(tcp_endpoint *tcp) {
    if (!hold_reserve(tcp))
        return OPAL_FAIL_ERRNO("cannot reserve a descriptor%s", tcp_remedy(errno));
    tcp_place places[WIRE_PLACES_MAX];
    for (size_t i = 0; i < tcp->network.usable; i++) {
        int fd = -1;
        opal_status status = listen_on(tcp, tcp->network.locals[i].subnet.ip, &fd);
        if (status == OPAL_DECLINED)
            continue;
        if (status != OPAL_OK)
            return status;
        places[tcp->listener_count] = opal__tcp_own_end(fd);
        tcp_listener *listener = &tcp->listeners[tcp->listener_count++];
        *listener = (tcp_listener){{.fd = fd, .ready = listener_ready}, tcp};
        status = opal_watch_set(tcp->base, &listener->watch, OPAL_READABLE);
        if (status != OPAL_OK)
            return status;
    }
    if (tcp->listener_count == 0)
        return OPAL_DECLINED; /* listen_on() has said why */
    tcp->base->address = tcp->address;
    tcp->base->address_length = opal__tcp_address_write(tcp->address, places, tcp->listener_count);
    return OPAL_OK;
}

void opal__tcp_listen_end(tcp_endpoint *tcp) {
    OPAL_LIST_EACH (node, &tcp->strangers) {
        drop(OPAL_CONTAINER(node, caller, node), NULL);
    }
    OPAL_LIST_EACH (node, &tcp->deferred) {
        drop(OPAL_CONTAINER(node, caller, node), NULL);
    }
    for (size_t i = 0; i < tcp->listener_count; i++)
        opal__tcp_close_watch(tcp, &tcp->listeners[i].watch);
    if (tcp->reserve_fd >= 0)
        close(tcp->reserve_fd);
}
