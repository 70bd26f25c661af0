/* The store framework: the interface between the server and its storage backends. */
#ifndef VAULT_STORE_H
#define VAULT_STORE_H

#include <opal/component.h>

#define STORE_ABI OPAL_ABI(1, 0)

enum { STORE_NAME_MAX = 128 };

/* Any thread may call these at any time. A name is any text of 1 to STORE_NAME_MAX bytes. */
typedef struct store_ops {
    /* Replaces the value in one step: a reader gets the old one or the new. */
    opal_status (*put)(const opal_module *self, const char *name, const void *data, size_t size);
    /* Gives a copy for the caller to free, or OPAL_ERR_NOT_FOUND. */
    opal_status (*get)(const opal_module *self, const char *name, void **data, size_t *size);
} store_ops;

#endif
