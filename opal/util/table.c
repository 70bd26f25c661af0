#include "opal/util/table.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

struct opal__table_slot {
    const char *key;
    void *value;
};

/* The slot that holds `key`, or the empty one where it belongs. The hash is FNV-1a. */
static struct opal__table_slot *find(const opal__table *table, const char *key) {
    uint64_t hash = 0xcbf29ce484222325;
    for (const char *at = key; *at; at++)
        hash = (hash ^ (unsigned char)*at) * 0x100000001b3;
    for (size_t i = (size_t)(hash ^ hash >> 32);; i++) {
        struct opal__table_slot *slot = &table->slots[i & (table->capacity - 1)];
        if (!slot->key || strcmp(slot->key, key) == 0)
            return slot;
    }
}

static bool grow(opal__table *table) {
    opal__table bigger = {.capacity = table->capacity ? 2 * table->capacity : 128,
                          .count = table->count};
    bigger.slots = calloc(bigger.capacity, sizeof *bigger.slots);
    if (!bigger.slots)
        return false;
    for (size_t i = 0; i < table->capacity; i++)
        if (table->slots[i].key)
            *find(&bigger, table->slots[i].key) = table->slots[i];
    free(table->slots);
    *table = bigger;
    return true;
}

void *opal__table_get(const opal__table *table, const char *key) {
    return table->count ? find(table, key)->value : NULL;
}

void **opal__table_place(opal__table *table, const char *key) {
    if (2 * table->count >= table->capacity && !grow(table))
        return NULL;
    struct opal__table_slot *slot = find(table, key);
    if (!slot->key) {
        slot->key = key;
        table->count++;
    }
    return &slot->value;
}

void opal__table_free(opal__table *table) {
    free(table->slots);
    *table = (opal__table){0};
}
