/* Any bytes as a parameter file: read, checked and described. */
#include "test/fuzz/file.h"

#include <opal.h>

#include <string.h>

static void inspect(void *arg, opal_log_level level, const char *message) {
    (void)arg, (void)level;
    if (strpbrk(message, "\n\r\x1b"))
        abort();
}

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    /* The input must not send the search for plugins anywhere. */
    static const char *const settings[] = {"mca_base_component_path", "", NULL};
    const opal_context_options options = {.size = sizeof options,
                                          .user_file = fuzz_file(bytes, size),
                                          .system_file = "",
                                          .override_file = "",
                                          .command_line = settings,
                                          .log = inspect};
    opal_context *context = NULL;
    opal_description *description = NULL;
    if (opal_context_create(&options, &context) != OPAL_OK)
        abort();
    opal_status status = opal_context_check(context, OPAL_CHECK_STRICT);
    if ((status != OPAL_OK && status != OPAL_ERR_SETTING) ||
        opal_context_describe(context, NULL, &description) != OPAL_OK)
        abort();
    opal_description_destroy(description);
    opal_context_destroy(context);
    return 0;
}
