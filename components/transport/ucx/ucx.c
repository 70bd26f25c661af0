/* transport/ucx: one UCX context for the component, and a UCX worker for each of ours. */
#include "components/transport/ucx/ucx.h"

#include "opal/util/clock.h"
#include "opal/util/value.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <sys/timerfd.h>
#include <unistd.h>

#define PARAMS(P)                                                                            \
    P(size, eager_limit, "16k", 4,                                                           \
      "The longest message that is sent before its receive is known" OPAL_RANGE("64", "1m")) \
    P(size, window, "64k", 6,                                                                \
      "Bytes of short messages that may be on their way to one peer; over TCP, no more "     \
      "than fits the peer's socket is used" OPAL_RANGE("4k", "1g"))                          \
    P(bool, put_get, "true", 6,                                                              \
      "Whether one-sided calls may use UCX's put and get; otherwise the owner serves them")
typedef OPAL_CONFIG(PARAMS) config;

enum { SPURIOUS_MAX = 32, RECHECK_NS = 100000000 };

typedef struct ucx_state {
    ucx_api api;
    ucp_context_h context;
    bool keepalive;
    const char *no_put_get;
    pid_t owner;
} ucx_state;

/* ---- Endpoints ---- */

static bool progress(opal_endpoint *front) {
    ucx_endpoint *endpoint = front->state;
    bool moved = endpoint->api->ucp_worker_progress(endpoint->worker) > 0;
    moved |= opal__ucx_dispatch(endpoint);
    if (moved) {
        endpoint->spurious = 0;
        endpoint->retry_all_hellos = endpoint->rechecked = false;
    }
    return moved;
}

/*
 * Switches between the level-triggered and the edge-triggered watch. If `to` cannot be started,
 * `from` stays.
 */
static void swap_watches(ucx_endpoint *endpoint, opal_watch *from, opal_watch *to) {
    epoll_wait(endpoint->edges.fd, &(struct epoll_event){0}, 1, 0);
    if (opal_watch_set(endpoint->front, to, OPAL_READABLE) == OPAL_OK)
        opal_watch_set(endpoint->front, from, 0);
    endpoint->spurious = 0;
    progress(endpoint->front);
}

/* A descriptor that stays ready keeps the worker from sleeping. A wake-up that UCX has sent itself
 * is cleared only by arming. UCX's TCP also keeps the descriptor ready while it connects to a peer
 * that has made no call yet, and nothing clears that: the worker then waits edge-triggered. */
static void on_ready(opal_watch *watch, unsigned events) {
    (void)events;
    ucx_endpoint *endpoint = OPAL_CONTAINER(watch, ucx_endpoint, watch);
    if (progress(endpoint->front))
        return;
    endpoint->api->ucp_worker_arm(endpoint->worker);
    /* With UCX_TCP_MAX_POLL=1, a socket that has work may need a poll for each of the others. */
    if (++endpoint->spurious >= SPURIOUS_MAX + UCX_EP_COUNT * endpoint->slot_count)
        swap_watches(endpoint, watch, &endpoint->edges);
}

static void on_edge(opal_watch *edges, unsigned events) {
    (void)events;
    ucx_endpoint *endpoint = OPAL_CONTAINER(edges, ucx_endpoint, edges);
    swap_watches(endpoint, edges, &endpoint->watch);
}

/* UCX's TCP handles a closed connection one poll after the poll that finds it, and neither reports
 * that work nor signals it. The last poll before a sleep may have found one, so a worker that stays
 * asleep wakes once to poll again. */
static void schedule_recheck(ucx_endpoint *endpoint) {
    const struct itimerspec later = {.it_value.tv_nsec = RECHECK_NS};
    if (!endpoint->rechecked)
        timerfd_settime(endpoint->recheck.fd, 0, &later, NULL);
    endpoint->rechecked = false;
}

static void on_recheck(opal_watch *recheck, unsigned events) {
    (void)events;
    ucx_endpoint *endpoint = OPAL_CONTAINER(recheck, ucx_endpoint, recheck);
    timerfd_settime(recheck->fd, 0, &(struct itimerspec){0}, NULL);
    endpoint->rechecked = !progress(endpoint->front);
}

static opal_status start_watching(ucx_endpoint *endpoint) {
    struct epoll_event event = {.events = EPOLLIN | EPOLLET};
    endpoint->edges.fd = epoll_create1(EPOLL_CLOEXEC);
    if (endpoint->edges.fd < 0 ||
        epoll_ctl(endpoint->edges.fd, EPOLL_CTL_ADD, endpoint->watch.fd, &event) != 0)
        return OPAL_FAIL_ERRNO("cannot watch UCX's descriptor (see `ulimit -n`)");
    endpoint->recheck.fd = timerfd_create(CLOCK_MONOTONIC, TFD_CLOEXEC);
    if (endpoint->recheck.fd < 0)
        return OPAL_FAIL_ERRNO("cannot create a timer (see `ulimit -n`)");
    opal_status status = opal_watch_set(endpoint->front, &endpoint->recheck, OPAL_READABLE);
    return status ? status : opal_watch_set(endpoint->front, &endpoint->watch, OPAL_READABLE);
}

/* UCX's descriptor can be armed only after a poll that found no work. */
static bool arm(opal_endpoint *front) {
    ucx_endpoint *endpoint = front->state;
    /* No event signals that a hello can be admitted, so the last poll before a sleep tries all. */
    bool several_hellos = endpoint->hellos.next != endpoint->hellos.prev;
    endpoint->retry_all_hellos = several_hellos && !endpoint->retry_all_hellos;
    if (endpoint->retry_all_hellos)
        return false;
    if (endpoint->api->ucp_worker_progress(endpoint->worker) ||
        !opal__list_empty(&endpoint->inbox) || !opal__list_empty(&endpoint->deferred) ||
        endpoint->api->ucp_worker_arm(endpoint->worker) != UCS_OK)
        return false;
    schedule_recheck(endpoint);
    return true;
}

static ucs_status_t set_handler(ucx_endpoint *endpoint, unsigned id,
                                ucp_am_recv_callback_t handler) {
    ucp_am_handler_param_t param = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = id,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = handler,
        .arg = endpoint};
    return endpoint->api->ucp_worker_set_am_recv_handler(endpoint->worker, &param);
}

static opal_status publish_address(ucx_endpoint *endpoint) {
    ucp_worker_attr_t found = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    ucs_status_t status = endpoint->api->ucp_worker_query(endpoint->worker, &found);
    if (status != UCS_OK)
        return opal__ucx_cannot(endpoint->api, status, "give its address");
    endpoint->address = malloc(1 + found.address_length);
    if (endpoint->address) {
        *endpoint->address = UCX_WIRE_VERSION;
        memcpy(endpoint->address + 1, found.address, found.address_length);
    }
    endpoint->api->ucp_worker_release_address(endpoint->worker, found.address);
    endpoint->front->address = endpoint->address;
    endpoint->front->address_length = 1 + found.address_length;
    return endpoint->address ? OPAL_OK : OPAL_FAIL_MEMORY();
}

static opal_status start_worker(ucx_endpoint *endpoint) {
    const ucp_worker_params_t params = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                        .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    ucp_worker_h worker;
    ucs_status_t status = endpoint->api->ucp_worker_create(endpoint->context, &params, &worker);
    if (status != UCS_OK)
        return opal__ucx_cannot(endpoint->api, status, "create a worker");
    endpoint->worker = worker;
    if ((status = set_handler(endpoint, UCX_PACKET_ID, opal__ucx_on_packet)) != UCS_OK ||
        (status = set_handler(endpoint, UCX_BULK_ID, opal__ucx_on_bulk)) != UCS_OK)
        return opal__ucx_cannot(endpoint->api, status, "receive active messages");
    if ((status = endpoint->api->ucp_dt_create_generic(&opal__ucx_copied_ops, NULL,
                                                       &endpoint->copied)) != UCS_OK)
        return opal__ucx_cannot(endpoint->api, status, "make a datatype");
    if ((status = endpoint->api->ucp_worker_get_efd(worker, &endpoint->watch.fd)) != UCS_OK)
        return opal__ucx_cannot(endpoint->api, status, "give a descriptor to sleep on");
    opal_status published = publish_address(endpoint);
    return published != OPAL_OK ? published : start_watching(endpoint);
}

/*
 * UCX 1.13 can abort if its worker is destroyed while it answers a peer's connection, so flush
 * briefly first.
 */
static void stop_worker(ucx_endpoint *endpoint) {
    void *flush = endpoint->api->ucp_worker_flush_nbx(endpoint->worker, &(ucp_request_param_t){0});
    opal__ucx_await(endpoint, flush, opal__deadline(OPAL_MILLISECONDS(100)));
    endpoint->api->ucp_worker_destroy(endpoint->worker);
}

/* A forked child leaves UCX's objects as they are: destroying them would take the parent's sockets
 * out of the epoll sets that the two share, and wait for a thread that only the parent has. */
static void close_endpoint(opal_endpoint *front) {
    ucx_endpoint *endpoint = front->state;
    for (size_t slot = 0; slot < endpoint->slot_count; slot++)
        if (endpoint->slots[slot])
            opal__ucx_link_destroy(endpoint->slots[slot]);
    opal_watch_set(front, &endpoint->watch, 0);
    opal_watch_set(front, &endpoint->edges, 0);
    opal_watch_set(front, &endpoint->recheck, 0);
    if (endpoint->edges.fd >= 0)
        close(endpoint->edges.fd);
    if (endpoint->recheck.fd >= 0)
        close(endpoint->recheck.fd);
    if (endpoint->worker && !front->forked)
        stop_worker(endpoint);
    if (endpoint->copied)
        endpoint->api->ucp_dt_destroy(endpoint->copied);
    opal__list_free(&endpoint->inbox);
    opal__list_free(&endpoint->hellos);
    opal__ucx_partners_free(endpoint);
    free(endpoint->spare);
    free(endpoint->slots);
    free(endpoint->address);
    free(endpoint);
}

/*
 * How many bytes fit a socket buffer that is sized as UCX's environment `variable` says. The kernel
 * keeps half of a buffer for its overhead.
 */
static size_t socket_room(int option, const char *variable) {
    const opal__domain sizes = {.type = OPAL__SIZE, .least = "", .most = "1g", .choices = ""};
    const char *setting = getenv(variable);
    opal__value wanted;
    bool chosen = setting && opal__value_parse(&sizes, setting, &wanted);
    if (!chosen && option == SO_SNDBUF)
        return 40 << 10; /* Linux gives at least 45 KiB, but only once the socket is connected */
    int size = 0, fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return 4096;
    if (chosen)
        setsockopt(fd, SOL_SOCKET, option, &(int){(int)wanted.size}, sizeof(int));
    getsockopt(fd, SOL_SOCKET, option, &size, &(socklen_t){sizeof size});
    close(fd);
    return (size_t)size / 2;
}

static opal_status open_endpoint(opal_endpoint *front) {
    const config *settings = front->module->component->config;
    const ucx_state *state = front->module->component->state;
    if (state->owner != getpid())
        return OPAL_FAIL(OPAL_ERR_STATE, "UCX was started before a fork, and works only in the "
                                         "parent; fork before the first worker is made");
    ucx_endpoint *endpoint = malloc(sizeof *endpoint);
    if (!endpoint)
        return OPAL_FAIL_MEMORY();
    *endpoint = (ucx_endpoint){.front = front,
                               .api = &state->api,
                               .context = state->context,
                               .watch.ready = on_ready,
                               .edges = {.fd = -1, .ready = on_edge},
                               .recheck = {.fd = -1, .ready = on_recheck},
                               .window = settings->window,
                               .send_room = socket_room(SO_SNDBUF, "UCX_TCP_SNDBUF"),
                               .receive_room = socket_room(SO_RCVBUF, "UCX_TCP_RCVBUF"),
                               .keepalive = state->keepalive,
                               .no_put_get = state->no_put_get};
    opal__list_init(&endpoint->inbox);
    opal__list_init(&endpoint->hellos);
    opal__list_init(&endpoint->deferred);
    front->state = endpoint;
    front->eager_limit = settings->eager_limit;
    front->piece_least = 1; /* the front end would copy each piece in the same way */
    opal_status status = OPAL_OK;
    if (opal__ucx_keep_spare(endpoint))
        status = start_worker(endpoint);
    else
        status = OPAL_FAIL_MEMORY();
    if (status != OPAL_OK)
        close_endpoint(front);
    return status;
}

static void describe(const opal_link *front, char *text, size_t size) {
    const ucx_link *link = front->state;
    snprintf(text, size, "UCX %s over %s", link->api->ucp_get_version_string(),
             link->lanes.devices);
}

/* ---- The component ---- */

static ucs_status_t create_context(ucx_state *state, const char *keepalive_interval) {
    const ucx_api *api = &state->api;
    const ucp_params_t params = {
        .field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_MT_WORKERS_SHARED,
        .features = UCP_FEATURE_AM | UCP_FEATURE_WAKEUP | (state->no_put_get ? 0 : UCP_FEATURE_RMA),
        .mt_workers_shared = 1};
    ucp_config_t *settings;
    ucs_status_t status = api->ucp_config_read(NULL, NULL, &settings);
    if (status != UCS_OK)
        return status;
    if (keepalive_interval)
        status = api->ucp_config_modify(settings, "KEEPALIVE_INTERVAL", keepalive_interval);
    if (status == UCS_OK)
        status =
            api->ucp_init_version(UCP_API_MAJOR, UCP_API_MINOR, &params, settings, &state->context);
    api->ucp_config_release(settings);
    return status;
}

/*
 * Whether links can use only UCX's TCP. UCX's shared memory carries no link unless the user turns
 * on its error handling, and its other local transports only help with bulk data. UCX lists its
 * transports as text, in lines such as "resource 1  :  md 1  dev 1  flags -- tcp/lo".
 */
static bool has_only_tcp(const ucx_state *state) {
    if (getenv("UCX_MM_ERROR_HANDLING") || getenv("UCX_POSIX_ERROR_HANDLING") ||
        getenv("UCX_SYSV_ERROR_HANDLING") || getenv("UCX_XPMEM_ERROR_HANDLING"))
        return false;
    char *text = NULL, name[16], *rest;
    size_t length;
    FILE *stream = open_memstream(&text, &length);
    if (!stream)
        return false;
    state->api.ucp_context_print_info(state->context, stream);
    bool only = fclose(stream) == 0 && text && strstr(text, " tcp/");
    for (char *line = only ? strtok_r(text, "\n", &rest) : NULL; line;
         line = strtok_r(NULL, "\n", &rest))
        if (sscanf(line, "# resource %*s : md %*s dev %*s flags %*s %15[^/_]", name) == 1)
            only &= opal__list_index("tcp,self,posix,sysv,xpmem,cma,knem,cuda,gdr,rocm,ze",
                                     opal__span_of(name)) >= 0;
    free(text);
    return only;
}

/* Over RDMA and shared memory only UCX's keep-alive notices a killed peer, by default after 20
 * seconds. Over TCP it is not needed, and loses messages: it writes to the incoming socket, and if
 * the peer has ended, UCX then closes that socket unread. It can be set only for a whole context.
 */
static ucs_status_t start_ucx(ucx_state *state) {
    state->keepalive = true;
    if (getenv("UCX_KEEPALIVE_INTERVAL"))
        return create_context(state, NULL);
    ucs_status_t status = create_context(state, "500ms");
    if (status != UCS_OK || !has_only_tcp(state))
        return status;
    state->api.ucp_cleanup(state->context);
    state->context = NULL;
    state->keepalive = false;
    state->no_put_get = "UCX has only TCP"; /* check_lanes() would refuse them on every link */
    return create_context(state, "inf");
}

/*
 * Why put and get must be disabled, or NULL. With them, UCX gives a link one lane for each
 * shared-memory transport that reports failures. With two such lanes, release 1.17 aborts if a peer
 * exits before an ep's first use has been answered.
 */
static const char *objection_to_put_get(const config *settings) {
    if (!settings->put_get)
        return "transport_ucx_put_get is false";
    if (getenv("UCX_MM_ERROR_HANDLING") ||
        (getenv("UCX_POSIX_ERROR_HANDLING") && getenv("UCX_SYSV_ERROR_HANDLING")))
        return "UCX may use both posix and sysv; set UCX_SYSV_ERROR_HANDLING alone";
    return NULL;
}

static opal_status init(opal_component *self) {
    static const opal_transport_ops ops = {.open = open_endpoint,
                                           .close = close_endpoint,
                                           .connect = opal__ucx_connect,
                                           .disconnect = opal__ucx_disconnect,
                                           .send = opal__ucx_send,
                                           .fetch = opal__ucx_fetch,
                                           .withdraw = opal__ucx_withdraw,
                                           .progress = progress,
                                           .arm = arm,
                                           .settled = opal__ucx_settled,
                                           .describe = describe,
                                           .send_pieces = opal__ucx_send_pieces,
                                           .expose = opal__ucx_expose,
                                           .conceal = opal__ucx_conceal,
                                           .map = opal__ucx_map,
                                           .unmap = opal__ucx_unmap,
                                           .access = opal__ucx_access};
    ucx_state *state = self->state = calloc(1, sizeof *state);
    if (!state)
        return OPAL_FAIL_MEMORY();
    state->owner = getpid();
    state->no_put_get = objection_to_put_get(self->config);
    opal_status loaded = opal__ucx_load(&state->api);
    if (loaded != OPAL_OK)
        return loaded;
    ucs_status_t status = start_ucx(state);
    if (status == UCS_ERR_NO_DEVICE || status == UCS_ERR_INVALID_PARAM)
        return OPAL_FAIL(OPAL_ERR_SETTING,
                         "UCX cannot start: %s; check UCX_TLS, UCX_NET_DEVICES and its other "
                         "variables against `ucx_info -d`",
                         state->api.ucs_status_string(status));
    if (status != UCS_OK)
        return opal__ucx_cannot(&state->api, status, "start");
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

static void close_component(opal_component *self) {
    ucx_state *state = self->state;
    if (state && state->context && state->owner == getpid())
        state->api.ucp_cleanup(state->context);
    free(state);
}

OPAL_COMPONENT(transport, ucx, OPAL_TRANSPORT_ABI, OPAL_LIBRARY_VERSION, 30,
               OPAL_THREAD_SAFE | OPAL_HIDDEN_THREADS | OPAL_ON_REQUEST,
               "InfiniBand, RoCE and other networks, through UCX", PARAMS, .init = init,
               .close = close_component);
