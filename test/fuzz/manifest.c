/* Any bytes as a binary, and as its manifest section. It is linked once with the ELF reader and
 * once with the PE reader. */
#include "mca/base/manifest.h"
#include "test/fuzz/file.h"

static void read_manifests(opal__arena *arena, opal__span section) {
    for (opal__manifest manifest; opal__manifest_next(arena, &section, &manifest) == OPAL_OK;) {
        for (const opal__param *param = manifest.params; param; param = param->next) {
            char text[256];
            opal__value value;
            if (manifest.host.name || param->required)
                continue;
            if (!opal__value_parse(&param->domain, param->initial, &value))
                abort();
            opal__value_format(&param->domain, value, text, sizeof text);
            opal__domain_describe(&param->domain, text, sizeof text);
        }
    }
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    opal__arena arena = {0};
    opal__span section;
    if (opal__manifest_section(&arena, fuzz_file(bytes, size), &section) == OPAL_OK)
        read_manifests(&arena, section);
    read_manifests(&arena, (opal__span){(const char *)bytes, size});
    opal__arena_free(&arena);
    return 0;
}
