/* The stored form of an inventory. Numbers are little-endian, and offsets count from its start.
 *
 *     header | entries | views | attributes | texts
 *
 * Entries and views are both records. An entry's views lie side by side, and so do their
 * attributes, so that one range covers an entry's attributes too. The block ends with a NUL, so
 * every offset among the texts starts a terminated one. */
#ifndef OPAL_DEVICE_BLOCK_H
#define OPAL_DEVICE_BLOCK_H

#include "opal/util/bytes.h"

#include <opal/device.h>

#define BLOCK_MAGIC "OPIV"
#define BLOCK_NONE UINT32_MAX
enum { BLOCK_VERSION = 1 };

typedef unsigned char opal__le32[4], opal__le64[8];

/* `magic` and `version` keep their places in every version. */
struct opal_inventory {
    char magic[4];
    opal__le32 version;
    opal__le64 checksum; /* of all that follows it */
    opal__le32 size;     /* a multiple of 8 */
    opal__le32 entries, views, attributes;
};

struct opal_device {
    opal__le32 place; /* its own index among the records, which leads back to the header */
    opal__le32 entry; /* the same, or a view's entry's */
    opal__le32 kind;
    opal__le32 parent;            /* an earlier entry, or BLOCK_NONE */
    opal__le32 first_view, views; /* counted from the first view */
    opal__le32 first_attribute, attributes;
};

typedef struct opal__stored_attribute {
    opal__le32 name; /* counted from the first text, as a text's value is */
    opal__le32 type;
    opal__le64 value;
} opal__stored_attribute;

/* Each step is one-to-one in the sum and in the word, so damage within one word always shows. */
static inline uint64_t opal__block_checksum(const opal_inventory *block, size_t size) {
    uint64_t sum = 0;
    for (size_t at = offsetof(opal_inventory, size); at + 8 <= size; at += 8) {
        sum = (sum ^ opal__get64((const char *)block + at)) * 0x9e3779b97f4a7c15;
        sum ^= sum >> 32;
    }
    return sum;
}

static inline bool opal__is_one_kind(unsigned kind) {
    return kind && !(kind & (kind - 1));
}

#endif
