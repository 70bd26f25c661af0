/* A hash table from texts to pointers, which only grows. A zeroed table is empty. */
#ifndef OPAL_UTIL_TABLE_H
#define OPAL_UTIL_TABLE_H

#include <stddef.h>

typedef struct opal__table {
    struct opal__table_slot *slots;
    size_t capacity, count;
} opal__table;

/* The value under `key`, or NULL. */
void *opal__table_get(const opal__table *table, const char *key);

/* Where the value under `key` is kept, until the next call; a new one is NULL. The key is not
 * copied. Returns NULL when memory has run out. */
void **opal__table_place(opal__table *table, const char *key);

void opal__table_free(opal__table *table);

#endif
