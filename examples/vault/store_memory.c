/* The built-in component store/memory: values in RAM, which end with the server. */
#include "store.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#define PARAMS(P) \
    P(int64, capacity, "1g", 1, "Bytes that it may hold" OPAL_RANGE("0", "64t") OPAL_LIVE)
typedef OPAL_CONFIG(PARAMS) config;

#define COUNTERS(C) C(level, used, "Bytes that it holds")
typedef OPAL_COUNTER_SET(COUNTERS) counters;

enum { BUCKETS = 4096 };

typedef struct entry {
    struct entry *next;
    size_t size;
    char name[STORE_NAME_MAX + 1], data[];
} entry;

typedef struct memory {
    pthread_mutex_t lock;
    int64_t used;
    entry *buckets[BUCKETS];
} memory;

static entry **place_of(memory *store, const char *name) {
    size_t hash = 0;
    for (const char *at = name; *at; at++)
        hash = hash * 31 + (unsigned char)*at;
    entry **place = &store->buckets[hash % BUCKETS];
    while (*place && strcmp((*place)->name, name) != 0)
        place = &(*place)->next;
    return place;
}

static int64_t footprint(const entry *item) {
    return item ? (int64_t)(sizeof *item + item->size) : 0;
}

static opal_status put(const opal_module *self, const char *name, const void *data, size_t size) {
    const config *settings = opal_config(self->component);
    counters *counts = self->component->counters;
    memory *store = self->state;
    entry *item = malloc(sizeof *item + size);
    if (!item)
        return OPAL_FAIL_MEMORY();
    item->size = size;
    memcpy(item->name, name, strlen(name) + 1);
    memcpy(item->data, data, size);

    pthread_mutex_lock(&store->lock);
    entry **place = place_of(store, name), *old = *place;
    int64_t growth = footprint(item) - footprint(old);
    bool fits = growth <= 0 || store->used + growth <= settings->capacity;
    if (fits) {
        item->next = old ? old->next : NULL;
        *place = item;
        store->used += growth;
        opal_count(&counts->used, growth);
    }
    pthread_mutex_unlock(&store->lock);
    free(fits ? old : item);
    if (!fits)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE, "the store is full: store_%s_capacity is %" PRId64,
                         self->component->name, settings->capacity);
    return OPAL_OK;
}

static opal_status get(const opal_module *self, const char *name, void **data, size_t *size) {
    memory *store = self->state;
    pthread_mutex_lock(&store->lock);
    const entry *item = *place_of(store, name);
    *data = item ? malloc(item->size) : NULL;
    if (*data) {
        *size = item->size;
        memcpy(*data, item->data, *size);
    }
    pthread_mutex_unlock(&store->lock);
    if (!item)
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "there is no value %s", name);
    return *data ? OPAL_OK : OPAL_FAIL_MEMORY();
}

static opal_status open_store(opal_component *self) {
    memory *store = calloc(1, sizeof *store);
    if (!store)
        return OPAL_FAIL_MEMORY();
    pthread_mutex_init(&store->lock, NULL);
    self->state = store;
    return OPAL_OK;
}

static opal_status init(opal_component *self) {
    static const store_ops ops = {put, get};
    opal_log(self, OPAL_LOG_WARNING, "values are kept in RAM only, and end with the server");
    return opal_module_add(self, NULL, &ops, sizeof ops, self->state);
}

static void close_store(opal_component *self) {
    memory *store = self->state;
    for (int i = 0; i < BUCKETS; i++) {
        for (entry *item = store->buckets[i], *next; item; item = next) {
            next = item->next;
            free(item);
        }
    }
    pthread_mutex_destroy(&store->lock);
    free(store);
}

OPAL_COMPONENT(store, memory, STORE_ABI, "1.0.0", 10, OPAL_THREAD_SAFE,
               "Values in RAM only" OPAL_COUNTERS(COUNTERS), PARAMS, .open = open_store,
               .init = init, .close = close_store);
