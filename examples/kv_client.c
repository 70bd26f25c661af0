/* A client of kv_server.c. A value comes from standard input, and goes to standard output. The exit
 * status is 1 if the key is missing, and 2 after a failure, such as a server that does not answer
 * within the deadline.
 *
 *     cc kv_client.c -o kv_client $(pkg-config --cflags --libs opal)
 *     echo blue | ./kv_client "$(cat address)" put colour
 *     ./kv_client "$(cat address)" get colour
 *     ./kv_client "$(cat address)" delete colour */
#include "kv.h"

#include <stdio.h>
#include <string.h>

enum { FAILED = 2 };

static _Noreturn void fail(const char *why) {
    fprintf(stderr, "kv_client: %s\n", why);
    exit(FAILED);
}

/* Sends a request whose value has `*length` bytes, and puts the reply's value in its place. */
static opal_status call(opal_worker *worker, int server, kv_operation operation,
                        kv_request *request, size_t *length, kv_result *result) {
    opal_request transfer;
    opal_isend(worker, (opal_envelope){.peer = server, .tag = (int)operation}, request,
               sizeof *request + *length, &transfer);
    opal_status status = kv_finish(worker, server, &transfer, kv_deadline());
    if (status != OPAL_OK)
        return status;
    opal_irecv(worker, (opal_envelope){.peer = server, .tag = OPAL_ANY_TAG}, request->value,
               KV_VALUE_MAX, &transfer);
    status = kv_finish(worker, server, &transfer, kv_deadline());
    *length = transfer.received.length;
    *result = (kv_result)transfer.received.envelope.tag;
    return status;
}

static kv_operation operation_of(int argc, char **argv) {
    const char *names[] = {[KV_GET] = "get", [KV_PUT] = "put", [KV_DELETE] = "delete"};
    for (int i = KV_GET; i <= KV_DELETE && argc == 4; i++)
        if (strcmp(argv[2], names[i]) == 0 && strlen(argv[3]) <= KV_KEY_SIZE)
            return (kv_operation)i;
    fail("the arguments are ADDRESS get|put|delete KEY, and a key has at most 64 bytes");
}

int main(int argc, char **argv) {
    kv_operation operation = operation_of(argc, argv);
    /* Read one extra byte, so that the server sees and refuses a value that is too long. */
    kv_request *request = calloc(1, sizeof *request + KV_VALUE_MAX + 1);
    if (!request)
        fail("out of memory");
    memcpy(request->key, argv[3], strlen(argv[3]));
    size_t length = operation == KV_PUT ? fread(request->value, 1, KV_VALUE_MAX + 1, stdin) : 0;
    if (ferror(stdin))
        fail("cannot read the value");

    opal_context *context;
    opal_worker *worker;
    int server;
    kv_result result;
    opal_status status;
    if ((status = opal_context_create(NULL, &context)) ||
        (status = opal_worker_create(context, NULL, &worker)) ||
        (status = opal_worker_connect(worker, argv[1], &server)) ||
        (status = call(worker, server, operation, request, &length, &result)))
        fail(status == OPAL_ERR_TIMEOUT ? "the server missed its deadline" : opal_last_error());
    opal_worker_destroy(worker);
    opal_context_destroy(context);

    if (result == KV_REFUSED)
        fail("the server refused the request");
    if (fwrite(request->value, 1, length, stdout) != length || fflush(stdout) != 0)
        fail("cannot write the value");
    free(request);
    return result == KV_DONE ? EXIT_SUCCESS : EXIT_FAILURE;
}
