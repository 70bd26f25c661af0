/* `samples write` leaves a sample of each versioned format in the current folder, and
 * `samples read` checks that those there still mean what they did. */
#include <opal.h>

#include <stdalign.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { HEAP_SIZE = 32 << 10, SAMPLE_PEER = 7 };
static const char greeting[] = "hello from an earlier release";

static opal_context *context;
static alignas(8) char bytes[1 << 20];

#define REQUIRE(holds) require(holds, #holds)
#define MUST(call) require((call) == OPAL_OK, #call)

static void require(bool holds, const char *what) {
    if (!holds) {
        fprintf(stderr, "failed: %s; the last error was: %s\n", what, opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static void save(const char *name, const void *data, size_t length) {
    FILE *file = fopen(name, "wb");
    REQUIRE(file && fwrite(data, 1, length, file) == length && fclose(file) == 0);
}

/* Fills `bytes`, ends them with a NUL, and gives their number. */
static size_t load(const char *name) {
    FILE *file = fopen(name, "rb");
    REQUIRE(file != NULL);
    size_t length = fread(bytes, 1, sizeof bytes - 1, file);
    bytes[length] = '\0';
    fclose(file);
    return length;
}

static void write_samples(opal_segment *segment) {
    opal_heap *heap;
    opal_offset block;
    MUST(opal_heap_create(context, segment, NULL, &heap));
    MUST(opal_heap_alloc(heap, sizeof greeting, 0, &block));
    memcpy(opal_heap_address(heap, block), greeting, sizeof greeting);
    MUST(opal_heap_publish(heap, "greeting", block, NULL));
    opal_heap_detach(heap);
    save("heap", opal_segment_address(segment), HEAP_SIZE);

    char text[OPAL_SEGMENT_TEXT_SIZE];
    MUST(opal_segment_descriptor_format(opal_segment_describe(segment), text));
    save("descriptor", text, strlen(text));

    opal_worker_options options = {
        .size = sizeof options, .id = SAMPLE_PEER, .flags = OPAL_WORKER_ONE_HOST};
    opal_worker *worker;
    size_t length;
    MUST(opal_worker_create(context, &options, &worker));
    const void *address = opal_worker_address(worker, &length);
    save("address", address, length);
    MUST(opal_worker_destroy(worker));

    opal_inventory *inventory;
    MUST(opal_inventory_discover(context, NULL, &inventory));
    MUST(opal_inventory_publish(inventory, bytes, sizeof bytes));
    save("inventory", bytes, opal_inventory_size(inventory));
    opal_inventory_destroy(inventory);
}

static void read_samples(opal_segment *segment) {
    opal_heap *heap;
    opal_offset block;
    REQUIRE(load("heap") == HEAP_SIZE);
    memcpy(opal_segment_address(segment), bytes, HEAP_SIZE);
    MUST(opal_heap_attach(context, segment, OPAL_HEAP_RECOVER, &heap));
    MUST(opal_heap_find(heap, "greeting", &block, NULL));
    REQUIRE(strcmp(opal_heap_address(heap, block), greeting) == 0);
    MUST(opal_heap_alloc(heap, 100, 0, &block));
    MUST(opal_heap_check(heap));
    opal_heap_detach(heap);

    /* Its segment is long gone, which is not the same as damage. */
    opal_segment_descriptor descriptor;
    opal_segment *gone;
    load("descriptor");
    MUST(opal_segment_descriptor_parse(bytes, &descriptor));
    REQUIRE(opal_segment_attach(context, &descriptor, 0, &gone) == OPAL_ERR_NOT_FOUND);

    opal_worker_options options = {.size = sizeof options, .flags = OPAL_WORKER_ONE_HOST};
    opal_worker *worker;
    int peer;
    size_t length = load("address");
    MUST(opal_worker_create(context, &options, &worker));
    /* A job's workers are of one release, so an earlier one's may be refused, but as just that. */
    opal_status status = opal_worker_add_peer(worker, bytes, length, &peer);
    REQUIRE(status == OPAL_ERR_VERSION || (status == OPAL_OK && peer == SAMPLE_PEER));
    MUST(opal_worker_destroy(worker));

    /* test/abi/freeze has hwloc describe a made-up machine with two cores. */
    const opal_inventory *inventory;
    MUST(opal_inventory_attach(bytes, load("inventory"), &inventory));
    int cores = 0;
    for (const opal_device *core = NULL;
         (core = opal_inventory_next(inventory, core, OPAL_DEVICE_CORE, NULL));)
        cores++;
    REQUIRE(cores == 2);
}

int main(int argc, char **argv) {
    opal_segment *segment;
    REQUIRE(argc == 2);
    MUST(opal_context_create(NULL, &context));
    MUST(opal_segment_create(context, NULL, HEAP_SIZE, &segment));
    if (strcmp(argv[1], "write") == 0)
        write_samples(segment);
    else
        read_samples(segment);
    printf("shmem: %s\n", opal_segment_component(segment));
    opal_segment_detach(segment);
    opal_context_destroy(context);
    return EXIT_SUCCESS;
}
