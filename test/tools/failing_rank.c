/* failing_rank CAUSE REACTION: rank 1 does CAUSE, and the others do REACTION once they miss it.
 *
 *     exit:N      exits with N
 *     raise:N     raises that signal
 *     linger:N    leaves the job, and exits with N after 0.3 s
 *     abort:N     aborts the job with N, for the reason in REASON
 *     pause:0     leaves the job, and waits for a signal */
#include <opal.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static bool is(const char *action, const char *name) {
    return strncmp(action, name, strlen(name)) == 0;
}

static _Noreturn void act(opal_job *job, const char *action) {
    int number = (int)strtol(action + strcspn(action, ":") + 1, NULL, 10);
    if (is(action, "raise"))
        raise(number);
    if (is(action, "abort"))
        opal_job_abort(job, number, getenv("REASON"));
    if (is(action, "linger") || is(action, "pause")) {
        opal_job_leave(job);
        usleep(300000);
    }
    if (is(action, "pause"))
        pause();
    _exit(number);
}

int main(int argc, char **argv) {
    opal_context *context = NULL;
    opal_job *job = NULL;
    if (argc != 3 || opal_context_create(NULL, &context) != OPAL_OK ||
        opal_job_join(context, 0, &job) != OPAL_OK) {
        fprintf(stderr, "failing_rank: %s\n", opal_last_error());
        return 99;
    }
    /* Rank 1 acts only when every other rank is linked to it. */
    opal_worker *worker = opal_job_worker(job);
    if (opal_job_rank(job) == 1) {
        for (int peer = 0; peer < opal_job_size(job); peer++)
            if (peer != 1 && opal_recv(worker, (opal_envelope){.peer = peer}, NULL, 0, NULL))
                return 98;
        act(job, argv[1]);
    }
    opal_send(worker, (opal_envelope){.peer = 1}, NULL, 0);
    if (opal_recv(worker, (opal_envelope){.peer = 1}, NULL, 0, NULL) == OPAL_OK)
        return 97;
    act(job, argv[2]);
}
