/* The codec framework: all that the server and its compressors share. */
#ifndef VAULT_CODEC_H
#define VAULT_CODEC_H

#include <opal/component.h>

#define CODEC_ABI OPAL_ABI(1, 0)

/* Any thread may call these at any time. No value has more than 1 GiB. */
typedef struct codec_ops {
    /* The component's name. It is stored with each value, since an instance may be gone by the
     * time that the value is read. */
    char format[16];
    /* The most bytes that encode() can produce from `size` bytes. */
    size_t (*bound)(size_t size);
    /* `*coded_size` is the buffer's capacity on entry, and the encoded length on return. */
    opal_status (*encode)(const opal_module *self, const void *plain, size_t plain_size,
                          void *coded, size_t *coded_size);
    /* Whether `coded` is valid, and gave exactly `plain_size` bytes. */
    bool (*decode)(const void *coded, size_t coded_size, void *plain, size_t plain_size);
} codec_ops;

/* Every codec declares these, and each of its instances has a set of its own. */
#define CODEC_COUNTERS(C)                       \
    C(events, values, "Values compressed")      \
    C(bytes, bytes_in, "Their size beforehand") \
    C(bytes, bytes_out, "Their size afterwards")
typedef OPAL_COUNTER_SET(CODEC_COUNTERS) codec_counters;

static inline void codec_count(const opal_module *self, size_t plain_size, size_t coded_size) {
    codec_counters *counters = self->component->counters;
    opal_count(&counters->values, 1);
    opal_count(&counters->bytes_in, (int64_t)plain_size);
    opal_count(&counters->bytes_out, (int64_t)coded_size);
}

#endif
