#!/bin/bash
# Each piece of C in the manual compiles and does what the text says, and its sample file is sound.
. "$SOURCE/test/support/harness.sh"

# The blocks become PAGE.1, PAGE.2 and so on.
for page in "$SOURCE"/docs/*.md; do
    awk -v name="$(basename "$page" .md)" \
        '/^```/ { file = $0 == "```c" ? name "." ++count : ""; next } file { print >file }' "$page"
done

# The scenario is for the tests' harness, and so no part of the program below.
mv transport-tests.1 scenario.c
compile scenario.o -c -Wall -Werror -D_GNU_SOURCE -I"$SOURCE" -I"$SOURCE/test/support/cross" \
    -include test/support/ranks/parcel.h scenario.c

cat >manual.c <<'END'
#include <opal.h>
#include <opal/component.h>
#include <opal/reent.h>

#include <assert.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static opal_context *context;

/* The manual uses one variable in two processes. These keep what it would overwrite. */
static opal_segment *created;
static opal_heap *first_heap;
#define opal_segment_attach(...) (created = segment, opal_segment_attach(__VA_ARGS__))
#define opal_heap_attach(...) (first_heap = heap, block = 0, opal_heap_attach(__VA_ARGS__))

static void segments(void) {
    opal_segment *segment;
    opal_segment_descriptor descriptor;
    char text[OPAL_SEGMENT_TEXT_SIZE];
#include "shared-memory.1"
    strcpy(opal_segment_address(created), "shared");
    assert(segment != created && strcmp(opal_segment_address(segment), "shared") == 0);
    opal_segment_detach(segment);
    opal_segment_detach(created);
}

typedef int table[100];
static opal_segment_descriptor descriptor;
#define fill(at) (descriptor = *opal_segment_describe(segment), ((int *)(at))[99] = 42)

#define repair(queue) abort()

static void heaps(void) {
    opal_segment *segment;
    opal_heap *heap;
    opal_offset block;
#include "heap.1"
    assert(heap != first_heap && ((int *)opal_heap_address(heap, block))[99] == 42);
    struct {
        opal_heap_mutex mutex;
        int length;
    } *queue = memset(opal_heap_address(heap, block), 0, sizeof(table));
#include "heap.2"
    assert(queue->length == 1);
    opal_heap_detach(heap);
    opal_heap_detach(first_heap);
    opal_segment_detach(segment);
    opal_segment_detach(created);
}

static void devices(void) {
    opal_inventory *inventory = NULL;
    int cpu = 0;
#include "devices.1"
    assert(inventory);
}

/* The kernel runs on the host, one work-item after another. */
enum { WIDTH = 4, HEIGHT = 2 };
static unsigned x, y;
static uint64_t results[HEIGHT][WIDTH];
#define __kernel static
#define __global
#define ulong uint64_t
#define get_global_id(axis) x
#define opal_reent_self(scratch) opal_reent_at(scratch, x, y, 0)
#include "work-item-state.1"

static void launch(const opal_reent_header *header, opal_reent_header *after) {
    opal_reent_header *buffer = calloc(1, header->buffer_size);
    *buffer = *header;
    for (y = 0; y < HEIGHT; y++)
        for (x = 0; x < WIDTH; x++)
            simulate(buffer, results[y]);
    *after = *buffer;
    free(buffer);
}

#define opal_reent_plan(options, header) ((options)->items = WIDTH * HEIGHT, opal_reent_plan(options, header))

static void work_items(void) {
    const opal_device *device = NULL;
    const size_t grid[] = {WIDTH, HEIGHT};
    uint64_t seed = 1;
    opal_reent_header after;
#include "work-item-state.2"
    assert(opal_reent_report(&after, sizeof after, NULL) == OPAL_OK);
    assert(results[0][0] && results[HEIGHT - 1][WIDTH - 1] != results[0][0]);
}

#include "active-messages.1"

/* One worker plays both parts. */
static void operations(void) {
    opal_worker *worker;
    opal_region *region;
    opal_remote *remote;
    opal_key key;
    void *memory;
    assert(opal_worker_create(context, NULL, &worker) == OPAL_OK);
    assert(set_up(worker) == OPAL_OK && ask(worker, 0, 12) == OPAL_OK && result == 144);
#include "one-sided.1"
    assert(status == OPAL_OK && signals == 1 && strcmp((char *)memory + 8, "Ada") == 0);
    assert(opal_worker_destroy(worker) == OPAL_OK);
}

typedef struct call {
    char bytes[16];
    opal_request request;
} call;

static const call *served;
#define serve(arg, status) (served = (status) == OPAL_OK ? (arg) : NULL)

static void messages(void) {
    opal_worker *worker;
    opal_envelope to = {0}, from = {0};
    opal_request request;
    char header = 'a', body[] = "bc";
    size_t body_length = sizeof body;
    call *call = &(struct call){.bytes = ""};
    assert(opal_worker_create(context, NULL, &worker) == OPAL_OK);
#include "messaging.1"
#include "messaging.2"
    assert(served == call && strcmp(call->bytes, "abc") == 0);
    opal_worker_destroy(worker);
}

static void servers(void) {
    opal_worker *server, *client;
    opal_request request;
    opal_received received;
    char text[16];
    int peer;
#include "servers.1"
#include "servers.2"
#include "servers.3"
    assert(opal_request_wait(&request, OPAL_FOREVER) == OPAL_OK);
    assert(opal_recv(client, (opal_envelope){peer, 1}, text + 8, 8, NULL) == OPAL_OK);
    assert(strcmp(text + 8, "hello") == 0);
    assert(opal_issend(client, (opal_envelope){peer, 1}, "", 1, &request) == OPAL_OK);
#include "servers.4"
    assert(request.status == OPAL_ERR_PEER_GONE);
    opal_worker_destroy(client);
    opal_worker_destroy(server);
}

static void groups(void) {
    opal_worker *worker;
    double error = 0.5, worst = 0, settings = 1;
    assert(opal_worker_create(context, NULL, &worker) == OPAL_OK);
#include "groups.1"
    assert(worst == error && opal_group_size(machine) == 1);
    opal_worker_destroy(worker);
}

static opal_status init(opal_component *self);
#include "components.1"
#include "reloading.1"
#include "reloading.2"
OPAL_FRAMEWORK(checksum, OPAL_ABI(1, 0), int, OPAL_BEST_ONE, "", PARAMS, .open = NULL);

static opal_status init(opal_component *self) {
    return opal_module_add(self, NULL, &(int){0}, sizeof(int), NULL);
}

static void hosts(void) {
    opal_framework *checksum;
    opal_module *module;
    int64_t bytes;
    assert(opal_context_declare(context, OPAL_DECLARATION(checksum, base)) == OPAL_OK);
    assert(opal_context_declare(context, OPAL_DECLARATION(checksum, sum)) == OPAL_OK);
    assert(opal_framework_open(context, "checksum", &checksum) == OPAL_OK);
    assert(opal_framework_select(checksum, NULL, &module) == OPAL_OK);
    count_block(module->component, 5);
    assert(opal_counter_get(context, "checksum_sum_input", &bytes) == OPAL_OK && bytes == 5);

    FILE *file = fopen(".opal/mca-params.conf", "w");
    assert(file && fputs("checksum_base_level = 19", file) >= 0 && fclose(file) == 0);
    on_hangup(context);
    assert(current_level(&(opal_module){.component = &checksum->base}) == 19);
    remove(".opal/mca-params.conf");
}

int main(void) {
    assert(opal_context_create(NULL, &context) == OPAL_OK);
    assert(opal_param_set(context, "transport", "self,sm") == OPAL_OK);
    servers();
    operations();
    segments();
    heaps();
    messages();
    groups();
    devices();
    work_items();
    hosts();
    opal_context_destroy(context);
}
END
for block in *.[0-9]; do
    holds manual.c "#include \"$block\""
done
compile manual -Wall -Werror manual.c
mkdir -p .opal
expect 0 ./manual
holds err 'checksum_base_level is now "19"'

if have clang; then
    expect 0 clang -xcl -Werror -fsyntax-only -I"$PREFIX/include" work-item-state.1
else
    skip_part "the kernel as OpenCL C: clang is not installed"
fi

sed -n '/^# A comment, like/,/^```/p' "$SOURCE/docs/reference/settings.md" | sed '$d' >sample.conf
expect 0 opal_info --check sample.conf
expect 0 opal_info --tune sample.conf --changed --parsable
holds out :shmem:value:^sysv "_dir:value:$HOME/scratch # 2" :shmem_base_hint:value:posix
