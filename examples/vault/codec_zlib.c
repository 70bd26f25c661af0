/* The plugin codec/zlib. */
#include "codec.h"

#include <zlib.h>

#define PARAMS(P) \
    P(int, level, "6", 1, "Higher is smaller and slower" OPAL_RANGE("0", "9") OPAL_LIVE)
typedef OPAL_CONFIG(PARAMS) config;

static size_t bound(size_t size) {
    return compressBound(size);
}

static opal_status encode(const opal_module *self, const void *plain, size_t plain_size,
                          void *coded, size_t *coded_size) {
    const config *settings = opal_config(self->component);
    uLongf size = *coded_size;
    int result = compress2(coded, &size, plain, plain_size, settings->level);
    if (result != Z_OK)
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "zlib cannot compress: %s", zError(result));
    *coded_size = size;
    codec_count(self, plain_size, size);
    return OPAL_OK;
}

static bool decode(const void *coded, size_t coded_size, void *plain, size_t plain_size) {
    uLongf size = plain_size;
    return uncompress(plain, &size, coded, coded_size) == Z_OK && size == plain_size;
}

static opal_status init(opal_component *self) {
    static const codec_ops ops = {"zlib", bound, encode, decode};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(codec, zlib, CODEC_ABI, "1.0.0", 10, OPAL_THREAD_SAFE,
               "Deflate" OPAL_COUNTERS(CODEC_COUNTERS), PARAMS, .init = init);
