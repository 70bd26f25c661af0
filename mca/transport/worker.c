/* The transport framework, and a worker's life. */
#include "mca/transport/worker.h"

#include "opal/util/options.h"
#include "opal/util/os.h"

#include <stdlib.h>

OPAL_FRAMEWORK(transport, OPAL_TRANSPORT_ABI, opal_transport_ops, OPAL_ALL_THAT_WORK,
               "Messages between processes", OPAL_WORKER_PARAMS, .open = NULL);

static opal_status check_options(const opal_worker_options *options) {
    if (options->flags & ~(unsigned)(OPAL_WORKER_THREAD_SAFE | OPAL_WORKER_ONE_HOST))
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
    return OPAL_OK;
}

static opal_worker *allocate(const opal_worker_options *options) {
    opal_worker *worker = calloc(1, sizeof *worker);
    if (!worker)
        return NULL;
    worker->options = *options;
    worker->shared = options->flags & OPAL_WORKER_THREAD_SAFE;
    worker->process = opal__os_process_id();
    worker->count = options->lookup ? options->peers : options->id + 1;
    worker->others = options->lookup ? options->peers - 1 : 0;
    opal__match_init(&worker->posted);
    opal__match_init(&worker->unexpected);
    opal__match_init(&worker->offered);
    opal__list *lists[] = {&worker->spare, &worker->chores, &worker->finished, &worker->news,
                           &worker->claimed};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);
    pthread_mutex_init(&worker->lock, NULL);
    opal__poller_init_condition(&worker->changed);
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
    *endpoint = (opal__endpoint){
        .base = {.module = module, .id = worker->options.id, .flags = worker->options.flags},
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
        if ((status = open_endpoint(worker, module)) == OPAL_ERR_NO_MEMORY)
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
    if (!status && worker->shared && !(opal_framework_flags(worker->framework) & OPAL_THREAD_SAFE))
        return OPAL_FAIL(
            OPAL_ERR_UNSUPPORTED,
            "a transport in use is not thread-safe; `opal_info --all` shows which, and "
            "transport = ^NAME drops it");
    return status;
}

static void ignore(opal_watch *watch, unsigned events) {
    (void)watch;
    (void)events;
}

static opal_status create_pollers(opal_worker *worker) {
    opal_status status = opal__poller_create(&worker->poller);
    if (status || !worker->shared || (status = opal__poller_create(&worker->host_poller)))
        return status;
    worker->host_watch = (opal_watch){.fd = opal__poller_fd(worker->poller), .ready = ignore};
    return opal__poller_set(worker->host_poller, &worker->host_watch,
                            worker->host_watch.fd < 0 ? 0 : OPAL_READABLE);
}

static opal_status start(opal_worker *worker) {
    opal__address *self = &worker->self;
    self->card =
        (opal__card){.id = worker->options.id, .window = (int64_t)worker->config->unexpected_limit};
    opal_status status;
    if ((status = opal__os_random(&self->card.instance, sizeof self->card.instance)) ||
        (status = opal__os_random(self->knock, sizeof self->knock)) ||
        (status = opal__os_random(self->answer, sizeof self->answer)) ||
        (status = create_pollers(worker)) || (status = open_endpoints(worker)) ||
        (status = opal__address_write(self, &worker->address, &worker->address_length)))
        return status;
    return opal_worker_add_peer(worker, worker->address, worker->address_length, NULL);
}

/* Completes requests as cancelled, with no callback. */
static void abandon(opal__list *requests) {
    OPAL_LIST_EACH (node, requests) {
        opal__request_at(node)->status = OPAL_ERR_CANCELLED;
        opal__request_at(node)->worker = NULL;
    }
}

static void release(opal_worker *worker) {
    bool forked = worker->process != opal__os_process_id();
    for (size_t i = 0; i < worker->self.count; i++)
        worker->endpoints[i].base.forked = forked;
    for (size_t id = 0; id < worker->capacity; id++) {
        opal__peer *peer = worker->peers[id];
        if (!peer)
            continue;
        opal__link_disconnect(peer);
        opal__list *lists[] = {&peer->held,     &peer->queued,     &peer->to_fetch,
                               &peer->fetching, &peer->to_confirm, &peer->to_withdraw};
        for (size_t i = 0; i < OPAL_COUNT(lists) && !forked; i++)
            abandon(lists[i]);
    }
    if (!forked) { /* in a child they may lie on the stacks of threads that are no more */
        abandon(&worker->posted.order);
        abandon(&worker->offered.order);
    }
    for (size_t i = worker->self.count; i-- > 0;)
        worker->endpoints[i].ops->close(&worker->endpoints[i].base);

    opal__messages_free(worker);
    for (size_t id = 0; id < worker->capacity; id++)
        opal__peer_free(worker->peers[id]);
    opal__match_free(&worker->posted);
    opal__match_free(&worker->unexpected);
    opal__match_free(&worker->offered);
    opal__poller_destroy(worker->host_poller);
    opal__poller_destroy(worker->poller);
    if (!forked) {
        pthread_cond_destroy(&worker->changed);
        pthread_mutex_destroy(&worker->lock);
    }
    opal_context_destroy(worker->framework->base.context);
    free(worker->peers);
    free(worker->own_buffer);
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
    worker->config = framework->base.config;
    opal__spin_init(&worker->spin, worker->config->spin, options.local_ranks);
    if ((status = start(worker)))
        release(worker);
    else
        *created = worker;
    return status;
}

opal_status opal_worker_destroy(opal_worker *worker) {
    if (!worker)
        return OPAL_OK;
    opal_status status = OPAL_OK;
    char error[OPAL_LINE_MAX] = "";
    if (worker->process == opal__os_process_id()) {
        worker->shared = false;
        worker->calling = true; /* so that no callback runs */
        if ((status = opal__buffered_flush(worker, worker->config->close_timeout)))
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

int opal_worker_fd(const opal_worker *worker) {
    return opal__poller_fd(worker->host_poller ? worker->host_poller : worker->poller);
}

opal_status opal_watch_set(opal_endpoint *endpoint, opal_watch *watch, unsigned events) {
    if (endpoint->forked) /* a child shares the set of watches with its parent */
        return OPAL_OK;
    return opal__poller_set(((opal__endpoint *)endpoint)->worker->poller, watch, events);
}

void opal_watch_pause(opal_endpoint *endpoint, opal_watch *watch) {
    (void)endpoint; /* the watch is tried again in the next poll */
    (void)watch;
}

void opal_endpoint_starved(opal_endpoint *endpoint) {
    opal_log(endpoint->module->component, OPAL_LOG_INFO, "%s", opal_last_error());
}
