#include <opal.h>
#include <stdio.h>

int main(void) {
    opal_context *context;
    opal_job *job;
    if (opal_context_create(NULL, &context) || opal_job_join(context, 0, &job))
        return fprintf(stderr, "%s\n", opal_last_error()), 1;

    opal_worker *worker = opal_job_worker(job); /* its peer ids are the ranks */
    char text[16];
    opal_status status = OPAL_OK;
    if (opal_job_rank(job) == 0)
        status = opal_bsend(worker, (opal_envelope){.peer = 1, .tag = 7}, "hi", 3);
    else if (!(status = opal_recv(worker, (opal_envelope){.peer = 0, .tag = 7}, text, 16, NULL)))
        printf("rank 1 got \"%s\"\n", text);

    if (status || opal_job_leave(job))
        return fprintf(stderr, "%s\n", opal_last_error()), 1;
    opal_context_destroy(context);
}
