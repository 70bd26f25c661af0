/* Tables of values. A table is an instance of a codec, and has that instance's name. */
#ifndef VAULT_TABLES_H
#define VAULT_TABLES_H

#include <opal/component.h>

typedef struct tables {
    opal_framework *codecs, *stores;
    opal_module *store;
} tables;

/* Declares the frameworks codec and store, and starts the best store. The context owns it all. */
opal_status tables_open(opal_context *context, tables *all);

/* Any thread may call these two. A missing key is OPAL_ERR_NOT_FOUND. The caller frees `*value`. */
opal_status tables_put(const tables *all, const char *table, const char *key, const void *value,
                       size_t size);
opal_status tables_get(const tables *all, const char *table, const char *key, void **value,
                       size_t *size);

#endif
