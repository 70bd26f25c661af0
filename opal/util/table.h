/* A hash table from strings to pointers. Keys cannot be removed. A zeroed table is empty. */
#ifndef OPAL_UTIL_TABLE_H
#define OPAL_UTIL_TABLE_H

#include <stddef.h>

typedef struct opal__table {
    struct opal__table_slot *slots;
    size_t capacity, count;
} opal__table;

/* The value under `key`, or NULL. */
void *opal__table_get(const opal__table *table, const char *key);

/* Returns the address of the value for `key`, adding a NULL value if the key is new. The address is
 * valid until the next call. The key is not copied. Returns NULL if out of memory. */
void **opal__table_place(opal__table *table, const char *key);

void opal__table_free(opal__table *table);

#endif
