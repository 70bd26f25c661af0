/* The stored form of an inventory, called a block. Numbers are little-endian, and offsets count
 * from its start.
 *
 *     header | entries | views | attributes | texts
 *
 * An entry is a device, and a view is what one driver reports about it. Both are stored as records
 * (struct opal_device). An entry's views are contiguous, and so are their attributes, so one range
 * covers all of an entry's attributes. The block ends with a NUL, so any offset into the texts
 * starts a terminated string. */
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
    opal__le32 place; /* this record's index, from which the header is found */
    opal__le32 entry; /* an entry's own index; in a view, the index of its entry */
    opal__le32 kind;
    opal__le32 parent;            /* an earlier entry, or BLOCK_NONE */
    opal__le32 first_view, views; /* counted from the first view */
    opal__le32 first_attribute, attributes;
};

typedef struct opal__stored_attribute {
    opal__le32 name; /* an offset into the texts, as is `value` for a string */
    opal__le32 type;
    opal__le64 value;
} opal__stored_attribute;

/* Each step is a bijection of both the sum and the word, so corruption within one word is always
 * detected. */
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
