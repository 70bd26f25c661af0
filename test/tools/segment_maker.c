/* For segments.sh: leaves a persistent heap with three blocks, leaves an orphan, or joins a job. */
#include <opal.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(opal_status status) {
    if (status) {
        fprintf(stderr, "%s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv) {
    const char *task = argc > 1 ? argv[1] : "";
    bool with_heap = strcmp(task, "heap") == 0;
    opal_context *context;
    opal_segment *segment;
    require(opal_context_create(NULL, &context));
    if (strcmp(task, "join") == 0) {
        opal_job *job;
        require(opal_job_join(context, 0, &job));
        _Exit(EXIT_SUCCESS);
    }
    require(opal_segment_create(context, with_heap ? "heap" : NULL, 65536, &segment));
    if (with_heap) {
        opal_heap *heap;
        opal_offset block;
        require(opal_heap_create(context, segment, NULL, &heap));
        for (int i = 0; i < 3; i++)
            require(opal_heap_alloc(heap, 100, 0, &block));
    }
    _Exit(EXIT_SUCCESS); /* with nothing detached */
}
