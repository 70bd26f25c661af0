/* The requests that opal_run takes from ranks. Each record of the input is a length and that many
 * bytes. Nobody could guess the secret, so it is put into those with room for it. */
#include "test/tools/caller.h"

#include <string.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    meeting *place = NULL;
    if (meeting_create(2, &place) != OPAL_OK)
        abort();
    for (size_t at = 0; at < size && at + data[at] < size; at += data[at] + 1U) {
        char request[UINT8_MAX];
        size_t length = data[at];
        memcpy(request, data + at + 1, length);
        memcpy(request + offsetof(opal__launch_request, job), job_of(place),
               OPAL_LAUNCH_JOB_LENGTH);
        if (length == 1)
            meeting_rank_ended(place, *request & 1, "ended");
        else
            close(call(place, request, length));
    }
    meeting_destroy(place);
    return 0;
}
