/* A parent builds a list in a shared heap and publishes it. Its child maps the segment anew, at
 * another address, finds the list, prints it and frees it. */
#include <opal.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct node {
    opal_offset next; /* not a pointer: each process has the heap at its own address */
    int value;
} node;

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "heap: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static void publish_squares(opal_heap *heap) {
    opal_offset first = 0;
    for (int i = 3; i > 0; i--) {
        opal_offset block;
        check(opal_heap_alloc(heap, sizeof(node), 0, &block));
        *(node *)opal_heap_address(heap, block) = (node){.next = first, .value = i * i};
        first = block;
    }
    check(opal_heap_publish(heap, "squares", first, NULL));
}

static void consume_squares(const opal_segment_descriptor *descriptor) {
    opal_context *context;
    opal_segment *segment;
    opal_heap *heap;
    check(opal_context_create(NULL, &context));
    check(opal_segment_attach(context, descriptor, 0, &segment));
    check(opal_heap_attach(context, segment, 0, &heap));

    opal_offset block;
    check(opal_heap_unpublish(heap, "squares", &block));
    while (block) {
        node item = *(node *)opal_heap_address(heap, block);
        printf("%d\n", item.value);
        check(opal_heap_free(heap, block));
        block = item.next;
    }

    opal_heap_detach(heap);
    opal_segment_detach(segment);
    opal_context_destroy(context);
}

int main(void) {
    opal_context *context;
    opal_segment *segment;
    opal_heap *heap;
    check(opal_context_create(NULL, &context));
    check(opal_segment_create(context, NULL, 1 << 20, &segment));
    check(opal_heap_create(context, segment, NULL, &heap));
    publish_squares(heap);

    int status = 0;
    pid_t child = fork();
    if (child == 0) {
        consume_squares(opal_segment_describe(segment));
    } else if (child < 0 || waitpid(child, &status, 0) < 0) {
        perror("heap");
        status = 1;
    } else {
        opal_heap_usage usage = {.size = sizeof usage};
        check(opal_heap_stats(heap, &usage));
        printf("blocks left: %d\n", (int)usage.blocks);
    }

    opal_heap_detach(heap);
    opal_segment_detach(segment);
    opal_context_destroy(context);
    return status ? EXIT_FAILURE : EXIT_SUCCESS;
}
