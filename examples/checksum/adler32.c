/* A component that is built into the host. It would work as a plugin too, unchanged. */
#include "checksum.h"

static uint32_t add(const opal_module *self, uint32_t sum, const uint8_t *bytes, size_t size) {
    (void)self;
    uint32_t low = sum & 0xffff, high = sum >> 16;
    for (size_t i = 0; i < size; i++) {
        low = (low + bytes[i]) % 65521;
        high = (high + low) % 65521;
    }
    return high << 16 | low;
}

static opal_status init(opal_component *self) {
    static const checksum_ops ops = {1, add};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(checksum, adler32, CHECKSUM_ABI, "1.0.0", 10, OPAL_THREAD_SAFE, "Adler-32",
               OPAL_NO_PARAMS, .init = init);
