/* What vault and vaultctl say to each other.
 *
 * A request is one message: its tag is the operation, and its bytes are a vault_request. The
 * reply's tag is an opal_status, and its bytes are the result, or else the error's text. */
#ifndef VAULT_PROTOCOL_H
#define VAULT_PROTOCOL_H

#include <opal/worker.h>

#define VAULT_ADDRESS_FILE "~/.vault/address"

enum { VAULT_TEXT_SIZE = 256 };

/* VAULT_SET and later operations need the administrator's password. */
typedef enum vault_operation {
    VAULT_GET,
    VAULT_PUT,
    VAULT_SET,
    VAULT_UNSET,
    VAULT_RELOAD,
    VAULT_STATS
} vault_operation;

/* Each text is padded with at least one zero. */
typedef struct vault_request {
    char password[VAULT_TEXT_SIZE];
    char words[2][VAULT_TEXT_SIZE]; /* a table and a key, or a parameter's name and value */
    char value[];                   /* of a VAULT_PUT */
} vault_request;

/* Waits for a send or a receive. Its buffer can be reused afterwards, whatever the result. A peer
 * that is late is disconnected, because cancelling the transfer would need its answer. */
static inline opal_status vault_finish(opal_worker *worker, int peer, opal_request *transfer,
                                       int64_t timeout) {
    opal_status status = opal_request_wait(transfer, timeout);
    if (status == OPAL_ERR_TIMEOUT || status == OPAL_ERR_INTERRUPTED)
        opal_worker_forget(worker, peer);
    return status;
}

#endif
