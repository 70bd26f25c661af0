/* Each rank sends the next a short message and several long ones at once, and checks those that it
 * gets. It uses only what the first release had. */
#include <opal.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MESSAGES = 4, LONGEST = 300000 };
static char out[MESSAGES][LONGEST], in[MESSAGES][LONGEST];

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "%s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static size_t fill(char *bytes, int rank, int tag) {
    size_t length = tag ? LONGEST / (size_t)tag : 8;
    for (size_t i = 0; i < length; i++)
        bytes[i] = (char)(i % 251 + (size_t)(rank * MESSAGES + tag));
    return length;
}

int main(void) {
    opal_context *context;
    opal_job *job;
    check(opal_context_create(NULL, &context));
    check(opal_job_join(context, 0, &job));
    opal_worker *worker = opal_job_worker(job);
    int rank = opal_job_rank(job), size = opal_job_size(job);
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;

    opal_request sends[MESSAGES], receives[MESSAGES];
    for (int tag = 0; tag < MESSAGES; tag++) {
        check(opal_irecv(worker, (opal_envelope){previous, tag}, in[tag], LONGEST, &receives[tag]));
        check(opal_isend(worker, (opal_envelope){next, tag}, out[tag], fill(out[tag], rank, tag),
                         &sends[tag]));
    }
    check(opal_request_wait_all(sends, MESSAGES, OPAL_FOREVER));
    check(opal_request_wait_all(receives, MESSAGES, OPAL_FOREVER));
    for (int tag = 0; tag < MESSAGES; tag++) {
        size_t length = fill(out[tag], previous, tag);
        if (receives[tag].received.length != length || memcmp(in[tag], out[tag], length) != 0)
            check(OPAL_FAIL(OPAL_ERR_DAMAGED, "message %d is wrong", tag));
    }

    opal_peer_info link = {.size = sizeof link};
    check(opal_worker_peer_info(worker, next, &link));
    printf("rank %d sent over %s\n", rank, link.transport);
    check(opal_barrier(worker));
    check(opal_job_leave(job));
    opal_context_destroy(context);
    return EXIT_SUCCESS;
}
