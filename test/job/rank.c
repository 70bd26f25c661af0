/* A rank for the launchers' tests. It does what its arguments say, in order:
 *
 *     join, leave      as many jobs as four may be open, and the newest is left first
 *     hurry            sets the parameter in $TIMEOUT to 1s, and joins again in the same context
 *     talk             swaps a message with every rank of every open job, and checks it
 *     barrier          in the newest job
 *     place            prints the rank, the size and the local rank
 *     idle             waits until a millisecond has passed with no event
 *     wait-3s          rank 0 waits that long for rank 1, and prints its share of a core
 *     wait-2ms         the same, 500 times
 *     fork             has a child leave the newest job and exit
 *     helper           rank 0 forks a child that joins, and runs "$RANK join"; both must fail
 *     background       rank 0 starts "$RANK join", which runs once this process has ended
 *     daemon           forks a child that lives until the file `done` exists
 *     send-join        joins while rank 0's sends to the last rank need that rank's older worker
 *     early-leaver     of three ranks 1 leaves at once, and 0 must still hear from 2
 *     abort-last       the last rank aborts with the status in $STATUS; abort-all: all do
 *     abort-thread     a thread of the last rank aborts, while its first thread goes on
 *     abort-blocked    aborts while another thread holds stdout
 *     segment          creates a segment, prints its component, and never removes it
 *     kill, pause      raises SIGKILL, or waits for a signal
 *     mpi-init, mpi-talk, mpi-finalize      if it was built with -DWITH_MPI */
#include <opal.h>

#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdio.h>
#include <stdio_ext.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef WITH_MPI
#include <mpi.h>
#endif

static struct {
    opal_job *job;
    int number; /* of the join, in this process */
} open_jobs[4];
static int open_count, joins;
static opal_context *last_context; /* lives while its job is open */

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "rank: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static void require(bool holds, const char *what) {
    check(holds ? OPAL_OK : OPAL_FAIL(OPAL_ERR_STATE, "not so: %s", what));
}

static opal_job *newest(void) {
    require(open_count > 0, "a job is open");
    return open_jobs[open_count - 1].job;
}

static void join(void) {
    opal_context *context = NULL;
    require(open_count < 4, "there is room for a job");
    check(opal_context_create(NULL, &context));
    opal_status status = opal_job_join(context, 0, &open_jobs[open_count].job);
    last_context = context;
    opal_context_destroy(context); /* the job keeps it alive */
    check(status);
    open_jobs[open_count++].number = joins++;
}

static void hurry(void) {
    opal_job *job;
    check(opal_param_set(last_context, getenv("TIMEOUT"), "1s"));
    check(opal_job_join(last_context, 0, &job));
}

static void leave(void) {
    check(opal_job_leave(newest()));
    open_count--;
}

static void talk(void) {
    for (int i = 0; i < open_count; i++) {
        opal_job *job = open_jobs[i].job;
        int mine[] = {opal_job_rank(job), open_jobs[i].number}, theirs[2];
        for (int peer = 0; peer < opal_job_size(job); peer++)
            check(
                opal_bsend(opal_job_worker(job), (opal_envelope){.peer = peer}, mine, sizeof mine));
        for (int peer = 0; peer < opal_job_size(job); peer++) {
            check(opal_recv(opal_job_worker(job), (opal_envelope){.peer = peer}, theirs,
                            sizeof theirs, NULL));
            require(theirs[0] == peer && theirs[1] == mine[1], "the right join of the right rank");
        }
        check(opal_worker_flush(opal_job_worker(job), OPAL_FOREVER));
    }
}

static void barrier(void) {
    check(opal_barrier(opal_job_worker(newest())));
}

static void place(void) {
    opal_job *job = newest();
    printf("rank %d of %d, local %d\n", opal_job_rank(job), opal_job_size(job),
           opal_job_local_rank(job));
}

static void idle(void) {
    while (opal_worker_progress(opal_job_worker(newest()), OPAL_MILLISECONDS(1)) == OPAL_OK)
        continue;
}

static void wait_for_rank_1(int times, useconds_t microseconds) {
    opal_worker *worker = opal_job_worker(newest());
    bool waits = opal_job_rank(newest()) == 0;
    clock_t before = clock();
    for (int i = 0; i < times; i++) {
        if (!waits)
            usleep(microseconds);
        check(waits ? opal_recv(worker, (opal_envelope){.peer = 1}, NULL, 0, NULL)
                    : opal_send(worker, (opal_envelope){.peer = 0}, NULL, 0));
    }
    double used = (double)(clock() - before) / CLOCKS_PER_SEC;
    if (waits)
        printf("%.2f percent of a core\n", 100 * used / (times * 1e-6 * microseconds));
}

static void wait_3s(void) {
    wait_for_rank_1(1, 3000000);
}

static void wait_2ms(void) {
    wait_for_rank_1(500, 2000);
}

static void fork_and_leave(void) {
    pid_t child = fork();
    if (child == 0) {
        leave();
        exit(EXIT_SUCCESS);
    }
    int outcome = -1;
    require(child > 0 && waitpid(child, &outcome, 0) == child && outcome == 0, "the child left");
}

static void helper(void) {
    if (opal_job_rank(newest()) != 0)
        return;
    pid_t child = fork();
    if (child == 0) {
        opal_context *context = NULL;
        opal_job *job = NULL;
        check(opal_context_create(NULL, &context));
        _exit(opal_job_join(context, 0, &job) != OPAL_ERR_STATE);
    }
    int outcome = -1;
    require(child > 0 && waitpid(child, &outcome, 0) == child && outcome == 0,
            "the child is refused");
    /* NOLINTNEXTLINE(cert-env33-c): it is how programs start their helpers */
    require(system("! \"$RANK\" join && OPAL_MCA_job=singleton "
                   "OPAL_MCA_job_singleton_ignore_launcher=true \"$RANK\" join place leave") == 0,
            "the helper is refused, and then runs alone");
}

static void background(void) {
    char command[200];
    snprintf(command, sizeof command,
             "(while kill -0 %d; do sleep 0.02; done; \"$RANK\" join; touch done) >behind 2>&1 &",
             getpid());
    /* NOLINTNEXTLINE(cert-env33-c) */
    require(opal_job_rank(newest()) != 0 || system(command) == 0, "the helper starts");
}

static void daemon_child(void) {
    if (fork() != 0)
        return;
    while (access("done", F_OK) != 0)
        usleep(10000);
    _exit(EXIT_SUCCESS);
}

static void send_and_join(void) {
    static char large[4 << 20];
    opal_worker *worker = opal_job_worker(newest());
    int rank = opal_job_rank(newest()), last = opal_job_size(newest()) - 1, small = 0;
    opal_request request;
    if (rank == 0) {
        memset(large, 'x', sizeof large);
        usleep(50000); /* so that the other is in its join by then */
        check(opal_send(worker, (opal_envelope){last, 1}, &last, sizeof last));
        check(opal_send(worker, (opal_envelope){last, 2}, large, sizeof large));
    } else if (rank == last) {
        check(opal_irecv(worker, (opal_envelope){0, 2}, large, sizeof large, &request));
    }
    join();
    if (rank == last) {
        check(opal_recv(worker, (opal_envelope){0, 1}, &small, sizeof small, NULL));
        check(opal_request_wait(&request, OPAL_FOREVER));
        require(small == last && large[sizeof large - 1] == 'x', "both messages are whole");
    }
}

/* The launch makes the file `left` once rank 1's process has ended. */
static void early_leaver(void) {
    opal_worker *worker = opal_job_worker(newest());
    opal_envelope any = {.peer = OPAL_ANY_PEER};
    if (opal_job_rank(newest()) == 2) {
        while (access("probed", F_OK) != 0)
            usleep(10000);
        check(opal_ssend(worker, (opal_envelope){0}, NULL, 0));
        check(opal_recv(worker, (opal_envelope){0}, NULL, 0, NULL));
    } else if (opal_job_rank(newest()) == 0) {
        while (access("left", F_OK) != 0)
            usleep(10000);
        usleep(300000); /* for its launcher to forget it */
        require(opal_probe(worker, any, OPAL_MILLISECONDS(20), NULL, NULL) == OPAL_ERR_TIMEOUT,
                "a probe times out");
        FILE *probed = fopen("probed", "w");
        require(probed && fclose(probed) == 0, "a file can be made");
        check(opal_recv(worker, any, NULL, 0, NULL));
        check(opal_send(worker, (opal_envelope){2}, NULL, 0));
        require(opal_recv(worker, (opal_envelope){1}, NULL, 0, NULL) == OPAL_ERR_PEER_GONE,
                "rank 1 has gone");
        puts(opal_last_error());
    }
}

static void abort_all(void) {
    const char *status = getenv("STATUS");
    printf("last words");
    opal_job_abort(newest(), status ? (int)strtol(status, NULL, 10) : 42, "100% %s\nbad input");
}

/* Rank 0 waits for a message, and the others make no call. */
static void abort_last(void) {
    int rank = opal_job_rank(newest()), last = opal_job_size(newest()) - 1;
    if (rank == last)
        abort_all();
    if (rank == 0)
        opal_recv(opal_job_worker(newest()), (opal_envelope){last}, NULL, 0, NULL);
    for (;;)
        pause();
}

static void *abort_in_thread(void *arg) {
    (void)arg;
    abort_all();
    return NULL;
}

/* The abort's flush shows that it has begun. */
static void abort_thread(void) {
    pthread_t thread;
    if (opal_job_rank(newest()) != opal_job_size(newest()) - 1)
        return;
    printf("first ");
    require(pthread_create(&thread, NULL, abort_in_thread, NULL) == 0, "a thread starts");
    for (size_t pending = 1; pending > 0; usleep(1000)) {
        flockfile(stdout);
        pending = __fpending(stdout);
        funlockfile(stdout);
    }
}

/* As if another thread were blocked in printf(). */
static void *hold_output(void *arg) {
    flockfile(stdout);
    sem_post(arg);
    pause();
    return NULL;
}

static void block_output(void) {
    static sem_t held;
    pthread_t thread;
    sem_init(&held, 0, 0);
    require(pthread_create(&thread, NULL, hold_output, &held) == 0, "a thread starts");
    sem_wait(&held);
    opal_job_abort(newest(), 42, "bad input");
}

static void segment(void) {
    static opal_context *context;
    static opal_segment *kept;
    check(opal_context_create(NULL, &context));
    check(opal_segment_create(context, NULL, 4096, &kept));
    printf("segment of %s\n", opal_segment_component(kept));
}

static void kill_self(void) {
    raise(SIGKILL);
}

static void stop_self(void) {
    raise(SIGSTOP);
}

static void await_signal(void) {
    pause();
}

#ifdef WITH_MPI
static void mpi_init(void) {
    MPI_Init(NULL, NULL);
}

static void mpi_talk(void) {
    int rank, size, sum;
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    require(size > 1 && sum == size * (size - 1) / 2, "MPI adds up the ranks");
    require(open_count == 0 || opal_job_rank(newest()) == rank, "both give the same rank");
}

static void mpi_finalize(void) {
    MPI_Finalize();
}
#endif

static const struct {
    const char *name;
    void (*run)(void);
} steps[] = {
    {"join", join},
    {"hurry", hurry},
    {"leave", leave},
    {"talk", talk},
    {"place", place},
    {"barrier", barrier},
    {"fork", fork_and_leave},
    {"segment", segment},
    {"kill", kill_self},
    {"stop", stop_self},
    {"pause", await_signal},
    {"idle", idle},
    {"wait-3s", wait_3s},
    {"wait-2ms", wait_2ms},
    {"helper", helper},
    {"background", background},
    {"daemon", daemon_child},
    {"abort-thread", abort_thread},
    {"abort-blocked", block_output},
    {"send-join", send_and_join},
    {"early-leaver", early_leaver},
    {"abort-last", abort_last},
    {"abort-all", abort_all},
#ifdef WITH_MPI
    {"mpi-init", mpi_init},
    {"mpi-talk", mpi_talk},
    {"mpi-finalize", mpi_finalize},
#endif
};

int main(int argc, char **argv) {
    setvbuf(stdout, NULL, _IOLBF, 0);
    for (int i = 1; i < argc; i++) {
        size_t step = 0;
        while (strcmp(argv[i], steps[step].name) != 0)
            require(++step < sizeof steps / sizeof *steps, "the step is known");
        steps[step].run();
    }
    return EXIT_SUCCESS;
}
