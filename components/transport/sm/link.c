/* Making and ending links. */
#include "components/transport/sm/sm.h"

#include "opal/util/os.h"

#include <inttypes.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/un.h>
#include <unistd.h>

enum { FORMAT = 2, SOCKET_TYPE = SOCK_SEQPACKET | SOCK_NONBLOCK | SOCK_CLOEXEC };

typedef struct hello {
    sm_packet head;
    unsigned char greeting[OPAL_GREETING_SIZE];
} hello;

/* A name in the abstract namespace leaves no file behind, and stops at the network namespace. */
static socklen_t name_socket(const sm_address *address, struct sockaddr_un *name) {
    *name = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(name->sun_path + 1, sizeof name->sun_path - 1, "libopal-sm-%016" PRIx64,
                          address->name);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

/* Whether the other end is our own user's; `*process` is 0 if it is in another PID namespace. */
static bool is_our_user(int fd, pid_t *process) {
    struct ucred other = {0};
    socklen_t size = sizeof other;
    bool ours =
        getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &other, &size) == 0 && other.uid == geteuid();
    *process = other.pid;
    return ours;
}

/* A forked child may hold the descriptor too, so the peer is told by shutdown() and not close(). */
static void close_watch(sm_endpoint *endpoint, opal_watch *watch) {
    if (watch->fd < 0)
        return;
    opal_watch_set(endpoint->base, watch, 0);
    if (!endpoint->base->forked)
        shutdown(watch->fd, SHUT_RDWR);
    close(watch->fd);
    watch->fd = -1;
}

static void free_socket(sm_socket *socket) {
    if (!socket)
        return;
    opal__list_remove(&socket->in_strangers);
    close_watch(socket->endpoint, &socket->watch);
    free(socket);
}

static void on_socket(opal_watch *watch, unsigned events);

/* Takes the descriptor over, and closes it on failure. */
static opal_status make_socket(sm_endpoint *endpoint, int fd, sm_socket **made) {
    sm_socket *socket = malloc(sizeof *socket);
    if (!socket) {
        close(fd);
        return OPAL_FAIL_MEMORY();
    }
    *socket = (sm_socket){.watch = {.fd = fd, .ready = on_socket}, .endpoint = endpoint};
    opal__list_append(&endpoint->strangers, &socket->in_strangers);
    opal_status status = opal_watch_set(endpoint->base, &socket->watch, OPAL_READABLE);
    if (status)
        free_socket(socket);
    else
        *made = socket;
    return status;
}

static void adopt(sm_link *link, sm_socket *socket) {
    link->sockets[link->sockets[0] != NULL] = socket;
    socket->link = link;
    opal__list_leave(&socket->in_strangers);
}

static void on_exit_of_peer(opal_watch *watch, unsigned events) {
    (void)events;
    opal__sm_link_stir(OPAL_CONTAINER(watch, sm_link, exit), SM_ENDING);
}

/* Without a pidfd the socket alone tells of the peer's end, which is enough unless it has forked.
 */
static void watch_process(sm_link *link, pid_t process) {
    link->remote.process = process;
    link->exit = (opal_watch){.fd = -1, .ready = on_exit_of_peer};
    if (process == 0 || process == getpid())
        return;
    link->exit.fd = (int)syscall(SYS_pidfd_open, process, 0);
    if (link->exit.fd >= 0)
        opal_watch_set(link->endpoint->base, &link->exit, OPAL_READABLE);
    else if (errno == ESRCH)
        opal__sm_link_stir(link, SM_ENDING);
}

static opal_status make_link(opal_link *base, sm_socket *socket, pid_t process) {
    sm_link *link = calloc(1, sizeof *link);
    if (!link)
        return OPAL_FAIL_MEMORY();
    base->state = link;
    link->base = base;
    link->endpoint = socket->endpoint;
    opal__list_init(&link->in_active);
    sm_count_unpolled(link->endpoint, 1);
    opal__list_init(&link->fetches);
    opal__list_init(&link->pushes);
    opal__sm_loan_init(&link->loan);
    opal__sm_rings_init(link, NULL);
    adopt(link, socket);
    watch_process(link, process);
    if (base->endpoint->id < base->peer)
        opal__sm_share(link);
    return OPAL_OK;
}

static opal_status dial(const sm_address *address, const opal_link *base, int fd, pid_t *process) {
    struct sockaddr_un name;
    socklen_t length = name_socket(address, &name);
    if (connect(fd, (struct sockaddr *)&name, length) != 0)
        return errno == ECONNREFUSED
                   ? OPAL_FAIL(OPAL_ERR_UNREACHABLE, "the peer has ended, or is on another machine "
                                                     "or in another network namespace")
                   : OPAL_FAIL_ERRNO("cannot connect");
    if (address->user != geteuid() || !is_our_user(fd, process))
        return OPAL_FAIL(OPAL_ERR_PERMISSION, "the peer belongs to another user");
    hello first = {.head = {.kind = SM_HELLO}};
    opal_link_greet(base, first.greeting);
    if (send(fd, &first, sizeof first, MSG_NOSIGNAL) != (ssize_t)sizeof first)
        return OPAL_FAIL_ERRNO("cannot greet the peer");
    return OPAL_OK;
}

opal_status opal__sm_connect(opal_link *base, const void *bytes, size_t length) {
    sm_address address = {0};
    if (length == sizeof address)
        memcpy(&address, bytes, sizeof address);
    if (address.version != FORMAT)
        return OPAL_FAIL(OPAL_ERR_VERSION, "the peer's sm is of another version or byte order");
    int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    if (fd < 0)
        return OPAL_FAIL_ERRNO("cannot make a socket (see `ulimit -n`)");

    sm_socket *socket = NULL;
    pid_t process = 0;
    opal_status status = make_socket(base->endpoint->state, fd, &socket);
    if (!status && ((status = dial(&address, base, fd, &process)) ||
                    (status = make_link(base, socket, process))))
        free_socket(socket);
    return status;
}

/* Links a stranger if it has greeted well, and drops it if it has done anything else. */
static void hear_stranger(sm_socket *socket) {
    hello first;
    ssize_t got = recv(socket->watch.fd, &first, sizeof first, MSG_TRUNC);
    if (got < 0 && errno == EAGAIN)
        return;
    unsigned char answer[OPAL_ANSWER_SIZE]; /* not sent: the kernel has vouched for us */
    opal_link *base;
    pid_t process;
    if (got != (ssize_t)sizeof first || first.head.kind != SM_HELLO ||
        !is_our_user(socket->watch.fd, &process) ||
        opal_endpoint_admit(socket->endpoint->base, first.greeting, answer, &base)) {
        free_socket(socket);
        return;
    }
    sm_link *link = base->state;
    if (link && !link->sockets[1]) {
        adopt(link, socket);
    } else if (link || make_link(base, socket, process)) {
        if (!link)
            opal_link_down(base);
        free_socket(socket);
        return;
    }
    opal__sm_packets_read(socket, false);
}

static void on_socket(opal_watch *watch, unsigned events) {
    sm_socket *socket = OPAL_CONTAINER(watch, sm_socket, watch);
    if (!socket->link) {
        hear_stranger(socket);
        return;
    }
    if (events & OPAL_WRITABLE && watch->events & OPAL_WRITABLE) {
        opal_watch_set(socket->endpoint->base, watch, OPAL_READABLE);
        opal__sm_packets_flush(socket->link);
    }
    if (events & OPAL_READABLE)
        opal__sm_packets_read(socket, false);
}

static void on_listener(opal_watch *watch, unsigned events);

static opal_status open_listener(sm_endpoint *endpoint) {
    struct sockaddr_un name;
    socklen_t length = name_socket(&endpoint->address, &name);
    int fd = socket(AF_UNIX, SOCKET_TYPE, 0);
    endpoint->listener = (opal_watch){.fd = fd, .ready = on_listener};
    opal_status status =
        fd < 0 || bind(fd, (struct sockaddr *)&name, length) != 0 || listen(fd, SOMAXCONN) != 0
            ? OPAL_FAIL_ERRNO("cannot listen on a Unix socket")
            : opal_watch_set(endpoint->base, &endpoint->listener, OPAL_READABLE);
    if (status)
        close_watch(endpoint, &endpoint->listener);
    return status;
}

static void accept_all(sm_endpoint *endpoint) {
    if (endpoint->listener.fd < 0)
        return;
    for (int fd;
         (fd = accept4(endpoint->listener.fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;) {
        sm_socket *socket;
        pid_t process;
        if (!is_our_user(fd, &process))
            close(fd);
        else if (make_socket(endpoint, fd, &socket) == OPAL_OK)
            hear_stranger(socket);
        else
            opal_log(endpoint->component, OPAL_LOG_WARNING, "a peer is turned away: %s",
                     opal_last_error());
    }
    /* With no descriptor left, accept4() fails whether or not anyone is waiting. */
    if (errno == EAGAIN || errno == ECONNABORTED)
        return;
    opal_last_error_set_errno("peers are turned away (see `ulimit -n`)");
    if (poll(&(struct pollfd){.fd = endpoint->listener.fd, .events = POLLIN}, 1, 0) <= 0)
        return;
    /* Those in the backlog would wait for ever. Closing the listener gives each an error. */
    opal_log(endpoint->component, OPAL_LOG_WARNING, "%s", opal_last_error());
    close_watch(endpoint, &endpoint->listener);
    if (open_listener(endpoint))
        opal_log(endpoint->component, OPAL_LOG_WARNING, "no more peers can link: %s",
                 opal_last_error());
}

static void on_listener(opal_watch *watch, unsigned events) {
    (void)events;
    accept_all(OPAL_CONTAINER(watch, sm_endpoint, listener));
}

opal_status opal__sm_listen(sm_endpoint *endpoint) {
    endpoint->listener.fd = -1;
    endpoint->address = (sm_address){.version = FORMAT, .user = geteuid()};
    opal_status status = opal__os_random(&endpoint->address.name, sizeof endpoint->address.name);
    return status ? status : open_listener(endpoint);
}

void opal__sm_stop_listening(sm_endpoint *endpoint) {
    int listener = endpoint->listener.fd;
    OPAL_LIST_EACH (node, &endpoint->strangers)
        free_socket(OPAL_CONTAINER(node, sm_socket, in_strangers));
    /* Those who wait in the backlog must hear of our end too, even if a child keeps the listener.
     */
    if (listener >= 0 && !endpoint->base->forked && shutdown(listener, SHUT_RDWR) == 0)
        for (int fd; (fd = accept4(listener, NULL, NULL, SOCK_CLOEXEC)) >= 0;)
            close(fd);
    close_watch(endpoint, &endpoint->listener);
}

bool opal__sm_link_has_ended(const sm_link *link, int timeout) {
    struct pollfd ends[] = {{.fd = link->sockets[0]->watch.fd, .events = POLLRDHUP},
                            {.fd = link->exit.fd, .events = POLLIN}};
    return poll(ends, OPAL_COUNT(ends), timeout) > 0;
}

void opal__sm_link_finish(sm_link *link) {
    if (link->scribbled)
        opal__sm_link_break(link, "a position outside the ring");
    if (link->ended)
        return;
    /* The peer's own connection, with messages in it, may not have been accepted yet. */
    accept_all(link->endpoint);
    OPAL_LIST_EACH (node, &link->endpoint->strangers)
        hear_stranger(OPAL_CONTAINER(node, sm_socket, in_strangers));
    for (size_t i = 0; i < OPAL_COUNT(link->sockets) && link->sockets[i]; i++)
        opal__sm_packets_read(link->sockets[i], true);
    for (size_t left = SM_RING_SIZE / SM_RECORD_HEAD + 2;
         left && !link->ended && sm_ring_has_news(link); left--)
        opal__sm_ring_receive(link);
    link->ended = true;
    opal_last_error_set("it has closed its worker, exited or been killed");
    opal_link_down(link->base);
}

void opal__sm_disconnect(opal_link *base) {
    sm_link *link = base->state;
    if (!link)
        return;
    sm_endpoint *endpoint = link->endpoint;
    if (!endpoint->base->forked)
        opal__sm_bulk_stop(link);
    sm_loan_end(&endpoint->pool, &link->loan);
    if (!link->reads_ring || opal__list_empty(&link->in_active))
        sm_count_unpolled(endpoint, -1);
    opal__list_remove(&link->in_active);
    free_socket(link->sockets[0]);
    free_socket(link->sockets[1]);
    close_watch(endpoint, &link->exit);
    opal_segment_detach(link->segment);
    opal_segment_detach(link->their_pool);
    free(link->unshared);
    free(link);
}
