/* A rank that branches on every byte that it receives into fresh memory, in each mode and size. */
#include <opal.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static void require(bool truth) {
    if (!truth) {
        fprintf(stderr, "%s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static void pass(opal_worker *worker, bool sends, opal_envelope other, size_t length, int mode) {
    char *bytes = malloc(length);
    require(bytes);
    if (sends) {
        memset(bytes, 1, length);
        require(!(mode == 0   ? opal_send
                  : mode == 1 ? opal_ssend
                              : opal_bsend)(worker, other, bytes, length));
    } else {
        require(!opal_recv(worker, other, bytes, length, NULL) && !memchr(bytes, 0, length));
    }
    free(bytes);
}

int main(void) {
    opal_context *context;
    opal_job *job;
    require(!opal_context_create(NULL, &context));
    require(!opal_job_join(context, 0, &job));
    opal_worker *worker = opal_job_worker(job);
    int rank = opal_job_rank(job), step = 0;
    for (size_t length = 1; length < 8 << 20; length = 7 * length + 2)
        for (int i = 0; i < 6; i++, step++)
            pass(worker, step % 2 == rank, (opal_envelope){.peer = !rank}, length, step % 3);
    require(!opal_barrier(worker));
    require(!opal_job_leave(job));
    opal_context_destroy(context);
    return EXIT_SUCCESS;
}
