/* Answering requests. */
#define _DEFAULT_SOURCE
#include "server.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- The administrator's requests ---- */

static void print_change(void *client, const opal_change *change) {
    fprintf(stderr, "vault: %s%s\n", change->needs_restart ? "warning: " : "", change->text);
    if (client)
        fprintf(client, "%s\n", change->text);
}

opal_status server_reload(server *vault, FILE *client) {
    opal_status status = opal_context_reload(vault->self->context, print_change, client);
    if (status == OPAL_OK)
        fprintf(stderr, "vault: reloaded\n");
    else
        fprintf(stderr, "vault: not reloaded: %s\n", opal_last_error());
    return status;
}

/* A NULL `value` removes the setting, so that the files apply again. */
static opal_status set(opal_context *context, const char *name, const char *value) {
    opal_status status = opal_param_set(context, name, value);
    if (status != OPAL_OK)
        return status;
    /* opal_param_set() accepts a name in an unknown framework, which a host might declare later. So
     * check that the parameter exists. */
    const char *in_force;
    if (value && opal_param_get(context, name, &in_force) != OPAL_OK) {
        opal_param_set(context, name, NULL);
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "there is no parameter %s", name);
    }
    /* Do not log the value, which may be a secret. */
    fprintf(stderr, "vault: the administrator has %s %s\n", value ? "set" : "unset", name);
    return OPAL_OK;
}

static void print_counter(void *client, const opal_counter_info *counter) {
    fprintf(client, "%s %" PRId64 "\n", counter->name, counter->value);
}

static opal_status print_into(server *vault, int operation, void **reply, size_t *size) {
    char *text = NULL;
    FILE *client = open_memstream(&text, size);
    if (!client)
        return OPAL_FAIL_MEMORY();
    opal_status status = OPAL_OK;
    if (operation == VAULT_RELOAD)
        status = server_reload(vault, client);
    else
        opal_context_counters(vault->self->context, print_counter, client);
    if (fclose(client) != 0 && status == OPAL_OK)
        status = OPAL_FAIL_MEMORY();
    *reply = text;
    return status;
}

/* ---- Any request ---- */

/* Compares in constant time, so that timing does not reveal how much of a guess is right. */
static bool is_password(const char given[VAULT_TEXT_SIZE], const char *password) {
    char padded[VAULT_TEXT_SIZE] = "";
    memcpy(padded, password, strnlen(password, sizeof padded));
    int difference = 0;
    for (size_t i = 0; i < sizeof padded; i++)
        difference |= given[i] ^ padded[i];
    return *password && difference == 0;
}

/* The administrator has a separate password, because `set` can change any live setting. */
static opal_status admit(server *vault, int operation, const vault_request *request) {
    const server_config *settings = opal_config(vault->self);
    server_counters *counts = vault->self->counters;
    if (is_password(request->password, settings->admin_password) ||
        (operation < VAULT_SET && is_password(request->password, settings->password)))
        return OPAL_OK;
    opal_count(&counts->wrong_passwords, 1);
    return OPAL_FAIL(OPAL_ERR_PERMISSION, "that is not the %s password",
                     operation < VAULT_SET ? "server's" : "administrator's");
}

static opal_status perform(server *vault, int operation, const vault_request *request,
                           size_t value_size, void **reply, size_t *size) {
    const char *first = request->words[0], *second = request->words[1];
    if (first[VAULT_TEXT_SIZE - 1] || second[VAULT_TEXT_SIZE - 1])
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a word of the request has no end");
    switch (operation) {
    case VAULT_GET:
        return tables_get(&vault->tables, first, second, reply, size);
    case VAULT_PUT:
        return tables_put(&vault->tables, first, second, request->value, value_size);
    case VAULT_SET:
        return set(vault->self->context, first, second);
    case VAULT_UNSET:
        return set(vault->self->context, first, NULL);
    case VAULT_RELOAD:
    case VAULT_STATS:
        return print_into(vault, operation, reply, size);
    default:
        return OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "there is no operation %d", operation);
    }
}

/* Always consumes the claimed message. A message that is refused is dropped by receiving it into an
 * empty buffer. */
static opal_status receive(server *vault, opal_message *message, const opal_received *seen,
                           vault_request **request) {
    const server_config *settings = opal_config(vault->self);
    bool fits =
        seen->length >= sizeof **request && seen->length - sizeof **request <= settings->max_value;
    *request = fits ? malloc(seen->length) : NULL;
    opal_request transfer;
    opal_irecv_claimed(vault->worker, message, *request, *request ? seen->length : 0, &transfer);
    opal_status status =
        vault_finish(vault->worker, seen->envelope.peer, &transfer, settings->timeout);
    if (seen->length < sizeof **request)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the request is cut short");
    if (!fits)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE, "a value has at most %zu bytes", settings->max_value);
    return *request ? status : OPAL_FAIL_MEMORY();
}

static void reply(server *vault, int client, opal_status status, const void *data, size_t size) {
    const server_config *settings = opal_config(vault->self);
    char error[4096]; /* the next call of libopal may overwrite the original */
    if (status != OPAL_OK) {
        snprintf(error, sizeof error, "%s", opal_last_error());
        data = error;
        size = strlen(error);
    }
    if (status == OPAL_ERR_DAMAGED || status == OPAL_ERR_SYSTEM || status == OPAL_ERR_TIMEOUT)
        fprintf(stderr, "vault: %s\n", error);
    opal_request transfer;
    opal_isend(vault->worker, (opal_envelope){.peer = client, .tag = (int)status}, data, size,
               &transfer);
    vault_finish(vault->worker, client, &transfer, settings->timeout);
}

static void answer(server *vault, opal_message *message, const opal_received *seen) {
    server_counters *counts = vault->self->counters;
    opal_count(&counts->requests, 1);
    vault_request *request;
    void *result = NULL;
    size_t size = 0;
    int operation = seen->envelope.tag;
    opal_status status = receive(vault, message, seen, &request);
    if (status == OPAL_OK)
        status = admit(vault, operation, request);
    if (status == OPAL_OK)
        status = perform(vault, operation, request, seen->length - sizeof *request, &result, &size);
    reply(vault, seen->envelope.peer, status, result, size);
    free(result);
    free(request);
}

void *server_serve(void *arg) {
    const opal_envelope anyone = {.peer = OPAL_ANY_PEER, .tag = OPAL_ANY_TAG};
    server *vault = arg;
    while (!vault->stopping) {
        opal_received seen;
        opal_message *message;
        opal_status status = opal_probe(vault->worker, anyone, OPAL_FOREVER, &seen, &message);
        if (status == OPAL_OK)
            answer(vault, message, &seen);
        else if (status != OPAL_ERR_INTERRUPTED)
            fprintf(stderr, "vault: %s\n", opal_last_error());
    }
    return NULL;
}
