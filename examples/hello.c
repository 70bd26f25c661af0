/* Every rank greets rank 0, which shows how each message came and which components were chosen.
 *
 *     cc hello.c -o hello $(pkg-config --cflags --libs opal)
 *     opal_run -n 2 ./hello
 *     OPAL_MCA_shmem=sysv opal_run -n 2 ./hello */
#include <opal.h>

#include <stdio.h>
#include <stdlib.h>

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "hello: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static void show_components(opal_context *context) {
    opal_description *all;
    check(opal_context_describe(context, NULL, &all));
    for (const opal_framework_info *f = all->frameworks; f; f = f->next)
        for (const opal_component_info *c = f->components; c; c = c->next)
            if (c->verdict != OPAL_VERDICT_NONE)
                printf("%s/%s: %s: %s\n", f->name, c->name, opal_verdict_name(c->verdict),
                       c->reason);
    opal_description_destroy(all);
}

int main(void) {
    opal_context *context;
    opal_job *job;
    check(opal_context_create(NULL, &context));
    check(opal_job_join(context, 0, &job));
    opal_worker *worker = opal_job_worker(job);

    char text[32];
    int length = snprintf(text, sizeof text, "hello from rank %d", opal_job_rank(job));
    check(opal_bsend(worker, (opal_envelope){.peer = 0}, text, (size_t)length + 1));

    if (opal_job_rank(job) == 0) {
        for (int peer = 0; peer < opal_job_size(job); peer++) {
            opal_peer_info link = {.size = sizeof link};
            check(opal_recv(worker, (opal_envelope){.peer = peer}, text, sizeof text, NULL));
            check(opal_worker_peer_info(worker, peer, &link));
            printf("%s, over %s\n", text, link.transport);
        }
        show_components(context);
    }
    check(opal_job_leave(job));
    opal_context_destroy(context);
    return EXIT_SUCCESS;
}
