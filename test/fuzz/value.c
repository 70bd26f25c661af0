/* Any text as a value of each type. What is accepted must print as a text that means the same. */
#include "opal/util/value.h"

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    opal__span trimmed = opal__span_trim((opal__span){(const char *)bytes, size});
    char *text = strndup(trimmed.at, trimmed.length);
    for (int type = OPAL__INT; text && type <= OPAL__SELECTION; type++) {
        const opal__domain domain = {(opal__type)type, "", "", "red,green,blue",
                                     type == OPAL__SIZE};
        opal__value value, again;
        char buffer[64];
        if (!opal__value_parse(&domain, text, &value))
            continue;
        const char *printed = opal__value_format(&domain, value, buffer, sizeof buffer);
        if (!opal__value_parse(&domain, printed, &again) || again.duration != value.duration)
            abort();
    }
    free(text);
    return 0;
}
