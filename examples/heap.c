/* Processes build a list in a shared heap, under a mutex. Each child maps the segment anew, at
 * another address, and finds the list by its name. One dies halfway through a change, and the next
 * to lock the list repairs it. */
#include <opal.h>

#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { CHILDREN = 3, DOOMED = 2 };

typedef struct node {
    opal_offset next; /* not a pointer: each process has the heap at its own address */
    int value;
} node;

typedef struct list {
    opal_heap_mutex mutex;
    _Atomic opal_offset first; /* atomic, so that a node is filled before it is linked */
    int length;
} list;

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "heap: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

/* Locks the list, and repairs it if the last holder died. The links are always consistent, so only
 * the length can be wrong. */
static void lock(opal_heap *heap, list *squares) {
    bool holder_died;
    check(opal_heap_lock(heap, &squares->mutex, OPAL_FOREVER, &holder_died));
    if (!holder_died)
        return;
    squares->length = 0;
    for (node *at = opal_heap_address(heap, squares->first); at;
         at = opal_heap_address(heap, at->next))
        squares->length++;
}

static void add_square(const opal_segment_descriptor *descriptor, int number) {
    opal_context *context;
    opal_segment *segment;
    opal_heap *heap;
    opal_offset block;
    check(opal_context_create(NULL, &context));
    check(opal_segment_attach(context, descriptor, 0, &segment));
    check(opal_heap_attach(context, segment, 0, &heap));
    check(opal_heap_find(heap, "squares", &block, NULL));
    list *squares = opal_heap_address(heap, block);

    lock(heap, squares);
    check(opal_heap_alloc(heap, sizeof(node), 0, &block));
    *(node *)opal_heap_address(heap, block) = (node){squares->first, number * number};
    squares->first = block;
    if (number == DOOMED)
        raise(SIGKILL);
    squares->length++;
    check(opal_heap_unlock(heap, &squares->mutex));

    opal_heap_detach(heap);
    opal_segment_detach(segment);
    opal_context_destroy(context);
}

static void drain(opal_heap *heap, list *squares) {
    lock(heap, squares);
    printf("length: %d\n", squares->length);
    for (opal_offset block; (block = squares->first); squares->length--) {
        const node *item = opal_heap_address(heap, block);
        printf("%d\n", item->value);
        squares->first = item->next;
        check(opal_heap_free(heap, block));
    }
    check(opal_heap_unlock(heap, &squares->mutex));
}

int main(void) {
    opal_context *context;
    opal_segment *segment;
    opal_heap *heap;
    opal_offset block;
    check(opal_context_create(NULL, &context));
    check(opal_segment_create(context, NULL, 1 << 20, &segment));
    check(opal_heap_create(context, segment, NULL, &heap));
    check(opal_heap_alloc(heap, sizeof(list), 0, &block));
    list *squares = opal_heap_address(heap, block);
    *squares = (list){.length = 0}; /* zeros are a free mutex */
    check(opal_heap_publish(heap, "squares", block, NULL));

    for (int number = 1; number <= CHILDREN; number++) {
        pid_t child = fork();
        check(child < 0 ? OPAL_FAIL_ERRNO("cannot fork") : OPAL_OK);
        if (child == 0) {
            add_square(opal_segment_describe(segment), number);
            _exit(EXIT_SUCCESS);
        }
    }
    bool failed = false;
    for (int status; wait(&status) > 0;)
        failed |= status != 0 && !(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    drain(heap, squares);

    opal_heap_detach(heap);
    opal_segment_detach(segment);
    opal_context_destroy(context);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}
