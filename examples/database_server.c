/* A server in the shape of a database: it discovers the devices once, publishes the inventory in a
 * shared heap, and forks workers. Each worker maps the heap read-only, picks a core, and finds the
 * compute device nearest to it; a real one would also bind itself to that core. No driver has run
 * in the server, so a worker is free to start one.
 *
 *     cc database_server.c $(pkg-config --cflags --libs opal) -o server && ./server 4
 */
#include <opal.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "server: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static opal_segment *publish(opal_context *context) {
    opal_inventory *inventory;
    opal_inventory_options wanted = {.size = sizeof wanted,
                                     .kinds = OPAL_DEVICE_TOPOLOGY | OPAL_DEVICE_COMPUTE};
    check(opal_inventory_discover(context, &wanted, &inventory));
    size_t size = opal_inventory_size(inventory);

    opal_segment *segment;
    opal_heap *heap;
    opal_offset block;
    check(opal_segment_create(context, NULL, size + (1 << 20), &segment));
    check(opal_heap_create(context, segment, NULL, &heap));
    check(opal_heap_alloc(heap, size, 0, &block));
    check(opal_inventory_publish(inventory, memset(opal_heap_address(heap, block), 0, size), size));
    check(opal_heap_publish(heap, "devices", block, NULL));
    opal_heap_detach(heap);
    opal_inventory_destroy(inventory);
    return segment;
}

/* Returns the first CPU of a worker's core. Cores that the server may use are assigned
 * round-robin. */
static unsigned cpu_of(const opal_inventory *inventory, long worker) {
    unsigned long cpu = 0;
    const opal_device *core = NULL;
    for (long skip = worker; skip >= 0;) {
        core = opal_inventory_next(inventory, core, OPAL_DEVICE_CORE, NULL);
        uint64_t allowed = 0;
        if (!core && skip == worker)
            break; /* the inventory has no topology */
        if (core && opal_device_number(core, "allowed", &allowed) && allowed) {
            cpu = strtoul(opal_device_text(core, "cpus"), NULL, 10);
            skip--;
        }
    }
    return (unsigned)cpu;
}

static void announce(const opal_inventory *inventory, long worker) {
    unsigned cpu = cpu_of(inventory, worker);
    const opal_device *device = opal_inventory_nearest(inventory, cpu, OPAL_DEVICE_COMPUTE, NULL);
    if (!device) {
        printf("worker %ld: CPU %u, no compute device\n", worker, cpu);
        return;
    }
    const char *name = opal_device_text(device, "name");
    const char *address = opal_device_text(device, "pci_address");
    printf("worker %ld: CPU %u, %s%s%s, through %s\n", worker, cpu, name ? name : "a device",
           address ? " at " : "", address ? address : "", opal_device_text(device, "api"));
}

/* A worker needs only the descriptor, so it could as well be another program. */
static void work(const opal_segment_descriptor *descriptor, long worker) {
    opal_context *context;
    opal_segment *segment;
    opal_heap *heap;
    opal_offset block;
    size_t size;
    const opal_inventory *inventory;
    check(opal_context_create(NULL, &context));
    check(opal_segment_attach(context, descriptor, OPAL_SEGMENT_READ_ONLY, &segment));
    check(opal_heap_attach(context, segment, OPAL_HEAP_QUICK, &heap));
    check(opal_heap_find(heap, "devices", &block, &size));
    check(opal_inventory_attach(opal_heap_address(heap, block), size, &inventory));

    announce(inventory, worker);

    opal_heap_detach(heap);
    opal_segment_detach(segment);
    opal_context_destroy(context);
}

int main(int argc, char **argv) {
    long workers = argc > 1 ? strtol(argv[1], NULL, 10) : 2;
    if (workers < 1 || workers > 1024) {
        fprintf(stderr, "usage: %s [WORKERS, from 1 to 1024]\n", argv[0]);
        return EXIT_FAILURE;
    }
    opal_context *context;
    check(opal_context_create(NULL, &context));
    opal_segment *segment = publish(context);

    int failed = 0;
    for (long worker = 0; worker < workers && !failed; worker++) {
        pid_t child = fork();
        if (child == 0) {
            work(opal_segment_describe(segment), worker);
            _exit(fflush(stdout) == 0 ? EXIT_SUCCESS : EXIT_FAILURE);
        }
        if (child < 0) {
            perror("server: fork");
            failed = 1;
        }
    }
    for (int status; wait(&status) > 0;)
        failed |= status != 0;

    check(opal_segment_unlink(segment));
    opal_segment_detach(segment);
    opal_context_destroy(context);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
