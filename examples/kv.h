/* What kv_server.c and kv_client.c share: the protocol, and deadlines.
 *
 * A request is one message. Its tag is the operation, and its bytes are a kv_request. The reply's
 * tag is the result, and its bytes are the value that a KV_GET has found. A client waits for each
 * reply before it sends its next request. */
#ifndef KV_H
#define KV_H

#include <opal.h>

#include <stdlib.h>

enum { KV_KEY_SIZE = 64, KV_VALUE_MAX = 64 << 20 };

typedef enum kv_operation { KV_GET, KV_PUT, KV_DELETE } kv_operation;
typedef enum kv_result { KV_DONE, KV_MISSING, KV_REFUSED } kv_result;

typedef struct kv_request {
    char key[KV_KEY_SIZE]; /* padded with zeros */
    char value[];          /* of a KV_PUT */
} kv_request;

/* How long either side waits for a message to pass: KV_DEADLINE_MS, or five seconds. */
static inline int64_t kv_deadline(void) {
    const char *setting = getenv("KV_DEADLINE_MS");
    return OPAL_MILLISECONDS(setting ? strtol(setting, NULL, 10) : 5000);
}

/* Waits for a send or a receive. Its buffer can be reused afterwards, whatever the result. A
 * timeout or an interrupt leaves the request pending, and cancelling it would need the peer's
 * answer. So the peer is disconnected instead, which needs nothing from it. */
static inline opal_status kv_finish(opal_worker *worker, int peer, opal_request *request,
                                    int64_t timeout) {
    opal_status status = opal_request_wait(request, timeout);
    if (status == OPAL_ERR_TIMEOUT || status == OPAL_ERR_INTERRUPTED)
        opal_worker_forget(worker, peer);
    return status;
}

#endif
