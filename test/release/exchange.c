/* Each rank passes its number to the next, and prints what it got and over which transport. */
#include <opal.h>

#include <stdio.h>

int main(void) {
    opal_context *context = NULL;
    opal_job *job = NULL;
    if (opal_context_create(NULL, &context) || opal_job_join(context, 0, &job)) {
        fprintf(stderr, "%s\n", opal_last_error());
        return 1;
    }
    opal_worker *worker = opal_job_worker(job);
    int rank = opal_job_rank(job), next = (rank + 1) % opal_job_size(job), got = -1;
    opal_peer_info link = {.size = sizeof link};
    if (opal_bsend(worker, (opal_envelope){.peer = next}, &rank, sizeof rank) ||
        opal_recv(worker, (opal_envelope){.peer = OPAL_ANY_PEER}, &got, sizeof got, NULL) ||
        opal_worker_peer_info(worker, next, &link) || opal_barrier(worker) || opal_job_leave(job)) {
        fprintf(stderr, "%s\n", opal_last_error());
        return 1;
    }
    printf("rank %d got %d over %s\n", rank, got, link.transport);
    opal_context_destroy(context);
    return 0;
}
