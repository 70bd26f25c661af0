/* Creating, registering and destroying regions. */
#include "mca/transport/rma/state.h"
#include "mca/transport/wait/wait.h"
#include "opal/util/os.h"

#include <stdlib.h>

enum { PAGE_LEAST = 4096 };

opal_region *opal__region_granted(const opal_worker *worker, const opal__grant *grant) {
    opal__map_node *node = opal__map_find(&opal__rma_of(worker)->by_id, grant->region);
    opal_region *region = node ? OPAL_CONTAINER(node, opal_region, by_id) : NULL;
    return region && opal__secret_equals(region->secrets[grant->rights - 1], grant->secret) ? region
                                                                                            : NULL;
}

/* ---- Making ---- */

/* The slot goes at the end of an extra page, so that a small overrun by the host does not reach
 * it. */
static opal_status allocate(opal_region *region) {
    size_t slot_at = region->size + -region->size % PAGE_LEAST + PAGE_LEAST - sizeof(opal__slot);
    opal_status status =
        opal__memory_create(region->worker, slot_at + sizeof(opal__slot), &region->memory);
    if (status)
        return status;
    region->address = region->memory.start;
    region->place =
        (opal__slot_place){(opal__slot *)(void *)(region->address + slot_at), &region->memory};
    return OPAL_OK;
}

static void publish(opal__rma *rma, opal_region *region) {
    opal__slot *slot = region->place.slot;
    memcpy(slot->secrets, region->secrets, sizeof slot->secrets);
    slot->size = region->size;
    slot->process = region->worker->process;
    if (!region->memory.start) {
        slot->address = (uintptr_t)region->address;
        slot->secrets_at = (uintptr_t)region->secrets;
    }
    atomic_store(&slot->signals, 0);
    atomic_store(&slot->sleeps, 0);
    opal__map_add(&rma->by_id, &region->by_id, ++rma->last_id);
    opal__list_append(&rma->regions, &region->in_regions);
    atomic_store(&slot->region, region->by_id.key);
}

static opal_status make(opal_worker *worker, void *address, size_t size, bool allocates,
                        opal_region **made) {
    opal__rma *rma = opal__rma_get(worker);
    opal_region *region = rma ? malloc(sizeof *region) : NULL;
    if (!region)
        return OPAL_FAIL_MEMORY();
    *region = (opal_region){.worker = worker, .address = address, .size = size, .holders = 1};
    opal__list_init(&region->in_watched);
    opal__list_init(&region->leases);
    opal_status status = opal__os_random(region->secrets, sizeof region->secrets);
    if (!status)
        status =
            allocates ? allocate(region) : opal__slots_take(worker, &rma->slots, &region->place);
    if (status) {
        free(region);
        return OPAL_FAIL(status, "cannot make a region of %zu bytes: %s", size, opal_last_error());
    }
    publish(rma, region);
    *made = region;
    return OPAL_OK;
}

static opal_status enter_and_make(opal_worker *worker, void *address, size_t size, bool allocates,
                                  opal_region **region) {
    if (!region)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the place for the region is NULL");
    *region = NULL;
    if (size && !address && !allocates)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the memory is NULL, and its size %zu", size);
    if (size > PTRDIFF_MAX || size > UINTPTR_MAX - (uintptr_t)address)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "no memory has %zu bytes", size);
    opal_status status = opal__enter(worker);
    return status ? status : opal__leave(worker, make(worker, address, size, allocates, region));
}

opal_status opal_region_create(opal_worker *worker, size_t size, void **address,
                               opal_region **region) {
    opal_status status = enter_and_make(worker, NULL, size, true, region);
    if (address)
        *address = region && *region ? (*region)->address : NULL;
    return status;
}

opal_status opal_region_register(opal_worker *worker, void *address, size_t size,
                                 opal_region **region) {
    return enter_and_make(worker, address, size, false, region);
}

opal_status opal_region_key(const opal_region *region, unsigned rights, opal_key *bytes) {
    if (!region || !bytes || !rights || rights > OPAL_KEY_ALL)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_region_key needs a region, OPAL_KEY_READ or "
                                            "OPAL_KEY_WRITE or both, and a place for the key");
    const opal__memory *memory = region->place.memory;
    opal__key key = {.owner = region->worker->options.id,
                     .instance = region->worker->self.identity.instance,
                     .grant = {.region = region->by_id.key, .rights = rights},
                     .fd = memory->fd,
                     .slot_offset =
                         (uint64_t)((unsigned char *)region->place.slot - memory->start)};
    memcpy(key.grant.secret, region->secrets[rights - 1], OPAL_SECRET_SIZE);
    if (memory->segment)
        key.descriptor = *opal_segment_describe(memory->segment);
    opal__key_write(&key, bytes);
    return OPAL_OK;
}

/* ---- Ending ---- */

static void make_stale(opal_region *region) {
    if (region->stale)
        return;
    region->stale = true;
    region->worker->progress.activity++;
    opal__map_remove(&opal__rma_of(region->worker)->by_id, &region->by_id);
    atomic_store(&region->place.slot->region, 0); /* before the marks are read: opal__slot_mark */
}

static void free_region(opal_region *region) {
    opal__lease_conceal(region);
    if (region->memory.start)
        opal__memory_free(&region->memory);
    else
        opal__slots_give(&opal__rma_of(region->worker)->slots, region->place);
    opal__list_remove(&region->in_regions);
    free(region);
}

void opal__region_unref(opal_region *region) {
    if (--region->holders == 0)
        free_region(region);
}

static bool has_no_copier(void *arg) {
    const opal_region *region = arg;
    return region->memory.start || !opal__slot_copier(region->place.slot);
}

/* Waits for the peers that are copying to or from the region. No event signals the end of a copy,
 * so this checks between short waits. The waits grow, since a copier that takes long has most
 * likely been stopped. */
static opal_status await_copiers(opal_region *region, int64_t deadline) {
    opal__wait wait = {.ready = has_no_copier, .arg = region, .watches_memory = true};
    for (int64_t left = 1, pause = OPAL_MILLISECONDS(1); left > 0;
         pause += pause < OPAL_MILLISECONDS(50) ? pause / 4 : 0) {
        left = opal__time_left(deadline);
        opal_status status = opal__wait_for(region->worker, &wait, left < pause ? left : pause);
        if (status != OPAL_ERR_TIMEOUT)
            return status ? opal__interrupted() : OPAL_OK;
    }
    uint64_t copier = opal__slot_copier(region->place.slot);
    return copier ? OPAL_FAIL(OPAL_ERR_TIMEOUT,
                              "rank %u (process %u) is still copying to or from a region, and may "
                              "have been stopped; keep that memory",
                              (unsigned)copier, (unsigned)(copier >> 32))
                  : OPAL_OK;
}

static bool is_unused(void *arg) {
    const opal_region *region = arg;
    return !region->moving && opal__list_empty(&region->leases);
}

static opal_status destroy(opal_region *region, int64_t deadline) {
    make_stale(region);
    opal__leases_revoke(region);
    opal__wait wait = {.ready = is_unused, .arg = region};
    opal_status status = opal__wait_for(region->worker, &wait, opal__time_left(deadline));
    if (status == OPAL_ERR_INTERRUPTED)
        return opal__interrupted();
    if (status)
        return OPAL_FAIL(OPAL_ERR_TIMEOUT,
                         "rank %d can still reach the region, until it makes a call on its worker; "
                         "keep the memory, and destroy the region again",
                         region->moving ? opal__asks_mover(region) : opal__lease_holder(region));
    if ((status = await_copiers(region, deadline)))
        return status;
    opal__lease_conceal(region);
    opal__list_leave(&region->in_watched);
    opal__region_unref(region);
    return OPAL_OK;
}

opal_status opal_region_destroy(opal_region *region, int64_t timeout) {
    if (!region)
        return OPAL_OK;
    opal_worker *worker = region->worker;
    opal_status status = opal__enter(worker);
    return status ? status : opal__leave(worker, destroy(region, opal__deadline(timeout)));
}

/* Ending the links will stop every access except copies by the kernel, so only those are waited
 * for. */
opal_status opal__regions_close(opal_worker *worker) {
    opal__rma *rma = opal__rma_of(worker);
    if (!rma)
        return OPAL_OK;
    int64_t deadline = opal__deadline(worker->config->close_timeout);
    opal_status status = OPAL_OK;
    OPAL_LIST_EACH (node, &rma->regions)
        make_stale(OPAL_CONTAINER(node, opal_region, in_regions));
    for (opal__list *node = rma->regions.next; !status && node != &rma->regions; node = node->next)
        status = await_copiers(OPAL_CONTAINER(node, opal_region, in_regions), deadline);
    return status;
}

void opal__regions_free(opal__rma *rma) {
    opal__map_clear(&rma->by_id, NULL);
    OPAL_LIST_EACH (node, &rma->regions)
        free_region(OPAL_CONTAINER(node, opal_region, in_regions));
    opal__slots_free(&rma->slots);
}
