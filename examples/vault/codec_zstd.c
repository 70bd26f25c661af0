/* The plugin codec/zstd. */
#include "codec.h"

#include <zstd.h>

#define PARAMS(P)                                                                         \
    P(int, level, "3", 1, "Higher is smaller and slower" OPAL_RANGE("1", "22") OPAL_LIVE) \
    P(bool, ultra, "false", 3, "Allow the levels above 19, which need much memory" OPAL_LIVE)
typedef OPAL_CONFIG(PARAMS) config;

static opal_status validate(opal_component *self) {
    const config *settings = opal_config(self);
    if (settings->level > 19 && !settings->ultra)
        return OPAL_FAIL(OPAL_ERR_SETTING, "level %d needs codec_%s_ultra = true", settings->level,
                         self->name);
    return OPAL_OK;
}

static opal_status encode(const opal_module *self, const void *plain, size_t plain_size,
                          void *coded, size_t *coded_size) {
    const config *settings = opal_config(self->component);
    size_t size = ZSTD_compress(coded, *coded_size, plain, plain_size, settings->level);
    if (ZSTD_isError(size))
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "zstd cannot compress: %s", ZSTD_getErrorName(size));
    *coded_size = size;
    codec_count(self, plain_size, size);
    return OPAL_OK;
}

static bool decode(const void *coded, size_t coded_size, void *plain, size_t plain_size) {
    return ZSTD_decompress(plain, plain_size, coded, coded_size) == plain_size;
}

static opal_status init(opal_component *self) {
    static const codec_ops ops = {"zstd", ZSTD_compressBound, encode, decode};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(codec, zstd, CODEC_ABI, "1.0.0", 30, OPAL_THREAD_SAFE,
               "Zstandard" OPAL_COUNTERS(CODEC_COUNTERS), PARAMS, .validate = validate,
               .init = init);
