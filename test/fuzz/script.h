/* What the fuzzers that drive two workers share: an input read as a script, and the workers. */
#ifndef OPAL_TEST_FUZZ_SCRIPT_H
#define OPAL_TEST_FUZZ_SCRIPT_H

#include "opal/util/list.h"

#include <opal.h>

#include <stdlib.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

typedef struct script {
    const uint8_t *next, *end;
} script;

static inline void require(bool truth) {
    if (!truth)
        abort();
}

/* Past its end a script reads as zeros. */
static inline void take_bytes(script *from, void *to, size_t length) {
    for (uint8_t *byte = to; length; length--)
        *byte++ = from->next < from->end ? *from->next++ : 0;
}

static inline uint64_t take(script *from, size_t length) {
    uint64_t number = 0;
    take_bytes(from, &number, length);
    return number;
}

/* Both workers are in one process, so process_vm_writev() would let a forgery write anywhere. */
static inline opal_context *create_context(void) {
    static const char *const settings[][2] = {{"transport", "self,sm"},
                                              {"transport_base_unexpected_limit", "16k"},
                                              {"transport_sm_process_vm", "false"},
                                              {"transport_sm_pool_size", "96k"},
                                              {"transport_base_close_timeout", "0s"},
                                              {"transport_base_verbose", "none"}};
    opal_context *context;
    require(opal_context_create(NULL, &context) == OPAL_OK);
    for (size_t i = 0; i < OPAL_COUNT(settings); i++)
        require(opal_param_set(context, settings[i][0], settings[i][1]) == OPAL_OK);
    return context;
}

static inline void introduce(opal_worker *worker, const opal_worker *peer) {
    size_t length;
    const void *address = opal_worker_address(peer, &length);
    require(opal_worker_add_peer(worker, address, length, NULL) == OPAL_OK);
}

/* Destroys a worker, which must complete its requests, and frees their buffers. */
static inline void close_worker(opal_worker *worker, const opal_request *requests,
                                void *const *buffers, size_t count) {
    opal_worker_destroy(worker);
    for (size_t i = 0; i < count; i++) {
        require(requests[i].status != OPAL_PENDING);
        free(buffers[i]);
    }
}

#endif
