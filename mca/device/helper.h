/* Starts the helper process, in which a driver runs isolated from the host, and reads its reply. */
#ifndef OPAL_DEVICE_HELPER_H
#define OPAL_DEVICE_HELPER_H

#include "opal/protocol/helper_protocol.h"

#include <opal/device.h>

typedef struct opal__helper {
    long process;
    int socket;
} opal__helper;

/* `arguments` starts with the program. After a success, opal__helper_finish() must follow. */
opal_status opal__helper_start(opal__helper *helper, const char *const *arguments);

/* Whether the helper has answered, or ended, by the deadline. */
bool opal__helper_await(const opal__helper *helper, int64_t deadline);

/* Reads the reply and reaps the helper. A driver that misses the deadline is reported in
 * `reply->status`; this function fails only if the helper itself does. `*block` is the unvalidated
 * inventory, or NULL if the reply has none. The caller frees it. */
opal_status opal__helper_finish(opal__helper *helper, int64_t deadline, opal__helper_reply *reply,
                                void **block);

#endif
