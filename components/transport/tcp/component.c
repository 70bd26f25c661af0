/* The tcp transport: one connection for each pair of workers, over IPv4 or IPv6. */
#include "components/transport/tcp/tcp.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/timerfd.h>
#include <unistd.h>

/* Deadlines are rounded up to this, so that thousands of them share a few ticks. */
#define TIMER_GRAIN OPAL_MILLISECONDS(10)

/*
 * The shortest average piece for which an I/O vector beats copying the pieces together. The two
 * cost the same at 512 bytes. At this length a vector makes a 1 MiB message a seventh faster, and
 * at 64 bytes it would take three times as long.
 */
enum { PIECE_LEAST = 1024 };

void opal__tcp_close_watch(tcp_endpoint *tcp, opal_watch *watch) {
    if (watch->fd < 0)
        return;
    opal_watch_set(tcp->base, watch, 0);
    /* Shut the socket down, or a forked child's copy would keep the connection open. */
    if (!tcp->base->forked && watch != &tcp->timer)
        shutdown(watch->fd, SHUT_RDWR);
    close(watch->fd);
    watch->fd = -1;
}

/* ---- The timer, which runs only while something has a deadline ---- */

static void set_timer(const tcp_endpoint *tcp, int64_t time) {
    struct itimerspec when = {.it_value = {time / 1000000000, (long)(time % 1000000000)}};
    timerfd_settime(tcp->timer.fd, TFD_TIMER_ABSTIME, &when, NULL);
}

void opal__tcp_fire_timer(const tcp_endpoint *tcp) {
    set_timer(tcp, 1); /* 0 would stop it */
}

void opal__tcp_wake_by(tcp_endpoint *tcp, int64_t time) {
    time += TIMER_GRAIN - time % TIMER_GRAIN;
    if (time >= tcp->wake_at)
        return;
    tcp->wake_at = time;
    set_timer(tcp, time);
    /* If another thread has just changed the settings, set_timer() may have undone its firing. */
    if (opal_config(tcp->base->module->component) != tcp->config)
        opal__tcp_fire_timer(tcp);
}

static void timer_ready(opal_watch *watch, unsigned events) {
    (void)events;
    tcp_endpoint *tcp = OPAL_CONTAINER(watch, tcp_endpoint, timer);
    uint64_t expiries;
    if (read(watch->fd, &expiries, sizeof expiries) < 0)
        return; /* it was set again since it fired */
    tcp->wake_at = INT64_MAX;
    int64_t now = opal__now();
    opal__tcp_settings_tick(tcp);
    opal__tcp_listen_tick(tcp, now);
    opal__tcp_connect_tick(tcp, now);
    opal__tcp_health_tick(tcp, now);
}

/* ---- Endpoints ---- */

/* Makes the first loopback address the only usable one, unless the user has excluded them all. */
static void keep_to_loopback(tcp_network *network) {
    for (size_t i = 0; i < network->usable; i++) {
        tcp_local local = network->locals[i];
        if (opal__tcp_is_loopback(&local.subnet.ip)) {
            network->locals[i] = network->locals[0];
            network->locals[0] = local;
            network->usable = 1;
            return;
        }
    }
}

static opal_status start_endpoint(tcp_endpoint *tcp, const tcp_network *network) {
    tcp->network = *network;
    tcp->network.locals = calloc(network->count, sizeof *network->locals);
    if (!tcp->network.locals)
        return OPAL_FAIL_MEMORY();
    memcpy(tcp->network.locals, network->locals, network->count * sizeof *network->locals);
    if ((tcp->base->flags & OPAL_WORKER_ONE_HOST) && !*tcp->config->if_include)
        keep_to_loopback(&tcp->network);

    tcp->timer.fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC);
    if (tcp->timer.fd < 0)
        return OPAL_FAIL_ERRNO("cannot create a timer%s", tcp_remedy(errno));
    opal__tcp_settings_follow(tcp);
    opal_status status = opal_watch_set(tcp->base, &tcp->timer, OPAL_READABLE);
    return status == OPAL_OK ? opal__tcp_listen(tcp) : status;
}

static void close_endpoint(opal_endpoint *endpoint) {
    tcp_endpoint *tcp = endpoint->state;
    opal__tcp_settings_unfollow(tcp);
    opal__tcp_listen_end(tcp);
    opal__tcp_encryption_end(tcp);
    opal__tcp_close_watch(tcp, &tcp->timer);
    for (size_t i = 0; i < OPAL_COUNT(tcp->spare_buffers); i++)
        free(tcp->spare_buffers[i]);
    free(tcp->network.locals);
    free(tcp);
}

static opal_status open_endpoint(opal_endpoint *endpoint) {
    const opal_component *component = endpoint->module->component;
    tcp_endpoint *tcp = malloc(sizeof *tcp);
    if (!tcp)
        return OPAL_FAIL_MEMORY();
    *tcp = (tcp_endpoint){.base = endpoint,
                          .config = opal_config(component),
                          .counters = component->counters,
                          .polls = 1,
                          .timer = {.fd = -1, .ready = timer_ready},
                          .wake_at = INT64_MAX};
    opal__list *lists[] = {&tcp->due,        &tcp->polled,    &tcp->deferred,
                           &tcp->connectors, &tcp->ungreeted, &tcp->claimed,
                           &tcp->unacked,    &tcp->started,   &tcp->in_component};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);
    endpoint->state = tcp;
    endpoint->eager_limit = tcp->config->eager_limit;
    endpoint->piece_least = PIECE_LEAST;

    opal_status status = start_endpoint(tcp, &((tcp_component *)component->state)->network);
    if (status != OPAL_OK)
        close_endpoint(endpoint);
    return status;
}

/* ---- Links ---- */

static void disconnect_link(opal_link *base) {
    ((tcp_endpoint *)base->endpoint->state)->readmit = true;
    opal__tcp_connect_end(base->state);
    opal__tcp_link_destroy(base->state);
    base->state = NULL;
}

static opal_status connect_link(opal_link *base, const void *address, size_t length) {
    tcp_link *link = opal__tcp_link_create(base->endpoint->state);
    if (!link)
        return OPAL_FAIL_MEMORY();
    link->base = base;
    base->state = link;
    link->tcp->readmit = true;
    opal_status status = opal__tcp_connect(link, address, length);
    if (status != OPAL_PENDING)
        disconnect_link(base);
    return status;
}

static void describe_link(const opal_link *base, char *text, size_t size) {
    const tcp_link *link = base->state;
    tcp_text own = opal__tcp_text(link->local), far = opal__tcp_text(link->remote);
    snprintf(text, size, "%s to %s, %s", own.text, far.text,
             link->tls ? "encrypted (" TLS_DESCRIPTION ")" : "in the clear");
}

static const opal_transport_ops ops = {.open = open_endpoint,
                                       .close = close_endpoint,
                                       .connect = connect_link,
                                       .disconnect = disconnect_link,
                                       .send = opal__tcp_send,
                                       .send_pieces = opal__tcp_send_pieces,
                                       .fetch = opal__tcp_fetch,
                                       .withdraw = opal__tcp_withdraw,
                                       .progress = opal__tcp_progress,
                                       .arm = opal__tcp_arm,
                                       .settled = opal__tcp_settled,
                                       .describe = describe_link};

/* ---- The component ---- */

static opal_status choose_interfaces(opal_component *self, tcp_network *network) {
    const tcp_config *config = opal_config(self);
    char unmatched[1024] = "";
    opal_status status = opal__tcp_network_choose(network, config->if_include, config->if_exclude,
                                                  unmatched, sizeof unmatched);
    if (status != OPAL_OK)
        return status;
    if (*unmatched)
        opal_log(self, OPAL_LOG_WARNING, TCP_UNMATCHED, unmatched);
    if (network->usable > WIRE_ADDRS_MAX && network->locals[WIRE_ADDRS_MAX].has_carrier)
        opal_log(
            self, OPAL_LOG_WARNING,
            "only the first %d of %zu addresses are used; choose with transport_tcp_if_include",
            WIRE_ADDRS_MAX, network->usable);
    network->usable = tcp_min(network->usable, WIRE_ADDRS_MAX);
    return OPAL_OK;
}

static opal_status init(opal_component *self) {
    tcp_component *state = self->state = calloc(1, sizeof *state);
    if (!state)
        return OPAL_FAIL_MEMORY();
    opal__list_init(&state->endpoints);
    tcp_network *network = &state->network;
    opal_status status = opal__tcp_network_scan(network);
    if (status == OPAL_OK)
        status = choose_interfaces(self, network);

    for (size_t i = 0; status == OPAL_OK && i < network->usable; i++) {
        const char *name = network->locals[i].interface;
        size_t first = 0;
        while (strcmp(network->locals[first].interface, name) != 0)
            first++;
        if (first == i)
            status = opal_module_add(self, name, &ops, sizeof ops, NULL);
    }
    return status;
}

static void close_component(opal_component *self) {
    tcp_component *state = self->state;
    if (state)
        free(state->network.locals);
    free(state);
}

OPAL_COMPONENT(transport, tcp, OPAL_TRANSPORT_ABI, OPAL_LIBRARY_VERSION, 10,
               OPAL_THREAD_SAFE | OPAL_SAFE_TO_LOAD,
               "TCP over IPv4 and IPv6, with TLS 1.3 beyond loopback" OPAL_COUNTERS(TCP_COUNTERS),
               TCP_PARAMS, .validate = opal__tcp_validate, .init = init,
               .changed = opal__tcp_settings_changed, .close = close_component);
