/* The two frameworks, and the stored form of a value. */
#define _DEFAULT_SOURCE
#include "tables.h"

#include "codec.h"
#include "store.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define PARAMS(P)                                                                        \
    P(strings, read_only, "", 2, "Tables that refuse puts" OPAL_LIVE)                    \
    P(duration, max_age, "0", 2,                                                         \
      "A value that is older counts as missing; 0 is no limit" OPAL_RANGE("0", "36500d") \
          OPAL_LIVE)
typedef OPAL_CONFIG(PARAMS) config;

#define COUNTERS(C) C(events, damaged, "Reads that found a damaged value")
typedef OPAL_COUNTER_SET(COUNTERS) counters;

/* Codecs are asked for by name, so their policy never matters. */
OPAL_FRAMEWORK(codec, CODEC_ABI, codec_ops, OPAL_ALL_THAT_WORK,
               "Compression; each instance is a table", OPAL_NO_PARAMS, .open = NULL);

/* A server that fell back from files to RAM would seem to work, and lose every value. */
OPAL_FRAMEWORK(store, STORE_ABI, store_ops, OPAL_BEST_OR_NONE,
               "Where the values are kept" OPAL_COUNTERS(COUNTERS), PARAMS, .open = NULL);
OPAL_EXTERN_DECLARATION(store, memory);

opal_status tables_open(opal_context *context, tables *all) {
    opal_status status;
    if ((status = opal_context_declare(context, OPAL_DECLARATION(codec, base))) ||
        (status = opal_context_declare(context, OPAL_DECLARATION(store, base))) ||
        (status = opal_context_declare(context, OPAL_DECLARATION(store, memory))) ||
        (status = opal_framework_open(context, "codec", &all->codecs)) ||
        (status = opal_framework_open(context, "store", &all->stores)))
        return status;
    return opal_framework_select(all->stores, NULL, &all->store);
}

/* ---- The stored form ---- */

#define MAGIC "vault 1"

enum { KEY_MAX = 64, VALUE_MAX = 1 << 30 };

/* Numbers are little-endian. */
typedef struct record {
    char magic[sizeof MAGIC];
    uint64_t checksum; /* of all that follows */
    char format[sizeof(((codec_ops *)NULL)->format)];
    uint64_t plain_size;
    uint64_t written; /* nanoseconds since 1970 */
    char coded[];
} record;

/* FNV-1a. A checksum is needed because lz4 and zstd can decode corrupt data into wrong bytes
 * without an error. */
static uint64_t checksum(const record *stored, size_t size) {
    uint64_t sum = 0xcbf29ce484222325;
    for (size_t i = offsetof(record, format); i < size; i++)
        sum = (sum ^ ((const uint8_t *)stored)[i]) * 0x100000001b3;
    return sum;
}

static bool is_intact(const record *stored, size_t size) {
    return size >= sizeof *stored && memcmp(stored->magic, MAGIC, sizeof MAGIC) == 0 &&
           le64toh(stored->checksum) == checksum(stored, size) &&
           memchr(stored->format, '\0', sizeof stored->format) &&
           le64toh(stored->plain_size) <= VALUE_MAX;
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_REALTIME, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

/* ---- Putting and getting ---- */

/* Finds a table's codec, and builds the key's name in the store. Every request looks the codec up,
 * so a table works as soon as a reload or a setting has declared it. */
static opal_status locate(const tables *all, const char *table, const char *key,
                          opal_module **codec, char name[STORE_NAME_MAX + 1]) {
    if (!*key || strlen(key) > KEY_MAX)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a key has 1 to %d bytes", KEY_MAX);
    if (opal_framework_require(all->codecs, table, codec) != OPAL_OK)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "cannot use the table %s: %s", table,
                         opal_last_error());
    snprintf(name, STORE_NAME_MAX + 1, "%s.%s", (*codec)->component->name, key);
    return OPAL_OK;
}

opal_status tables_put(const tables *all, const char *table, const char *key, const void *value,
                       size_t size) {
    const config *settings = opal_config(&all->stores->base);
    opal_module *codec;
    char name[STORE_NAME_MAX + 1];
    opal_status status = locate(all, table, key, &codec, name);
    if (status != OPAL_OK)
        return status;
    for (const char *const *listed = settings->read_only; *listed; listed++)
        if (strcasecmp(*listed, table) == 0)
            return OPAL_FAIL(OPAL_ERR_PERMISSION, "the table %s is read-only", table);

    const codec_ops *coder = codec->ops;
    const store_ops *store = all->store->ops;
    size_t coded_size = coder->bound(size);
    record *stored = malloc(sizeof *stored + coded_size);
    if (!stored)
        return OPAL_FAIL_MEMORY();
    *stored = (record){MAGIC, .plain_size = htole64(size), .written = htole64((uint64_t)now())};
    memcpy(stored->format, coder->format, sizeof stored->format);
    status = coder->encode(codec, value, size, stored->coded, &coded_size);
    if (status == OPAL_OK) {
        stored->checksum = htole64(checksum(stored, sizeof *stored + coded_size));
        status = store->put(all->store, name, stored, sizeof *stored + coded_size);
    }
    free(stored);
    return status;
}

static opal_status damaged(const tables *all, const char *name, const char *how) {
    counters *counts = all->stores->base.counters;
    opal_count(&counts->damaged, 1);
    return OPAL_FAIL(OPAL_ERR_DAMAGED, "the stored value %s is damaged: %s", name, how);
}

static opal_status unpack(const tables *all, opal_module *codec, const char *name,
                          const record *stored, size_t stored_size, void **value, size_t *size) {
    const config *settings = opal_config(&all->stores->base);
    if (!is_intact(stored, stored_size))
        return damaged(all, name, "its header or checksum is wrong");
    if (settings->max_age && (int64_t)le64toh(stored->written) < now() - settings->max_age)
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "the value %s has expired", name);
    /* The table may have had another codec when the value was written. */
    if (strcmp(((const codec_ops *)codec->ops)->format, stored->format) != 0 &&
        opal_framework_require(all->codecs, stored->format, &codec) != OPAL_OK)
        return OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "the value %s was written by %s: %s", name,
                         stored->format, opal_last_error());

    const codec_ops *coder = codec->ops;
    *size = le64toh(stored->plain_size);
    void *plain = malloc(*size + 1);
    if (!plain)
        return OPAL_FAIL_MEMORY();
    if (!coder->decode(stored->coded, stored_size - sizeof *stored, plain, *size)) {
        free(plain);
        return damaged(all, name, "its codec cannot decode it");
    }
    *value = plain;
    return OPAL_OK;
}

opal_status tables_get(const tables *all, const char *table, const char *key, void **value,
                       size_t *size) {
    const store_ops *store = all->store->ops;
    opal_module *codec;
    char name[STORE_NAME_MAX + 1];
    void *stored;
    size_t stored_size;
    opal_status status;
    if ((status = locate(all, table, key, &codec, name)) ||
        (status = store->get(all->store, name, &stored, &stored_size)))
        return status;
    status = unpack(all, codec, name, stored, stored_size, value, size);
    free(stored);
    return status;
}
