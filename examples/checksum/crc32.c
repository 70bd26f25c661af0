/* A loadable component, in C or C++:
 *     cc -shared -fPIC -o mca_checksum_crc32.so crc32.c $(pkg-config --cflags --libs opal) */
#include "checksum.h"

#define PARAMS(P) \
    P(enum, polynomial, "ieee", 3, "Which CRC to compute" OPAL_CHOICES("ieee,castagnoli"))
typedef OPAL_CONFIG(PARAMS) config;

static uint32_t add(const opal_module *self, uint32_t sum, const uint8_t *bytes, size_t size) {
    const config *settings = (const config *)self->component->config;
    uint32_t polynomial = settings->polynomial == 0 ? 0xedb88320 : 0x82f63b78, crc = ~sum;
    for (size_t i = 0; i < size; i++) {
        crc ^= bytes[i];
        for (int bit = 0; bit < 8; bit++)
            crc = crc >> 1 ^ (crc & 1 ? polynomial : 0);
    }
    return ~crc;
}

static opal_status init(opal_component *self) {
    static const checksum_ops ops = {0, add};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(checksum, crc32, CHECKSUM_ABI, "1.0.0", 20, OPAL_THREAD_SAFE, "CRC-32", PARAMS,
               .init = init);
