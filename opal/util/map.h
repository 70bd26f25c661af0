/* An intrusive hash table with 64-bit keys. A zeroed one is empty. Adding never fails: without the
 * memory for more buckets the chains just get longer. */
#ifndef OPAL_UTIL_MAP_H
#define OPAL_UTIL_MAP_H

#include <stddef.h>
#include <stdint.h>

typedef struct opal__map_node {
    struct opal__map_node *next;
    uint64_t key;
} opal__map_node;

typedef struct opal__map {
    opal__map_node **buckets; /* NULL while the map is small and `only` is its single bucket */
    opal__map_node *only;
    size_t mask, count;
} opal__map;

void opal__map_add(opal__map *map, opal__map_node *node, uint64_t key);

/* A node with that key, or NULL. */
opal__map_node *opal__map_find(opal__map *map, uint64_t key);

/* The node must be in the map. */
void opal__map_remove(opal__map *map, const opal__map_node *node);

/* Empties the map and frees its buckets. Passes each node to `release`; if that is NULL, the nodes
 * are not touched. */
void opal__map_clear(opal__map *map, void (*release)(opal__map_node *node));

#endif
