/* vaultctl, the client of vault. A value comes from standard input, and goes to standard output.
 * The exit status is 1 if a key is missing, and 2 after any other failure. */
#define _DEFAULT_SOURCE
#include "protocol.h"

#include <opal/component.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MISSING = 1, FAILED = 2 };

/* clang-format off */
OPAL_HOST(vaultctl,
          OPAL_HOST_ENV_PREFIX("VAULTCTL_")
          OPAL_HOST_USER_FILE("~/.vault/vaultctl.conf")
          OPAL_HOST_SYSTEM_FILE("")
          OPAL_HOST_OVERRIDE_FILE("")
          OPAL_HOST_DEFAULT("transport", "self,sm,tcp"));
/* clang-format on */

#define PARAMS(P)                                                                                \
    P(string, password, "", 1, "The server's, or its administrator's" OPAL_REQUIRED OPAL_SECRET) \
    P(path, address_file, VAULT_ADDRESS_FILE, 1, "Where the server has put its address")         \
    P(duration, timeout, "1min", 2, "How long to wait for the server" OPAL_RANGE("1ms", "1d"))
typedef OPAL_CONFIG(PARAMS) config;

OPAL_SETTINGS(client, "The client itself", PARAMS, .open = NULL);

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "vaultctl: %s\n", opal_last_error());
        exit(FAILED);
    }
}

static vault_operation operation_of(int argc, char **argv) {
    static const struct {
        const char *name;
        int words;
    } commands[] = {
        [VAULT_GET] = {"get", 2},     [VAULT_PUT] = {"put", 2},       [VAULT_SET] = {"set", 2},
        [VAULT_UNSET] = {"unset", 1}, [VAULT_RELOAD] = {"reload", 0}, [VAULT_STATS] = {"stats", 0}};
    for (int i = VAULT_GET; i <= VAULT_STATS; i++)
        if (argc == 2 + commands[i].words && strcmp(argv[1], commands[i].name) == 0)
            return (vault_operation)i;
    fprintf(stderr, "usage: vaultctl get|put TABLE KEY\n"
                    "       vaultctl set NAME VALUE\n"
                    "       vaultctl unset NAME\n"
                    "       vaultctl reload|stats\n");
    exit(FAILED);
}

static void add_text(FILE *request, const char *text) {
    char field[VAULT_TEXT_SIZE] = "";
    if (snprintf(field, sizeof field, "%s", text) >= VAULT_TEXT_SIZE)
        check(OPAL_FAIL(OPAL_ERR_ARGUMENT, "an argument or a password has at most %d bytes",
                        VAULT_TEXT_SIZE - 1));
    fwrite(field, sizeof field, 1, request);
}

/* Gives a vault_request, for the caller to free. `words` ends with NULL. */
static char *compose(const char *password, char **words, FILE *value, size_t *size) {
    char *bytes, block[65536];
    FILE *request = open_memstream(&bytes, size);
    if (!request)
        check(OPAL_FAIL_MEMORY());
    add_text(request, password);
    for (int i = 0; i < 2; i++)
        add_text(request, *words ? *words++ : "");
    for (size_t length; value && (length = fread(block, 1, sizeof block, value)) > 0;)
        if (fwrite(block, 1, length, request) != length)
            check(OPAL_FAIL_MEMORY());
    if (value && ferror(value))
        check(OPAL_FAIL_ERRNO("cannot read the value"));
    if (fclose(request) != 0)
        check(OPAL_FAIL_MEMORY());
    return bytes;
}

static opal_status connect_to(opal_worker *worker, const char *path, int *server) {
    FILE *file = fopen(path, "r");
    if (!file)
        return OPAL_FAIL_ERRNO("the server may not be running: cannot read %s", path);
    char *address = NULL;
    size_t room = 0;
    opal_status status;
    if (getline(&address, &room, file) > 0) {
        address[strcspn(address, "\n")] = '\0';
        status = opal_worker_connect(worker, address, server);
    } else {
        status = OPAL_FAIL(OPAL_ERR_DAMAGED, "%s holds no address", path);
    }
    free(address);
    fclose(file);
    return status;
}

/* Prints the server's reply, and returns the status in it. */
static opal_status print_reply(opal_worker *worker, int server, int64_t timeout) {
    const opal_envelope from = {.peer = server, .tag = OPAL_ANY_TAG};
    opal_received seen;
    check(opal_probe(worker, from, timeout, &seen, NULL));
    char *reply = calloc(1, seen.length + 1);
    if (!reply)
        check(OPAL_FAIL_MEMORY());
    opal_request transfer;
    opal_irecv(worker, from, reply, seen.length, &transfer);
    check(vault_finish(worker, server, &transfer, timeout));
    if (seen.envelope.tag != OPAL_OK)
        fprintf(stderr, "vaultctl: %s\n", reply);
    else if (fwrite(reply, 1, seen.length, stdout) != seen.length || fflush(stdout) != 0)
        check(OPAL_FAIL_ERRNO("cannot write the reply"));
    free(reply);
    return (opal_status)seen.envelope.tag;
}

int main(int argc, char **argv) {
    vault_operation operation = operation_of(argc, argv);
    const opal_context_options options = {.size = sizeof options,
                                          .host = OPAL_HOST_DECLARATION(vaultctl)};
    opal_context *context;
    opal_framework *own;
    check(opal_context_create(&options, &context));
    check(opal_context_declare(context, OPAL_DECLARATION(client, base)));
    check(opal_framework_open(context, "client", &own));
    const config *settings = own->base.config;

    size_t size;
    char *request =
        compose(settings->password, argv + 2, operation == VAULT_PUT ? stdin : NULL, &size);
    opal_worker *worker;
    opal_request transfer;
    int server;
    check(opal_worker_create(context, NULL, &worker));
    check(connect_to(worker, settings->address_file, &server));
    opal_isend(worker, (opal_envelope){.peer = server, .tag = (int)operation}, request, size,
               &transfer);
    check(vault_finish(worker, server, &transfer, settings->timeout));
    free(request);
    opal_status status = print_reply(worker, server, settings->timeout);
    opal_worker_destroy(worker);
    opal_context_destroy(context);
    if (status == OPAL_OK)
        return EXIT_SUCCESS;
    return operation == VAULT_GET && status == OPAL_ERR_NOT_FOUND ? MISSING : FAILED;
}
