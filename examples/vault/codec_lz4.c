/* The plugin codec/lz4. */
#include "codec.h"

#include <limits.h>
#include <lz4.h>
#include <lz4hc.h>

#define PARAMS(P) \
    P(int, level, "1", 1, "Higher is smaller and slower" OPAL_RANGE("1", "12") OPAL_LIVE)
typedef OPAL_CONFIG(PARAMS) config;

static size_t bound(size_t size) {
    return (size_t)LZ4_compressBound((int)size);
}

static opal_status encode(const opal_module *self, const void *plain, size_t plain_size,
                          void *coded, size_t *coded_size) {
    const config *settings = opal_config(self->component);
    int size =
        settings->level == 1
            ? LZ4_compress_default(plain, coded, (int)plain_size, (int)*coded_size)
            : LZ4_compress_HC(plain, coded, (int)plain_size, (int)*coded_size, settings->level);
    if (size <= 0)
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "lz4 cannot compress %zu bytes", plain_size);
    *coded_size = (size_t)size;
    codec_count(self, plain_size, *coded_size);
    return OPAL_OK;
}

static bool decode(const void *coded, size_t coded_size, void *plain, size_t plain_size) {
    return coded_size <= INT_MAX &&
           LZ4_decompress_safe(coded, plain, (int)coded_size, (int)plain_size) == (int)plain_size;
}

static opal_status init(opal_component *self) {
    static const codec_ops ops = {"lz4", bound, encode, decode};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(codec, lz4, CODEC_ABI, "1.0.0", 20, OPAL_THREAD_SAFE,
               "LZ4" OPAL_COUNTERS(CODEC_COUNTERS), PARAMS, .init = init);
