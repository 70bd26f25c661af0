/* A key-value server with several threads on one worker. It prints its address, which is all that
 * kv_client.c needs, and serves until SIGINT or SIGTERM. Clients may come, go and die at any time.
 * One that stalls in the midst of a request or a reply holds up one thread until the deadline, and
 * is then disconnected.
 *
 *     cc kv_server.c -o kv_server -pthread $(pkg-config --cflags --libs opal)
 *     ./kv_server >address & */
#define _POSIX_C_SOURCE 200809L
#include "kv.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>

enum { THREADS = 4, BUCKETS = 4096 };

/* A request as it was received. A KV_PUT's entry goes into the table without being copied. */
typedef struct entry {
    struct entry *next;
    atomic_int users; /* the table, and each thread that works with it */
    size_t length;    /* of the value */
    char key[KV_KEY_SIZE], value[];
} entry;

static opal_worker *worker;
static int64_t deadline;
static atomic_bool stopping;
static entry *table[BUCKETS];
static pthread_mutex_t table_lock = PTHREAD_MUTEX_INITIALIZER;

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "kv_server: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

/* ---- The table ---- */

static void release(entry *item) {
    if (item && --item->users == 0)
        free(item);
}

static entry **place_of(const char *key) {
    size_t hash = 0;
    for (int i = 0; i < KV_KEY_SIZE; i++)
        hash = hash * 31 + (unsigned char)key[i];
    entry **place = &table[hash % BUCKETS];
    while (*place && memcmp((*place)->key, key, KV_KEY_SIZE) != 0)
        place = &(*place)->next;
    return place;
}

/* Returns the entry that had the key before, or NULL. The caller must release it. */
static entry *apply(kv_operation operation, entry *request) {
    pthread_mutex_lock(&table_lock);
    entry **place = place_of(request->key), *found = *place;
    if (found && operation == KV_GET)
        found->users++;
    else if (found)
        *place = found->next;
    if (operation == KV_PUT) {
        request->users++;
        request->next = *place;
        *place = request;
    }
    pthread_mutex_unlock(&table_lock);
    return found;
}

/* ---- Serving ---- */

/* A client that has gone needs no cleaning up: the worker forgets it by itself. */
static opal_status finish(int client, opal_request *transfer) {
    opal_status status = kv_finish(worker, client, transfer, deadline);
    if (status == OPAL_ERR_TIMEOUT)
        fprintf(stderr, "kv_server: client %d missed its deadline\n", client);
    return status;
}

static void reply(int client, kv_result result, const entry *item) {
    opal_request send;
    opal_isend(worker, (opal_envelope){.peer = client, .tag = (int)result},
               item ? item->value : NULL, item ? item->length : 0, &send);
    finish(client, &send);
}

static void answer(opal_message *message, const opal_received *seen) {
    int client = seen->envelope.peer, operation = seen->envelope.tag;
    size_t length = seen->length - sizeof(kv_request);
    bool valid =
        operation <= KV_DELETE && seen->length >= sizeof(kv_request) && length <= KV_VALUE_MAX;
    entry *request = valid ? malloc(sizeof *request + length) : NULL;
    opal_request receive;
    if (!request) { /* a receive with no room drops the message */
        opal_irecv_claimed(worker, message, NULL, 0, &receive);
        finish(client, &receive);
        reply(client, KV_REFUSED, NULL);
        return;
    }
    atomic_init(&request->users, 1);
    request->length = length;
    opal_irecv_claimed(worker, message, request->key, seen->length, &receive);
    if (finish(client, &receive) == OPAL_OK) {
        entry *found = apply((kv_operation)operation, request);
        reply(client, found || operation == KV_PUT ? KV_DONE : KV_MISSING,
              operation == KV_GET ? found : NULL);
        release(found);
    }
    release(request);
}

/* The probe claims a request for this thread, and tells how much room it needs. */
static void *serve(void *unused) {
    const opal_envelope anyone = {.peer = OPAL_ANY_PEER, .tag = OPAL_ANY_TAG};
    opal_received seen;
    opal_message *message;
    while (!stopping) {
        opal_status status = opal_probe(worker, anyone, OPAL_FOREVER, &seen, &message);
        if (status == OPAL_OK)
            answer(message, &seen);
        else if (status != OPAL_ERR_INTERRUPTED) /* such as no descriptor for a new client */
            fprintf(stderr, "kv_server: %s\n", opal_last_error());
    }
    return unused;
}

/* The interrupt ends every wait. The flag stops a thread that is too busy to wait. */
static void shut_down(int signal_number) {
    (void)signal_number;
    stopping = true;
    opal_worker_interrupt(worker);
}

static void on_signals(void (*handler)(int)) {
    struct sigaction action = {.sa_handler = handler};
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
}

int main(void) {
    opal_context *context;
    opal_worker_options options = {.size = sizeof options,
                                   .flags = OPAL_WORKER_SERVER | OPAL_WORKER_THREAD_SAFE,
                                   .name = "kv_server"};
    check(opal_context_create(NULL, &context));
    check(opal_worker_create(context, &options, &worker));
    deadline = kv_deadline();
    on_signals(shut_down);

    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        if (pthread_create(&threads[i], NULL, serve, NULL) != 0) {
            fprintf(stderr, "kv_server: cannot start a thread\n");
            return EXIT_FAILURE;
        }
    }
    puts(opal_worker_address_text(worker));
    fflush(stdout);
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);

    on_signals(SIG_IGN); /* the handler must not outlive the worker */
    opal_worker_destroy(worker);
    opal_context_destroy(context);
    for (int i = 0; i < BUCKETS; i++)
        while (table[i])
            release(apply(KV_DELETE, table[i]));
    return EXIT_SUCCESS;
}
