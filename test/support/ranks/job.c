/* Forks the ranks of a scenario, and judges how they end. */
#include "test/support/ranks/rank.h"

#include "opal/util/text.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

typedef struct job {
    int count;
    pid_t pids[RANKS_MAX];
    int pipes[RANKS_MAX][RANKS_MAX][2]; /* by writer and reader */
    int report[2];                      /* ranks write here only to fail or, with a `?`, to skip */
    char text[3500];
} job;

/* Only its writer holds a pipe's writing end, so a reader sees a rank end. Every rank holds every
 * reading end, so that a SIGPIPE can only be the library's fault. */
static _Noreturn void become_rank(const job *all, int id) {
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    me.id = id;
    me.count = all->count;
    me.next = (id + 1) % all->count;
    me.previous = (id + all->count - 1) % all->count;
    me.report = all->report[1];
    for (int other = 0; other < all->count; other++) {
        me.from[other] = all->pipes[other][id][0];
        me.to[other] = all->pipes[id][other][1];
        for (int reader = 0; other != id && reader < all->count; reader++)
            close(all->pipes[other][reader][1]);
    }
    rank_main();
}

static void start_ranks(job *all) {
    ck_assert(pipe2(all->report, O_CLOEXEC) == 0);
    for (int i = 0; i < all->count * all->count; i++)
        if (pipe2(all->pipes[i / all->count][i % all->count], O_CLOEXEC) != 0)
            ck_abort_msg("cannot make a pipe");
    fflush(NULL);
    signal(SIGTERM, SIG_DFL); /* Check's handler would end the whole test from within a rank */
    for (int id = 0; id < all->count; id++) {
        all->pids[id] = fork();
        if (all->pids[id] == 0)
            become_rank(all, id);
        if (all->pids[id] < 0)
            ck_abort_msg("cannot fork");
    }
    for (int i = 0; i < all->count * all->count; i++) {
        close(all->pipes[i / all->count][i % all->count][0]);
        close(all->pipes[i / all->count][i % all->count][1]);
    }
    close(all->report[1]);
}

/* Returns the number of bytes read, 0 once all ranks have ended, or -1 after `seconds`. */
static ssize_t read_report(job *all, int seconds) {
    char part[sizeof all->text];
    if (poll(&(struct pollfd){all->report[0], POLLIN, 0}, 1, seconds * 1000) <= 0)
        return -1;
    ssize_t got = read(all->report[0], part, sizeof part);
    if (got > 0)
        opal__append(all->text, sizeof all->text, "%.*s", (int)got, part);
    return got;
}

static void signal_ranks(const job *all, int signal_number) {
    for (int id = 0; id < all->count; id++)
        kill(all->pids[id], signal_number);
}

static void reap_ranks(job *all, bool stopped) {
    for (int id = 0; id < all->count; id++) {
        int status = 0;
        waitpid(all->pids[id], &status, 0);
        if (!WIFSIGNALED(status)) {
            if (WEXITSTATUS(status) != 0 && !stopped)
                opal__append(all->text, sizeof all->text, "rank %d exited with %d\n", id,
                             WEXITSTATUS(status));
        } else if (WTERMSIG(status) != SIGKILL || !(stopped || me.plan->flags & KILLS))
            opal__append(all->text, sizeof all->text, "rank %d died of SIG%s\n", id,
                         sigabbrev_np(WTERMSIG(status)));
    }
}

static int patience(void) {
    const char *seconds = getenv("OPAL_TEST_PATIENCE");
    return seconds ? (int)strtol(seconds, NULL, 10) : test_is_long() ? 1500 : 120;
}

void job_skip(const scenario *plan, const variant *over, const char *why) {
    char name[160];
    snprintf(name, sizeof name, "%s/%s", over->name, plan->name);
    test_skip(name, why);
}

bool job_run(const scenario *plan, const variant *over, uint64_t seed) {
    job all = {.count = strcmp(over->transport, "self") == 0 ? 1 : plan->ranks};
    me = (rank){.plan = plan, .over = over, .seed = seed};
    start_ranks(&all);

    ssize_t got = read_report(&all, patience());
    if (got < 0)
        opal__append(all.text, sizeof all.text, "it hangs\n");
    if (got != 0) {
        signal_ranks(&all, SIGTERM);
        while (read_report(&all, 2) > 0)
            continue;
        signal_ranks(&all, SIGKILL);
    }
    reap_ranks(&all, got != 0);
    close(all.report[0]);

    if (*all.text == '?') {
        all.text[strcspn(all.text, "\n")] = '\0';
        job_skip(plan, over, all.text + 1);
        return false;
    }
    ck_assert_msg(!*all.text, "with seed %llu:\n%s", (unsigned long long)seed, all.text);
    return true;
}
