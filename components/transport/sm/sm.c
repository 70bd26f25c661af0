/* The sm component: its endpoint, polling the links that are in use, and going to sleep. */
#include "components/transport/sm/sm.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    /* Polls between sweeps. They take 10 ms or more, so a link that is used in each step of a
     * program stays active. */
    SWEEP_EVERY = 1 << 18,
    ALWAYS_ACTIVE = 4 /* up to this many links cost less to poll than to wake */
};

enum { POOL_LEAST = 64 << 10, POOL_MOST = 2 << 20, POOLS_BUDGET = 64 << 20 };

static bool has_room_now(const sm_link *link) {
    return atomic_load_explicit(&link->rings.theirs->consumed, memory_order_relaxed) !=
           link->blocked_at;
}

/* Asks the peer for a doorbell, and returns false if there is work already. */
static bool fall_asleep(sm_link *link) {
    if (link->deferred & (SM_HELD | SM_ENDING | SM_DETOUR_DUE))
        return false;
    link->deferred |= SM_ARMED;
    link->sleeps += 2;
    atomic_store_explicit(&link->rings.ours->asleep,
                          link->sleeps | !!(link->deferred & SM_WANTS_ROOM), memory_order_relaxed);
    atomic_thread_fence(memory_order_seq_cst); /* [4] sm_wake, and return_space in records.c */
    return !sm_ring_has_news(link) && !(link->deferred & SM_WANTS_ROOM && has_room_now(link)) &&
           (!(link->deferred & SM_BULK) || opal__sm_bulk_may_sleep(link));
}

/* Puts to sleep each link that has been idle since the last sweep, so that the cost of a poll
 * depends only on the links in use. A sleeping link appears to have no room, so a send takes the
 * slow path, which reactivates it. */
static void sweep(sm_endpoint *endpoint) {
    size_t count = 0;
    OPAL_LIST_EACH (node, &endpoint->active)
        count++;
    OPAL_LIST_EACH (node, &endpoint->active) {
        sm_link *link = OPAL_CONTAINER(node, sm_link, in_active);
        if (count > ALWAYS_ACTIVE && !link->used && !(link->deferred & ~(unsigned)SM_ARMED) &&
            fall_asleep(link)) {
            link->rings.out_end = link->rings.out;
            link->rings.may_box = false;
            opal__list_leave(node);
            sm_count_unpolled(endpoint, link->reads_ring);
            count--;
        }
        link->used = false;
    }
}

static bool sm_arm(opal_endpoint *base) {
    sm_endpoint *endpoint = base->state;
    sweep(endpoint);
    OPAL_LIST_EACH (node, &endpoint->active)
        if (!fall_asleep(OPAL_CONTAINER(node, sm_link, in_active)))
            return false;
    return true;
}

/* Reads the packet that an SM_DETOUR stands for. The packet was sent before the SM_DETOUR was
 * written, so it must be in the socket. */
static void take_detour(sm_link *link) {
    if (link->detours > 0 && !link->ended && !opal__sm_packets_read(link->socket, false))
        opal__sm_link_break(link, "a damaged record");
    if (link->detours > 0 && !link->ended)
        link->deferred |= SM_DETOUR_DUE;
}

OPAL_NOINLINE static bool run_deferred(sm_link *link) {
    unsigned deferred = link->deferred;
    bool worked = false;
    link->deferred &= SM_WANTS_ROOM | SM_BULK;
    if (deferred & SM_ARMED)
        atomic_store_explicit(&link->rings.ours->asleep, 0, memory_order_relaxed);
    if (deferred & SM_HELD) {
        sm_wake(link);
        opal_link_drained(link->base);
        worked = true;
    }
    if (deferred & SM_ENDING) {
        link->deferred |= deferred & SM_DETOUR_DUE;
        opal__sm_link_finish(link);
        return true;
    }
    if (deferred & SM_WANTS_ROOM && has_room_now(link)) {
        link->deferred &= ~(unsigned)SM_WANTS_ROOM;
        worked = true;
    }
    if (deferred & SM_DETOUR_DUE) {
        take_detour(link);
        return true;
    }
    if (sm_ring_has_news(link) && !link->ended) {
        opal__sm_ring_receive(link);
        worked = true;
    }
    return (link->deferred & SM_BULK && !link->ended && opal__sm_bulk_progress(link)) || worked;
}

static bool sm_progress(opal_endpoint *base) {
    sm_endpoint *endpoint = base->state;
    bool worked = false;
    for (opal__list *node = endpoint->active.next; node != &endpoint->active; node = node->next) {
        sm_link *link = OPAL_CONTAINER(node, sm_link, in_active);
        if (OPAL_UNLIKELY(link->deferred)) {
            worked |= run_deferred(link);
        } else if (sm_ring_has_news(link)) {
            opal__sm_ring_receive(link);
            worked = true;
        }
    }
    if (OPAL_UNLIKELY(++endpoint->polls % SWEEP_EVERY == 0))
        sweep(endpoint);
    return worked;
}

static void sm_describe(const opal_link *base, char *text, size_t size) {
    const sm_link *link = base->state;
    if (link->unshared)
        snprintf(text, size, "over its socket: %s", link->unshared);
    else if (link->segment && link->writes_ring)
        snprintf(text, size, "rings in shmem/%s%s", opal_segment_component(link->segment),
                 opal__sm_remote_usable(link) ? "" : ", without process_vm_readv");
    else if (link->connecting)
        snprintf(text, size, "waiting for room in the peer's listen queue");
    else
        snprintf(text, size, "over its socket, until the peer has answered");
}

static long sm_process(const opal_link *base, bool *may_copy) {
    const sm_link *link = base->state;
    *may_copy = link->endpoint->config->process_vm;
    return link->remote.process;
}

static void sm_close(opal_endpoint *base) {
    sm_endpoint *endpoint = base->state;
    opal__sm_stop_listening(endpoint);
    opal__sm_pool_close(&endpoint->pool);
    free(endpoint);
}

static size_t choose_pool_size(size_t setting, int ranks) {
    if (setting != (size_t)OPAL_AUTO)
        return setting;
    size_t size = POOL_MOST;
    while (size > POOL_LEAST && (size_t)ranks > POOLS_BUDGET / size)
        size /= 2;
    return size;
}

static opal_status sm_open(opal_endpoint *base) {
    const opal_component *component = base->module->component;
    opal_framework *shmem;
    opal_status status = opal_framework_open(component->context, "shmem", &shmem);
    if (status)
        return status;
    sm_endpoint *endpoint = base->state = aligned_alloc(alignof(sm_endpoint), sizeof *endpoint);
    if (!endpoint)
        return OPAL_FAIL_MEMORY();
    *endpoint = (sm_endpoint){.base = base, .component = component, .config = component->config};
    opal__list_init(&endpoint->active);
    opal__list_init(&endpoint->awaiting);
    opal__list_init(&endpoint->unadmitted);
    opal__sm_pool_init(&endpoint->pool);
    endpoint->tuning = opal__sm_tuning(endpoint->config->tuning);
    endpoint->pool_size = choose_pool_size(endpoint->config->pool_size, base->local_ranks);
    base->address = &endpoint->address;
    base->address_length = sizeof endpoint->address;
    base->eager_limit = endpoint->config->eager_limit;
    base->piece_least = 1;
    base->links_at_once = true;
    if ((status = opal__sm_listen(endpoint)))
        sm_close(base);
    return status;
}

static opal_status validate(opal_component *self) {
    const sm_config *config = self->config;
    if (config->bulk == SM_BULK_SPLIT && !config->process_vm)
        return OPAL_FAIL(OPAL_ERR_SETTING,
                         "transport_sm_bulk = split needs transport_sm_process_vm");
    return OPAL_OK;
}

static opal_status query(opal_component *self, const char *hint, int *priority) {
    (void)hint;
    (void)priority;
    opal_framework *shmem;
    opal_module *winner;
    opal_status status = opal_framework_open(self->context, "shmem", &shmem);
    /* For an invalid shmem setting, declining would silently leave the job on slow tcp. Accept, so
     * that sm_open() fails the worker's creation with that error. */
    if (status == OPAL_ERR_SETTING)
        return OPAL_OK;
    return status ? status : opal_framework_select(shmem, NULL, &winner);
}

static opal_status init(opal_component *self) {
    static const opal_transport_ops ops = {.open = sm_open,
                                           .close = sm_close,
                                           .connect = opal__sm_connect,
                                           .disconnect = opal__sm_disconnect,
                                           .send = opal__sm_send,
                                           .send_pieces = opal__sm_send_pieces,
                                           .offer = opal__sm_offer,
                                           .fetch = opal__sm_fetch,
                                           .withdraw = opal__sm_withdraw,
                                           .progress = sm_progress,
                                           .arm = sm_arm,
                                           .describe = sm_describe,
                                           .process = sm_process};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(
    transport, sm, OPAL_TRANSPORT_ABI, OPAL_LIBRARY_VERSION, 50,
    OPAL_THREAD_SAFE | OPAL_SAFE_TO_LOAD,
    "Shared memory between one user's processes on one machine" OPAL_COUNTERS(SM_COUNTERS),
    SM_PARAMS, .validate = validate, .query = query, .init = init);
