/* Answering opal_top, as opal/protocol/top.h describes. */
#include "opal/protocol/top.h"

#include "mca/transport/core/snapshot.h"
#include "opal/util/process.h"

#include <inttypes.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

enum { QUEUE = 8 };

/* The longest reply nearly fills a socket's default buffer, so ask for more. The kernel doubles
 * this value. */
enum { SEND_BUFFER = 200 << 10 };

static size_t at_most(size_t count, size_t most) {
    return count < most ? count : most;
}

/* Moves the peers of the first `listed` requests to the front. */
static void promote_peers(const opal_snapshot *snapshot, size_t listed) {
    opal_peer_summary *peers = (opal_peer_summary *)snapshot->peers;
    for (size_t i = 0, front = 0; i < snapshot->peer_count; i++) {
        size_t request = 0;
        while (request < listed && snapshot->requests[request].envelope.peer != peers[i].peer)
            request++;
        if (request == listed)
            continue;
        opal_peer_summary named = peers[i];
        peers[i] = peers[front];
        peers[front++] = named;
    }
}

typedef struct counter_list {
    uint32_t listed, count;
    opal__top_counter items[OPAL_TOP_COUNTERS_MOST];
} counter_list;

static void add_counter(void *arg, const opal_counter_info *counter) {
    counter_list *list = arg;
    size_t length = strlen(counter->name);
    list->count++;
    if (list->listed == OPAL_TOP_COUNTERS_MOST || length > sizeof list->items->name)
        return;
    opal__top_counter *item = &list->items[list->listed++];
    *item = (opal__top_counter){.value = counter->value};
    memcpy(item->kind, counter->kind, strnlen(counter->kind, sizeof item->kind));
    memcpy(item->name, counter->name, length);
}

/* A forked child has its own counters but inherits its parent's context id, so add the process
 * id. */
static uint64_t context_of(const opal_worker *worker) {
    const opal__transport_state *state = worker->framework->base.state;
    return state->id + (uint64_t)worker->process;
}

static void answer(opal_worker *worker, int fd) {
    opal_snapshot *snapshot;
    size_t listed, unmatched;
    counter_list *counters = malloc(sizeof *counters);
    if (!counters ||
        opal__snapshot_take(worker, OPAL_TOP_PENDING_MOST, &snapshot, &listed, &unmatched)) {
        free(counters);
        return;
    }
    counters->listed = counters->count = 0;
    opal_context_counters(worker->framework->base.context, add_counter, counters);
    opal__top_reply reply = {.version = OPAL_TOP_VERSION,
                             .requests = (uint32_t)at_most(listed, OPAL_TOP_PENDING_MOST),
                             .unmatched = (uint32_t)unmatched,
                             .peers = (uint32_t)at_most(snapshot->peer_count, OPAL_TOP_PEERS_MOST),
                             .snapshot = *snapshot,
                             .context = context_of(worker),
                             .counters = counters->listed,
                             .counter_count = counters->count};
    reply.snapshot.requests = reply.snapshot.unmatched = NULL;
    reply.snapshot.peers = NULL;
    if (reply.peers < snapshot->peer_count)
        promote_peers(snapshot, reply.requests);
    struct iovec parts[] = {{&reply, sizeof reply},
                            {(void *)snapshot->requests, reply.requests * sizeof(opal_pending)},
                            {(void *)snapshot->unmatched, reply.unmatched * sizeof(opal_pending)},
                            {(void *)snapshot->peers, reply.peers * sizeof(opal_peer_summary)},
                            {counters->items, reply.counters * sizeof(opal__top_counter)}};
    setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &(int){SEND_BUFFER}, sizeof(int));
    sendmsg(fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = OPAL_COUNT(parts)}, MSG_NOSIGNAL);
    opal_snapshot_destroy(snapshot);
    free(counters);
}

/* Only our own user gets an answer. A user namespace shows all unmapped users under one id. If we
 * have that id, only permission to signal the client proves that it is the same user. */
static bool may_answer(int fd) {
    pid_t client;
    return opal__process_is_our_user(fd, &client) &&
           (geteuid() != OPAL_UNMAPPED_USER || (client > 0 && kill(client, 0) == 0)) &&
           poll(&(struct pollfd){.fd = fd, .events = POLLRDHUP}, 1, 0) == 0;
}

/* Any user can connect, so the listener is paused when it has answered no connection. */
static void on_client(opal_watch *watch, unsigned events) {
    (void)events;
    opal_worker *worker = OPAL_CONTAINER(watch, opal_worker, top);
    bool answered = false;
    for (int i = 0, fd;
         i <= QUEUE && (fd = accept4(watch->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC)) >= 0;
         i++) {
        if (may_answer(fd)) {
            answer(worker, fd);
            answered = true;
        }
        close(fd);
    }
    if (!answered)
        opal__poller_pause(worker->progress.poller, watch);
}

void opal__top_listen(opal_worker *worker, const char *name) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length = snprintf(address.sun_path + 1, sizeof address.sun_path - 1,
                          OPAL_TOP_PREFIX "%u-%ld-%d-%016" PRIx64 "-%s", geteuid(), worker->process,
                          worker->options.id, worker->self.identity.instance, name ? name : "");
    socklen_t size = (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    worker->top = (opal_watch){.fd = fd, .ready = on_client};
    opal__poller_overlook(worker->progress.poller, &worker->top);
    if (fd < 0 || bind(fd, (struct sockaddr *)&address, size) != 0 || listen(fd, QUEUE) != 0)
        opal_last_error_set_errno("cannot listen on a Unix socket");
    else if (!opal__poller_set(worker->progress.poller, &worker->top, OPAL_READABLE))
        return;
    opal_log(&worker->framework->base, OPAL_LOG_INFO, "opal_top will not see this worker: %s",
             opal_last_error());
    if (fd >= 0)
        close(fd);
}

void opal__top_close(opal_worker *worker) {
    if (!worker->top.events)
        return;
    if (!worker->forked) /* a child shares the epoll set with its parent */
        opal__poller_set(worker->progress.poller, &worker->top, 0);
    close(worker->top.fd);
}
