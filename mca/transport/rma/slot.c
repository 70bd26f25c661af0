#include "mca/transport/rma/slot.h"

#include "opal/util/os.h"

#include <stdlib.h>
#include <unistd.h>

enum { PAGE_MOST = 65536, TABLE_LEAST = 32 /* slots; each new table doubles the total */ };

/* ---- Memory ---- */

static bool has_neighbours(const opal_worker *worker) {
    for (size_t i = 0; i < worker->self.count; i++)
        if (worker->endpoints[i].ops->process)
            return true;
    return false;
}

static opal_status create_private(size_t size, opal__memory *memory) {
    *memory = (opal__memory){.fd = -1};
    if (!(memory->allocation = calloc(1, size + PAGE_MOST)))
        return OPAL_FAIL_MEMORY();
    memory->start =
        (unsigned char *)memory->allocation + -(uintptr_t)memory->allocation % PAGE_MOST;
    return OPAL_OK;
}

opal_status opal__memory_create(opal_worker *worker, size_t size, opal__memory *memory) {
    if (!has_neighbours(worker))
        return create_private(size, memory);
    *memory = (opal__memory){.fd = -1};
    opal_status status = opal_segment_create_unnamed(worker->framework->base.context, size,
                                                     &memory->segment, &memory->fd);
    memory->start = status ? NULL : opal_segment_address(memory->segment);
    return status;
}

void opal__memory_free(opal__memory *memory) {
    if (memory->segment && memory->fd >= 0)
        close(memory->fd);
    opal_segment_detach(memory->segment);
    free(memory->allocation);
}

/* ---- Tables ---- */

struct opal__slot_table {
    struct opal__slot_table *next;
    opal__memory memory;
};

/* Registering the host's memory must work even when shared memory is full. The table is then
 * private, and the owner serves the accesses. */
static opal_status create_table(opal_worker *worker, size_t size, opal__memory *memory) {
    opal_status status = opal__memory_create(worker, size, memory);
    if (status != OPAL_ERR_NO_SPACE)
        return status;
    opal_log(&worker->framework->base, OPAL_LOG_WARNING,
             "rank %d has to serve the accesses to its next registered regions: %s",
             worker->options.id, opal_last_error());
    return create_private(size, memory);
}

static opal_status add_table(opal_worker *worker, opal__slots *slots) {
    size_t more = slots->count ? slots->count : TABLE_LEAST;
    opal__slot_place *places = realloc(slots->free, (slots->count + more) * sizeof *places);
    slots->free = places ? places : slots->free;
    struct opal__slot_table *table = places ? malloc(sizeof *table) : NULL;
    if (!table)
        return OPAL_FAIL_MEMORY();
    opal_status status = create_table(worker, more * sizeof(opal__slot), &table->memory);
    if (status) {
        free(table);
        return status;
    }
    table->next = slots->tables;
    slots->tables = table;
    slots->count += more;
    while (more--)
        opal__slots_give(slots, (opal__slot_place){(opal__slot *)(void *)table->memory.start + more,
                                                   &table->memory});
    return OPAL_OK;
}

opal_status opal__slots_take(opal_worker *worker, opal__slots *slots, opal__slot_place *place) {
    opal_status status = slots->free_count ? OPAL_OK : add_table(worker, slots);
    if (!status)
        *place = slots->free[--slots->free_count];
    return status;
}

void opal__slots_give(opal__slots *slots, opal__slot_place place) {
    slots->free[slots->free_count++] = place;
}

void opal__slots_free(opal__slots *slots) {
    for (struct opal__slot_table *table = slots->tables, *next; table; table = next) {
        next = table->next;
        opal__memory_free(&table->memory);
        free(table);
    }
    free(slots->free);
}

/* ---- A peer's use ---- */

static opal__slot *attach(opal_worker *worker, long process, const opal__key *key, bool writable,
                          opal_segment **segment) {
    int fd = key->fd < 0 ? -1 : opal__os_open_across(process, key->fd, writable);
    if (fd < 0 && key->fd >= 0)
        return NULL;
    opal_status status =
        opal_segment_attach_unnamed(worker->framework->base.context, &key->descriptor, fd,
                                    writable ? 0 : OPAL_SEGMENT_READ_ONLY, segment);
    if (fd >= 0)
        close(fd);
    size_t size = status ? 0 : opal_segment_size(*segment);
    if (size < sizeof(opal__slot) || key->slot_offset > size - sizeof(opal__slot) ||
        key->slot_offset % OPAL_SLOT_APART)
        return NULL;
    return (opal__slot *)(void *)((char *)opal_segment_address(*segment) + key->slot_offset);
}

static bool grants(const opal__slot *slot, const opal__grant *grant) {
    return slot && atomic_load(&slot->region) == grant->region &&
           opal__secret_equals(slot->secrets[grant->rights - 1], grant->secret);
}

/* A read-only key maps a created region read-only. A registered region's slot is always mapped
 * writable, since a copier has to write its mark. */
opal__slot *opal__slot_attach(opal_worker *worker, long process, const opal__key *key,
                              opal_segment **segment) {
    bool writable = key->grant.rights & OPAL_KEY_WRITE;
    opal__slot *slot = attach(worker, process, key, writable, segment);
    if (!writable && grants(slot, &key->grant) && slot->secrets_at) {
        opal_segment_detach(*segment);
        *segment = NULL;
        slot = attach(worker, process, key, true, segment);
    }
    if (grants(slot, &key->grant))
        return slot;
    opal_segment_detach(*segment);
    *segment = NULL;
    return NULL;
}

_Atomic uint64_t *opal__slot_mark(opal__slot *slot, const opal_worker *copier) {
    uint64_t own = (uint64_t)copier->process << 32 | (uint64_t)copier->options.id;
    for (long i = 0; i < OPAL_COPIERS; i++) {
        _Atomic uint64_t *mark = &slot->copiers[(copier->process + i) % OPAL_COPIERS];
        uint64_t none = 0;
        if (atomic_compare_exchange_strong(mark, &none, own))
            return mark;
    }
    return NULL;
}

/* This checks the process and not the link, because a worker that we have disconnected may still be
 * copying. */
uint64_t opal__slot_copier(opal__slot *slot) {
    for (int i = 0; i < OPAL_COPIERS; i++) {
        uint64_t mark = atomic_load(&slot->copiers[i]);
        if (mark && !opal__os_has_ended((long)(mark >> 32 & INT32_MAX)))
            return mark;
        if (mark)
            atomic_compare_exchange_strong(&slot->copiers[i], &mark, 0);
    }
    return 0;
}
