/* Making a link's socket, and merging two sockets when both sides connect at once.
 *
 * In that case the leader's connection is kept. The leader drains and closes the other connection
 * as soon as it has accepted it. The follower keeps writing to its own connection until that fails,
 * so its packets stay in order and neither side waits for the other. */
#include "components/transport/sm/sm.h"

#include "opal/util/os.h"
#include "opal/util/process.h"

#include <inttypes.h>
#include <limits.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { FORMAT = 5, SOCKET_FLAGS = SOCK_NONBLOCK | SOCK_CLOEXEC };

typedef struct hello {
    sm_packet head;
    unsigned char greeting[OPAL_GREETING_SIZE];
} hello;

/* A name in the abstract namespace leaves no file behind, and is visible only within the network
 * namespace. */
static socklen_t name_socket(const sm_address *address, struct sockaddr_un *name) {
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "libopal-sm-%016" PRIx64,
                          address->name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

static bool is_out_of_descriptors(void) {
    return errno == EMFILE || errno == ENFILE;
}

/* One descriptor is kept in reserve, to accept with when the host has used up all others. */
static void keep_spare(sm_endpoint *endpoint) {
    if (endpoint->spare < 0)
        endpoint->spare = eventfd(0, EFD_CLOEXEC);
}

static bool release_spare(sm_endpoint *endpoint) {
    if (endpoint->spare < 0)
        return false;
    close(endpoint->spare);
    endpoint->spare = -1;
    return true;
}

/* ---- Sockets ---- */

/* A child that has not yet called exec() may hold the descriptor too, so shutdown() is needed for
 * the peer to see the close. */
static void close_watch(sm_endpoint *endpoint, opal_watch *watch) {
    if (watch->fd < 0)
        return;
    opal_watch_set(endpoint->base, watch, 0);
    if (!endpoint->base->forked)
        shutdown(watch->fd, SHUT_RDWR);
    close(watch->fd);
    watch->fd = -1;
}

void opal__sm_socket_close(sm_socket *socket) {
    close_watch(socket->endpoint, &socket->watch);
}

void opal__sm_socket_free(sm_socket *socket) {
    if (!socket)
        return;
    opal__list_remove(&socket->in_unadmitted);
    opal__sm_socket_close(socket);
    free(socket);
}

static void drop(sm_socket *socket) {
    opal_count(&sm_counters_of(socket->endpoint)->connections_dropped, 1);
    opal__sm_socket_free(socket);
}

/* Sends opal_last_error() to a connection that has not been admitted, and drops it. */
static void refuse(sm_socket *socket) {
    sm_packet head = {.kind = SM_REFUSAL};
    struct iovec parts[] = {{&head, sizeof head},
                            {(void *)opal_last_error(), strlen(opal_last_error())}};
    sendmsg(socket->watch.fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = OPAL_COUNT(parts)},
            MSG_NOSIGNAL);
    drop(socket);
}

static void on_socket(opal_watch *watch, unsigned events);

/* Allocates a socket that has no descriptor yet. Returns NULL if there is no memory. */
static sm_socket *new_socket(sm_endpoint *endpoint) {
    sm_socket *socket = malloc(sizeof *socket);
    if (!socket)
        return NULL;
    *socket = (sm_socket){.watch = {.fd = -1, .ready = on_socket}, .endpoint = endpoint};
    opal__list_append(&endpoint->unadmitted, &socket->in_unadmitted);
    return socket;
}

static void attach(sm_link *link, sm_socket *socket) {
    link->socket = link->out = socket;
    socket->link = link;
    opal__list_leave(&socket->in_unadmitted);
}

static void on_connected(sm_link *link, pid_t process) {
    link->connecting = false;
    link->remote.process = process;
    if (link->base->leads)
        opal__sm_share(link);
}

/* ---- Connecting ---- */

/* Connects and sends the greeting. Returns OPAL_AGAIN if the peer's listen queue is full. */
static opal_status dial(sm_link *link) {
    int fd = link->socket->watch.fd;
    struct sockaddr_un name;
    socklen_t length = name_socket(&link->address, &name);
    if (connect(fd, (struct sockaddr *)&name, length) != 0)
        return errno == EAGAIN ? OPAL_AGAIN
               : errno == ECONNREFUSED
                   ? OPAL_FAIL(OPAL_ERR_UNREACHABLE, "the peer has ended, or is on another machine "
                                                     "or in another network namespace")
                   : OPAL_FAIL_ERRNO("cannot connect");
    pid_t process;
    if (!opal__process_is_our_user(fd, &process) ||
        (geteuid() == OPAL_UNMAPPED_USER && link->address.user != OPAL_UNMAPPED_USER))
        return OPAL_FAIL(OPAL_ERR_PERMISSION, "the peer belongs to another user");
    hello first = {.head = {.kind = SM_HELLO}};
    opal_link_greet(link->base, first.greeting);
    if (send(fd, &first, sizeof first, MSG_NOSIGNAL) != (ssize_t)sizeof first)
        return OPAL_FAIL_ERRNO("cannot greet the peer");
    on_connected(link, process);
    return OPAL_OK;
}

/* Retries a connection. An unconnected socket is always reported as hung up, so its watch calls
 * this after each pause. */
static void dial_again(sm_link *link) {
    opal_status status = dial(link);
    if (status == OPAL_AGAIN) {
        opal_watch_pause(link->endpoint->base, &link->socket->watch);
    } else if (status) {
        link->refusal = strdup(opal_last_error());
        opal__sm_socket_close(link->socket);
        opal__sm_link_activate(link, SM_ENDING);
    }
}

static opal_status open_socket(sm_socket *own) {
    keep_spare(own->endpoint);
    if ((own->watch.fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0)) >= 0)
        return opal_watch_set(own->endpoint->base, &own->watch, OPAL_READABLE);
    opal_status status = OPAL_FAIL_ERRNO("cannot make a socket (see `ulimit -n`)");
    return is_out_of_descriptors() ? OPAL_AGAIN : status;
}

opal_status opal__sm_connect(opal_link *base, const void *bytes, size_t length) {
    sm_address address = {0};
    if (length == sizeof address)
        memcpy(&address, bytes, sizeof address);
    if (address.version != FORMAT)
        return OPAL_FAIL(OPAL_ERR_VERSION, "the peer's sm is of another version or byte order");
    sm_socket *socket = new_socket(base->endpoint->state);
    sm_link *link = socket ? opal__sm_link_create(base) : NULL;
    if (!link) {
        opal__sm_socket_free(socket);
        return OPAL_FAIL_MEMORY();
    }
    attach(link, socket);
    link->address = address;
    link->connecting = link->may_cross = true;
    opal_status status = open_socket(socket);
    if (!status && (status = dial(link)) == OPAL_AGAIN)
        return OPAL_OK;
    if (status)
        opal__sm_disconnect(base);
    return status;
}

/* ---- Accepting ---- */

static void merge(sm_link *link, sm_socket *theirs, pid_t process) {
    sm_socket *ours = link->socket;
    link->may_cross = false;
    if (link->base->leads && !link->connecting) {
        theirs->link = link;
        shutdown(theirs->watch.fd, SHUT_RDWR);
        opal__sm_packets_read(theirs, true);
        opal__sm_socket_free(theirs);
        return;
    }
    attach(link, theirs);
    free(link->refusal);
    link->refusal = NULL;
    if (link->has_written && ours->watch.fd >= 0)
        link->out = link->former = ours;
    else
        opal__sm_socket_free(ours);
    if (link->connecting)
        on_connected(link, process);
    opal__sm_packets_read(theirs, false);
}

/* Handles a connection whose greeting has arrived: links it, drops it, or leaves it waiting with
 * its packets unread. */
static void admit(sm_socket *socket) {
    /* The answer is not sent, since the kernel's peer credentials authenticate us. */
    unsigned char answer[OPAL_ANSWER_SIZE];
    opal_link *base;
    opal_status status =
        opal_endpoint_admit(socket->endpoint->base, socket->greeting, answer, &base);
    socket->waits = status == OPAL_AGAIN;
    /* A waiting socket is watched for writability, which always holds, so that it is retried after
     * each pause. */
    opal_watch_set(socket->endpoint->base, &socket->watch,
                   socket->waits ? OPAL_WRITABLE : OPAL_READABLE);
    if (socket->waits) {
        opal_watch_pause(socket->endpoint->base, &socket->watch);
        return;
    }
    if (status) {
        refuse(socket);
        return;
    }
    pid_t process;
    opal__process_is_our_user(socket->watch.fd, &process);
    sm_link *link = base->state;
    if (link && link->may_cross) {
        merge(link, socket, process);
    } else if (link) {
        opal__sm_socket_free(socket);
    } else if ((link = opal__sm_link_create(base))) {
        attach(link, socket);
        on_connected(link, process);
        opal__sm_packets_read(socket, false);
    } else {
        opal_last_error_set("out of memory for a link");
        refuse(socket);
        opal_link_down(base);
    }
}

/* Oldest first, so that successive workers with the same id are admitted in order. */
static void admit_waiting(sm_endpoint *endpoint) {
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): a socket leaves the list before it is freed */
    OPAL_LIST_EACH (node, &endpoint->unadmitted)
        if (OPAL_CONTAINER(node, sm_socket, in_unadmitted)->waits)
            admit(OPAL_CONTAINER(node, sm_socket, in_unadmitted));
}

/* Reads a new connection's greeting, and drops the connection if it has sent anything else. */
static void read_greeting(sm_socket *socket) {
    if (socket->waits)
        return;
    hello first;
    ssize_t got = recv(socket->watch.fd, &first, sizeof first, MSG_TRUNC);
    if (got < 0 && errno == EAGAIN)
        return;
    socket->waits = got == (ssize_t)sizeof first && first.head.kind == SM_HELLO;
    if (socket->waits)
        memcpy(socket->greeting, first.greeting, sizeof socket->greeting);
    else
        drop(socket);
}

static void on_socket(opal_watch *watch, unsigned events) {
    sm_socket *socket = OPAL_CONTAINER(watch, sm_socket, watch);
    sm_link *link = socket->link;
    if (!link) {
        sm_endpoint *endpoint = socket->endpoint;
        read_greeting(socket);
        admit_waiting(endpoint);
    } else if (link->connecting) {
        dial_again(link);
    } else if (socket == link->former && events & OPAL_READABLE) { /* closed */
        link->out = link->socket;
        link->former = NULL;
        opal__sm_socket_free(socket);
        opal__sm_packets_flush(link);
    } else {
        if (events & OPAL_WRITABLE && watch->events & OPAL_WRITABLE) {
            opal_watch_set(socket->endpoint->base, watch, OPAL_READABLE);
            opal__sm_packets_flush(link);
        }
        if (events & OPAL_READABLE)
            opal__sm_packets_read(socket, false);
    }
}

static bool is_readable(int fd) {
    return poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, 0) > 0;
}

/* Accepts one connection. Returns OPAL_AGAIN if none is waiting. After a failure the connection
 * stays in the listen queue. */
static opal_status accept_one(sm_endpoint *endpoint) {
    int listener = endpoint->listener.fd;
    if (!is_readable(listener)) /* with no descriptor left, accept4() would fail anyway */
        return OPAL_AGAIN;
    sm_socket *socket = new_socket(endpoint);
    if (!socket)
        return OPAL_FAIL(OPAL_ERR_NO_MEMORY, "no memory to accept a peer");
    int fd = accept4(listener, NULL, NULL, SOCKET_FLAGS);
    if (fd < 0 && is_out_of_descriptors() && release_spare(endpoint))
        fd = accept4(listener, NULL, NULL, SOCKET_FLAGS);
    opal_status status = fd >= 0 || errno == EAGAIN || errno == ECONNABORTED
                             ? OPAL_OK
                             : OPAL_FAIL_ERRNO("cannot accept a peer (see `ulimit -n`)");
    socket->watch.fd = fd;
    pid_t process;
    if (fd < 0) {
        opal__sm_socket_free(socket);
    } else if (!opal__process_is_our_user(fd, &process)) {
        drop(socket);
    } else if (opal_watch_set(endpoint->base, &socket->watch, OPAL_READABLE)) {
        opal_log(endpoint->component, OPAL_LOG_WARNING, "a peer is turned away: %s",
                 opal_last_error());
        refuse(socket);
    } else {
        read_greeting(socket);
        admit_waiting(endpoint);
    }
    keep_spare(endpoint);
    return status;
}

static bool accept_all(sm_endpoint *endpoint) {
    opal_status status;
    while (!(status = accept_one(endpoint)))
        continue;
    OPAL_LIST_EACH (node, &endpoint->awaiting) {
        sm_link *link = OPAL_CONTAINER(node, sm_link, in_awaiting);
        if (status == OPAL_AGAIN || !link->may_cross) {
            opal__list_leave(node);
            opal__sm_link_activate(link, SM_ENDING);
        }
    }
    if (status == OPAL_AGAIN)
        return true;
    opal_watch_pause(endpoint->base, &endpoint->listener);
    opal_endpoint_starved(endpoint->base);
    return false;
}

bool opal__sm_accept_all(sm_endpoint *endpoint) {
    OPAL_LIST_EACH (node, &endpoint->unadmitted)
        read_greeting(OPAL_CONTAINER(node, sm_socket, in_unadmitted));
    admit_waiting(endpoint);
    return accept_all(endpoint);
}

static void on_listener(opal_watch *watch, unsigned events) {
    (void)events;
    accept_all(OPAL_CONTAINER(watch, sm_endpoint, listener));
}

opal_status opal__sm_listen(sm_endpoint *endpoint) {
    endpoint->spare = -1;
    endpoint->listener = (opal_watch){.fd = -1, .ready = on_listener};
    endpoint->address = (sm_address){.version = FORMAT, .user = geteuid()};
    opal_status status = opal__os_random(&endpoint->address.name, sizeof endpoint->address.name);
    if (status)
        return status;
    struct sockaddr_un name;
    socklen_t length = name_socket(&endpoint->address, &name);
    int fd = endpoint->listener.fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCKET_FLAGS, 0);
    if (fd < 0 || bind(fd, (struct sockaddr *)&name, length) != 0 || listen(fd, INT_MAX) != 0)
        return OPAL_FAIL_ERRNO("cannot listen on a Unix socket");
    keep_spare(endpoint);
    return opal_watch_set(endpoint->base, &endpoint->listener, OPAL_READABLE);
}

void opal__sm_stop_listening(sm_endpoint *endpoint) {
    OPAL_LIST_EACH (node, &endpoint->unadmitted)
        opal__sm_socket_free(OPAL_CONTAINER(node, sm_socket, in_unadmitted));
    release_spare(endpoint);
    close_watch(endpoint, &endpoint->listener);
}
