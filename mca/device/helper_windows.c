/* Windows has no helper program: a component there can be probed only in the host. */
#include "mca/device/helper.h"

opal_status opal__helper_start(opal__helper *helper, const char *const *arguments) {
    (void)helper;
    (void)arguments;
    return OPAL_FAIL(OPAL_ERR_UNSUPPORTED,
                     "drivers cannot be isolated on Windows; set device_base_isolate=false");
}

bool opal__helper_await(const opal__helper *helper, int64_t deadline) {
    (void)helper;
    (void)deadline;
    return true;
}

opal_status opal__helper_finish(opal__helper *helper, int64_t deadline, opal__helper_reply *reply,
                                void **block) {
    (void)helper;
    (void)deadline;
    (void)reply;
    (void)block;
    return OPAL_FAIL(OPAL_ERR_STATE, "no device helper was started");
}
