/* A distributed hash table that counts how often each key occurs. Each rank exposes a share of the
 * slots, and all insert and look up keys at once, with no lock and no code at a slot's owner.
 *
 * A key goes into the first free slot from its hash on, which it claims by compare-and-swap. No
 * slot is ever freed, so a search can stop at the first free one.
 *
 *     cc hash_table.c -o hash_table $(pkg-config --cflags --libs opal)
 *     opal_run -n 4 ./hash_table */
#include <opal.h>

#include <inttypes.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>

/* The input is INSERTS keys from 1 to KEYS. There are more slots than keys, so every search ends.
 */
enum { INSERTS = 3000, KEYS = 1000, SLOTS = 2 * KEYS, FREE = 0 };

typedef struct slot {
    uint64_t key, count;
} slot;

/* Slot i is number i / size in the region of rank i % size. */
typedef struct table {
    opal_group *group;
    size_t rank, size;
    opal_region *region;
    const slot *own;
    size_t own_count;
    opal_remote **remotes; /* by rank, this one's too */
} table;

/* Where a slot is. */
typedef struct place {
    opal_remote *remote;
    size_t key, count; /* offsets */
} place;

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "hash_table: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static uint64_t hash(uint64_t number) {
    number *= UINT64_C(0x9e3779b97f4a7c15);
    return (number ^ number >> 29) * UINT64_C(0x9e3779b97f4a7c15) >> 32;
}

/* ---- The table ---- */

/* Collective. A new region is zero-filled, so all its slots are free. */
static void table_open(table *self, opal_worker *worker) {
    check(opal_worker_group(worker, &self->group));
    self->rank = (size_t)opal_group_rank(self->group);
    self->size = (size_t)opal_group_size(self->group);
    self->own_count = (SLOTS + self->size - 1) / self->size;
    void *address;
    check(opal_region_create(worker, self->own_count * sizeof(slot), &address, &self->region));
    self->own = address;

    opal_key *keys = calloc(self->size, sizeof(opal_key));
    self->remotes = calloc(self->size, sizeof(opal_remote *));
    check(keys && self->remotes ? OPAL_OK : OPAL_FAIL_MEMORY());
    check(opal_region_key(self->region, OPAL_KEY_READ | OPAL_KEY_WRITE, &keys[self->rank]));
    check(opal_group_allgather(self->group, &keys[self->rank], keys, sizeof(opal_key), NULL));
    for (size_t rank = 0; rank < self->size; rank++)
        check(opal_remote_open(worker, &keys[rank], OPAL_FOREVER, &self->remotes[rank]));
    free(keys);
}

/* Collective. If a region is not mapped into the other ranks, its owner serves their accesses
 * inside libopal calls such as this barrier. So it must not destroy the region until all have
 * finished. */
static void table_close(table *self) {
    for (size_t rank = 0; rank < self->size; rank++)
        check(opal_remote_close(self->remotes[rank]));
    free(self->remotes);
    check(opal_group_barrier(self->group, NULL));
    check(opal_region_destroy(self->region, OPAL_FOREVER));
}

static place place_of(const table *self, uint64_t probe) {
    size_t index = probe % SLOTS, start = index / self->size * sizeof(slot);
    return (place){.remote = self->remotes[index % self->size],
                   .key = start + offsetof(slot, key),
                   .count = start + offsetof(slot, count)};
}

/* The key is visible when this returns. The increment of its count may not complete until
 * table_settle(). */
static void table_insert(table *self, uint64_t key) {
    for (uint64_t probe = hash(key);; probe++) {
        place at = place_of(self, probe);
        uint64_t holder;
        check(
            opal_atomic(at.remote, at.key, OPAL_ATOMIC_COMPARE_SWAP, key, FREE, &holder, 0, NULL));
        if (holder == FREE || holder == key) {
            check(opal_atomic(at.remote, at.count, OPAL_ATOMIC_ADD, 1, 0, NULL,
                              OPAL_RMA_UNTIL_FLUSH, NULL));
            return;
        }
    }
}

/* Reads keys with an atomic add of 0, because a get could see half of a key that another rank is
 * inserting. */
static bool table_find(const table *self, uint64_t key, place *at) {
    for (uint64_t probe = hash(key);; probe++) {
        *at = place_of(self, probe);
        uint64_t holder;
        check(opal_atomic(at->remote, at->key, OPAL_ATOMIC_ADD, 0, 0, &holder, 0, NULL));
        if (holder == FREE || holder == key)
            return holder == key;
    }
}

/* Collective. Returns when all ranks' increments have completed. */
static void table_settle(table *self) {
    for (size_t rank = 0; rank < self->size; rank++)
        check(opal_remote_flush(self->remotes[rank], OPAL_FOREVER));
    check(opal_group_barrier(self->group, NULL));
}

/* Call table_settle() first. */
static uint64_t table_count(const table *self, uint64_t key) {
    place at;
    uint64_t count = 0;
    if (table_find(self, key, &at))
        check(opal_get(at.remote, at.count, &count, sizeof count, 0, NULL));
    return count;
}

/* ---- Using it ---- */

static uint64_t input(size_t i) {
    return 1 + hash(i) % KEYS;
}

static void require(bool holds, uint64_t key, const char *otherwise) {
    if (!holds)
        check(OPAL_FAIL(OPAL_ERR_DAMAGED, "key %" PRIu64 " %s", key, otherwise));
}

/* The ranks share the input. While the others insert, each looks for a key that it has inserted
 * and for one that nobody does. */
static void fill(table *self) {
    for (size_t i = self->rank; i < INSERTS; i += self->size) {
        uint64_t key = input(i), absent = KEYS + key;
        place at;
        table_insert(self, key);
        require(table_find(self, key, &at), key, "was lost");
        require(!table_find(self, absent, &at), absent, "was never inserted");
    }
    table_settle(self);
}

static void compare_with_serial_count(const table *self) {
    uint64_t counts[KEYS + 1] = {0};
    for (size_t i = 0; i < INSERTS; i++)
        counts[input(i)]++;
    for (size_t key = 1 + self->rank; key <= KEYS; key += self->size)
        require(table_count(self, key) == counts[key], key, "has the wrong count");
}

/* An owner reads its own slots as plain memory. */
static void report(const table *self) {
    uint64_t totals[2] = {0}; /* of keys, and of their counts */
    for (size_t i = 0; i < self->own_count; i++) {
        totals[0] += self->own[i].key != FREE;
        totals[1] += self->own[i].count;
    }
    const opal_reduction sum = {.op = OPAL_REDUCE_SUM, .type = OPAL_TYPE_UINT64};
    check(opal_group_allreduce(self->group, totals, totals, 2, sum, NULL));
    if (self->rank == 0)
        printf("%" PRIu64 " different keys among %" PRIu64 "\n", totals[0], totals[1]);
}

int main(void) {
    opal_context *context;
    opal_job *job;
    check(opal_context_create(NULL, &context));
    check(opal_job_join(context, 0, &job));

    table self;
    table_open(&self, opal_job_worker(job));
    fill(&self);
    compare_with_serial_count(&self);
    report(&self);
    table_close(&self);

    check(opal_job_leave(job));
    opal_context_destroy(context);
    return EXIT_SUCCESS;
}
