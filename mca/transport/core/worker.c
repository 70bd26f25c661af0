/* The transport framework, and creating and destroying workers. */
#include "mca/transport/core/worker.h"

#include "mca/transport/core/link.h"
#include "mca/transport/core/snapshot.h"
#include "mca/transport/wait/all_workers.h"
#include "mca/transport/wait/threads.h"
#include "opal/util/options.h"
#include "opal/util/os.h"

#include <stdlib.h>

static opal_status open_framework(opal_component *self) {
    opal__transport_state *state = malloc(sizeof *state);
    opal_status status = state ? opal__os_random(&state->id, sizeof state->id) : OPAL_FAIL_MEMORY();
    if (status)
        free(state);
    else
        self->state = state;
    return status;
}

static void close_framework(opal_component *self) {
    free(self->state);
}

OPAL_FRAMEWORK(transport, OPAL_TRANSPORT_ABI, opal_transport_ops, OPAL_ALL_THAT_WORK,
               "Messages between processes" OPAL_NO_INSTANCES OPAL_COUNTERS(OPAL_WORKER_COUNTERS),
               OPAL_WORKER_PARAMS, .open = open_framework, .close = close_framework);

void opal__worker_update_config(opal_worker *worker) {
    const opal__worker_config *before = worker->config;
    worker->config = opal_config(&worker->framework->base);
    if (worker->config->spin != before->spin)
        opal__spin_set(&worker->idle.spin, worker->config->spin);
}

static opal_status check_options(const opal_worker_options *options) {
    if (options->flags &
        ~(unsigned)(OPAL_WORKER_THREAD_SAFE | OPAL_WORKER_ONE_HOST | OPAL_WORKER_SERVER))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a worker has no flags 0x%x", options->flags);
    if (options->id < 0 || options->id > OPAL_PEER_MAX)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a worker's id is 0 to %d, not %d", OPAL_PEER_MAX,
                         options->id);
    if (options->lookup ? options->peers <= options->id || options->peers > OPAL_PEER_MAX + 1
                        : options->peers != 0)
        return OPAL_FAIL(
            OPAL_ERR_ARGUMENT,
            "`peers` is %d; it goes with a `lookup`, and counts this worker (id %d) too",
            options->peers, options->id);
    if (options->local_ranks < 0)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "`local_ranks` is %d; it is a count, or 0 outside a job",
                         options->local_ranks);
    for (size_t i = 0; options->name && options->name[i]; i++)
        if (i == OPAL_WORKER_NAME_MAX || (unsigned char)options->name[i] <= ' ' ||
            options->name[i] == '\x7f')
            return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                             "a worker's name has at most %d bytes, and no blank or control "
                             "character, unlike \"%s\"",
                             OPAL_WORKER_NAME_MAX, options->name);
    return OPAL_OK;
}

static size_t state_size(int protocol, bool for_peer) {
    const opal__protocol *of = opal__protocols[protocol];
    size_t size = for_peer ? of->peer_size : of->worker_size;
    return size + -size % sizeof(uint64_t);
}

void *opal__allocate_with_protocols(size_t size, size_t states, bool for_peer) {
    size_t total = size;
    for (int i = 0; i < OPAL_PROTOCOLS_MAX; i++)
        total += state_size(i, for_peer);
    char *block = calloc(1, total);
    for (int i = 0; block && i < OPAL_PROTOCOLS_MAX; size += state_size(i++, for_peer))
        ((void **)(void *)(block + states))[i] = state_size(i, for_peer) ? block + size : NULL;
    return block;
}

static opal_worker *allocate(const opal_worker_options *options) {
    opal_worker *worker =
        opal__allocate_with_protocols(sizeof *worker, offsetof(opal_worker, protocols), false);
    if (!worker)
        return NULL;
    worker->options = *options;
    worker->thread_safe = options->flags & OPAL_WORKER_THREAD_SAFE;
    worker->owner = worker->thread_safe ? 0 : opal__thread();
    worker->process = opal__os_process_id();
    worker->peers.sweep.run = opal__departed_sweep_new;
    opal__list *lists[] = {
        &worker->peers.all,          &worker->peers.connect_failed, &worker->stalled_peers,
        &worker->progress.scheduled, &worker->callbacks.requests,   &worker->callbacks.peers,
        &worker->tracked_arrays,     &worker->peers.looking_up,     &worker->queues,
        &worker->progress.deferred,  &worker->progress.postponed,   &worker->peers.departed,
        &worker->peers.sweep.node,   &worker->callbacks.peers_now,  &worker->idle.waits};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);
    opal__threads_init(&worker->threads);
    OPAL_EACH_PROTOCOL(worker_init, worker);
    return worker;
}

static opal_status open_endpoint(opal_worker *worker, opal_module *module) {
    const opal_transport_ops *ops = module->ops;
    if (!ops->open || !ops->close || !ops->connect || !ops->disconnect || !ops->send ||
        !ops->fetch || !ops->progress || !ops->arm)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "it lacks an operation that every transport needs");
    if (worker->self.count == OPAL_ROUTES_MAX)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE, "a worker has at most %d transports", OPAL_ROUTES_MAX);

    opal__endpoint *endpoint = &worker->endpoints[worker->self.count];
    *endpoint = (opal__endpoint){.base = {.module = module,
                                          .id = worker->options.id,
                                          .flags = worker->options.flags,
                                          .local_ranks = worker->options.local_ranks,
                                          .peers = worker->options.peers,
                                          .secret = worker->self.secret},
                                 .ops = ops,
                                 .worker = worker};
    opal_status status = ops->open(&endpoint->base);
    if (status)
        return status;
    if (endpoint->base.eager_limit < OPAL_EAGER_LEAST) {
        ops->close(&endpoint->base);
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "its eager limit is too low");
    }
    worker->self.routes[worker->self.count++] =
        (opal__route){.name = opal__span_of(module->component->name),
                      .bytes = {endpoint->base.address, endpoint->base.address_length},
                      .priority = module->priority};
    return OPAL_OK;
}

/* Opens one endpoint for each component, best first. */
static opal_status open_endpoints(opal_worker *worker) {
    char failures[OPAL_LINE_MAX] = "";
    opal_module *module = NULL;
    opal_status status;
    while (!(status = opal_framework_select(worker->framework, module, &module)) && module) {
        status = open_endpoint(worker, module);
        if (status == OPAL_ERR_NO_MEMORY || status == OPAL_ERR_SETTING)
            return status;
        if (status) {
            opal__append(failures, sizeof failures, "; %s: %s", module->component->name,
                         opal_last_error());
            opal_log(module->component, status == OPAL_DECLINED ? OPAL_LOG_STEP : OPAL_LOG_WARNING,
                     "this worker goes without it: %s", opal_last_error());
        }
        while (module->sibling)
            module = module->sibling;
    }
    if (!status && worker->self.count == 0)
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "no transport could be opened%s", failures);
    if (!status && worker->thread_safe &&
        !(opal_framework_flags(worker->framework) & OPAL_THREAD_SAFE))
        return OPAL_FAIL(
            OPAL_ERR_UNSUPPORTED,
            "a transport in use is not thread-safe; `opal_info --all` shows which, and "
            "transport = ^NAME drops it");
    return status;
}

/* Disables the fast paths, so that every call takes a slow path, which refuses it. */
static void mark_forked(void *arg) {
    opal_worker *worker = arg;
    worker->forked = true;
    worker->owner = 0;
    for (size_t i = 0; i < worker->self.count; i++)
        worker->endpoints[i].base.forked = true;
}

static opal_status start(opal_worker *worker) {
    opal__address *self = &worker->self;
    self->identity = (opal__identity){.id = worker->options.id,
                                      .window = (int64_t)worker->config->unexpected_limit};
    opal_status status;
    if ((status = opal__peers_init(worker)) ||
        (status = opal__os_random(&self->identity.instance, sizeof self->identity.instance)) ||
        (status = opal__os_random(self->token, sizeof self->token)) ||
        (status = opal__os_random(self->answer, sizeof self->answer)) ||
        (status = opal__os_random(self->secret, sizeof self->secret)) ||
        (status = opal__poller_create(mark_forked, worker, &worker->progress.poller)) ||
        (status = opal__host_loop_open(worker)) || (status = open_endpoints(worker)) ||
        (status = opal__address_write(self, &worker->address, &worker->address_length)))
        return status;
    return opal_worker_add_peer(worker, worker->address, worker->address_length, NULL);
}

static void release(opal_worker *worker) {
    OPAL_LIST_EACH (node, &worker->peers.all) {
        opal__peer *peer = opal__peer_at(node);
        opal__link_disconnect(peer);
        if (!worker->forked)
            opal__peer_fail_requests(peer, OPAL_ERR_CANCELLED);
    }
    if (!worker->forked)
        OPAL_EACH_PROTOCOL(no_sender, worker, OPAL_ANY_PEER, OPAL_ERR_CANCELLED);
    OPAL_EACH_PROTOCOL(worker_free, worker);
    for (size_t i = worker->self.count; i-- > 0;)
        worker->endpoints[i].ops->close(&worker->endpoints[i].base);

    opal__traffic_publish(worker);
    opal_count(&worker->counters->workers, -1);
    opal__peers_free(worker);
    opal__arrays_free(worker);
    opal__completion_queues_free(worker);
    free(worker->packed.data);
    opal__top_close(worker);
    opal__poller_destroy(worker->threads.host.poller);
    opal__poller_destroy(worker->progress.poller);
    if (!worker->forked) /* in a child, a thread that no longer exists may hold the lock */
        opal__lock_destroy(&worker->threads.lock);
    opal_context_destroy(worker->framework->base.context);
    free(worker->address);
    free(worker);
}

opal_status opal_worker_create(opal_context *context, const opal_worker_options *given,
                               opal_worker **created) {
    if (!created)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_worker_create needs a place for the worker");
    *created = NULL;
    opal_worker_options options;
    opal_framework *framework;
    opal_status status;
    if ((status = OPAL_OPTIONS_COPY(&options, given, opal_worker_options)) ||
        (status = check_options(&options)) ||
        (status = opal_framework_open(context, "transport", &framework)))
        return status;

    opal_worker *worker = allocate(&options);
    if (!worker)
        return OPAL_FAIL_MEMORY();
    opal_context_retain(context);
    worker->framework = framework;
    worker->config = opal_config(&framework->base);
    worker->counters = framework->base.counters;
    opal_count(&worker->counters->workers, 1);
    opal__spin_init(&worker->idle.spin, worker->config->spin, options.local_ranks);
    if ((status = start(worker))) {
        release(worker);
        return status;
    }
    opal__top_listen(worker, options.name);
    opal__all_workers_add(worker);
    *created = worker;
    return OPAL_OK;
}

/* The protocols close first, so that peers can add no more to what is flushed. */
static opal_status finish(opal_worker *worker) {
    char error[OPAL_LINE_MAX] = "";
    opal_status closed = OPAL_OK;
    opal__worker_update_config(worker);
    for (int i = 0; !closed && i < OPAL_PROTOCOLS_MAX; i++)
        closed = opal__protocols[i]->close ? opal__protocols[i]->close(worker) : OPAL_OK;
    opal__append(error, sizeof error, "%s", closed ? opal_last_error() : "");
    opal_status flushed = opal_worker_flush(worker, worker->config->close_timeout);
    if (!closed)
        return flushed;
    return OPAL_FAIL(closed, "%s%s%s", error, flushed ? "; " : "",
                     flushed ? opal_last_error() : "");
}

opal_status opal_worker_destroy(opal_worker *worker) {
    if (!worker)
        return OPAL_OK;
    opal_status status = OPAL_OK;
    char error[OPAL_LINE_MAX] = "";
    if (worker->forked || worker->process != opal__os_process_id()) {
        if (!worker->forked) /* _Fork() and clone() run no fork handler */
            opal__all_workers_remove(worker);
        mark_forked(worker);
    } else {
        opal__all_workers_remove(worker);
        worker->thread_safe = false;
        worker->owner = opal__thread();
        worker->options.lost = NULL;
        worker->progress.ignores_interrupts = true;
        worker->callbacks.running = opal__thread(); /* keeps callbacks from running */
        if ((status = finish(worker)))
            opal__append(error, sizeof error, "%s", opal_last_error());
    }
    release(worker);
    return status ? OPAL_FAIL(status, "the worker is closed, but %s", error) : OPAL_OK;
}

const void *opal_worker_address(const opal_worker *worker, size_t *length) {
    if (length)
        *length = worker->address_length;
    return worker->address;
}

const char *opal_worker_address_text(const opal_worker *worker) {
    return (const char *)worker->address + worker->address_length;
}
