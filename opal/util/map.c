#include "opal/util/map.h"

#include <stdlib.h>

enum { CHAIN_ONLY = 4, BUCKETS_LEAST = 32 };

/* Consecutive keys get adjacent buckets, in runs of 32, which saves cache misses. The runs are
 * scattered. */
static opal__map_node **bucket(opal__map *map, uint64_t key) {
    uint64_t mixed = (key >> 5) * 0x9e3779b97f4a7c15;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    return map->buckets ? &map->buckets[((mixed >> 32) + key) & map->mask] : &map->only;
}

static void insert(opal__map *map, opal__map_node *node) {
    opal__map_node **first = bucket(map, node->key);
    node->next = *first;
    *first = node;
}

/* Empties the map, and gives its nodes as one chain. */
static opal__map_node *take_all(opal__map *map) {
    opal__map_node *all = map->only;
    for (size_t i = 0; map->buckets && i <= map->mask; i++) {
        for (opal__map_node *node = map->buckets[i], *next; node; node = next) {
            next = node->next;
            node->next = all;
            all = node;
        }
    }
    free(map->buckets);
    *map = (opal__map){0};
    return all;
}

static void grow(opal__map *map) {
    size_t size = map->buckets ? 4 * (map->mask + 1) : BUCKETS_LEAST, count = map->count;
    opal__map_node **buckets = calloc(size, sizeof(opal__map_node *));
    if (!buckets)
        return;
    opal__map_node *all = take_all(map);
    *map = (opal__map){.buckets = buckets, .mask = size - 1, .count = count};
    for (opal__map_node *node = all, *next; node; node = next) {
        next = node->next;
        insert(map, node);
    }
}

void opal__map_add(opal__map *map, opal__map_node *node, uint64_t key) {
    if (++map->count > map->mask + CHAIN_ONLY)
        grow(map);
    node->key = key;
    insert(map, node);
}

opal__map_node *opal__map_find(opal__map *map, uint64_t key) {
    opal__map_node *node = *bucket(map, key);
    while (node && node->key != key)
        node = node->next;
    return node;
}

void opal__map_remove(opal__map *map, const opal__map_node *node) {
    opal__map_node **link = bucket(map, node->key);
    while (*link != node)
        link = &(*link)->next;
    *link = node->next;
    map->count--;
}

void opal__map_clear(opal__map *map, void (*release)(opal__map_node *node)) {
    for (opal__map_node *node = release ? take_all(map) : NULL, *next; node; node = next) {
        next = node->next;
        release(node);
    }
    free(map->buckets);
    *map = (opal__map){0};
}
