/* Starting the helper program, and hearing it out. */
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

/* Takes the reply, and leaves no process. If the driver has not finished by the deadline, that is
 * the reply's status; a failure of this call is the helper's own. `*block` is the caller's to free,
 * has not been checked, and is NULL if the reply has none. */
opal_status opal__helper_finish(opal__helper *helper, int64_t deadline, opal__helper_reply *reply,
                                void **block);

#endif
