/* A task farm that survives killed workers. Rank 0 hands out ranges in which to count primes. When
 * a worker dies its task goes to another, and with none left rank 0 does the rest itself. Kill any
 * other rank while it runs, or list the ranks that are to kill themselves on their first task.
 *
 *     cc task_farm.c -o task_farm $(pkg-config --cflags --libs opal)
 *     opal_run -n 4 --keep-going ./task_farm 1 3 */
#define _POSIX_C_SOURCE 200809L
#include <opal.h>

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

enum { TASKS = 100, NUMBERS_A_TASK = 20000, NO_TASK = -1, GONE = -2 };

typedef struct assignment {
    int task; /* what it works on, NO_TASK or GONE */
    int primes;
} assignment;

typedef struct farm {
    opal_worker *worker;
    int size;
    assignment *assignments; /* by rank */
    opal_request *results;   /* by rank */
    int waiting[TASKS], waiting_count;
    int primes;
} farm;

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "task_farm: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static int count_primes(int task) {
    int count = 0;
    for (int n = task * NUMBERS_A_TASK; n < (task + 1) * NUMBERS_A_TASK; n++) {
        int divisor = 2;
        while (divisor * divisor <= n && n % divisor != 0)
            divisor++;
        count += n >= 2 && divisor * divisor > n;
    }
    return count;
}

/* Whether a call failed because its peer has died. Any other failure is fatal. */
static bool died(opal_status status) {
    check(status == OPAL_ERR_PEER_GONE ? OPAL_OK : status);
    return status != OPAL_OK;
}

/* Sends a task to a rank. Deaths are handled only in collect(): whenever the rank dies, the receive
 * fails. */
static void assign(farm *self, int rank) {
    assignment *idle = &self->assignments[rank];
    opal_envelope peer = {.peer = rank};
    idle->task = self->waiting[--self->waiting_count];
    died(opal_bsend(self->worker, peer, &idle->task, sizeof idle->task));
    died(opal_irecv(self->worker, peer, &idle->primes, sizeof idle->primes, &self->results[rank]));
}

/* Waits for one task to complete or for its worker to die. Returns false if no task is running. */
static bool collect(farm *self) {
    size_t rank;
    opal_status status =
        opal_request_wait_any(self->results, (size_t)self->size, OPAL_FOREVER, &rank);
    if (status == OPAL_ERR_NOT_FOUND)
        return false;
    assignment *busy = &self->assignments[rank];
    if (died(status)) {
        printf("task %d goes back: %s\n", busy->task, opal_last_error());
        self->waiting[self->waiting_count++] = busy->task;
        busy->task = GONE;
    } else {
        self->primes += busy->primes;
        busy->task = NO_TASK;
    }
    return true;
}

static void manage(opal_worker *worker, int size) {
    farm self = {.worker = worker,
                 .size = size,
                 .assignments = calloc((size_t)size, sizeof(assignment)),
                 .results = calloc((size_t)size, sizeof(opal_request))};
    check(self.assignments && self.results ? OPAL_OK : OPAL_FAIL_MEMORY());
    for (int task = 0; task < TASKS; task++)
        self.waiting[self.waiting_count++] = task;
    for (int rank = 1; rank < size; rank++)
        self.assignments[rank].task = NO_TASK;

    do {
        for (int rank = 1; rank < size && self.waiting_count > 0; rank++)
            if (self.assignments[rank].task == NO_TASK)
                assign(&self, rank);
    } while (collect(&self));
    while (self.waiting_count > 0)
        self.primes += count_primes(self.waiting[--self.waiting_count]);
    printf("%d primes below %d\n", self.primes, TASKS * NUMBERS_A_TASK);

    for (int rank = 1; rank < size; rank++)
        died(opal_send(worker, (opal_envelope){.peer = rank}, &(int){NO_TASK}, sizeof(int)));
    free(self.results);
    free(self.assignments);
}

static void work(opal_worker *worker, bool doomed) {
    const opal_envelope manager = {.peer = 0};
    for (;;) {
        int task;
        check(opal_recv(worker, manager, &task, sizeof task, NULL));
        if (task == NO_TASK)
            return;
        if (doomed)
            raise(SIGKILL);
        int primes = count_primes(task);
        check(opal_send(worker, manager, &primes, sizeof primes));
    }
}

int main(int argc, char **argv) {
    opal_context *context;
    opal_job *job;
    check(opal_context_create(NULL, &context));
    check(opal_job_join(context, 0, &job));

    bool doomed = false;
    for (int i = 1; i < argc; i++)
        doomed |= strtol(argv[i], NULL, 10) == opal_job_rank(job);
    if (opal_job_rank(job) == 0)
        manage(opal_job_worker(job), opal_job_size(job));
    else
        work(opal_job_worker(job), doomed);

    died(opal_job_leave(job)); /* it reports the tasks that never reached a dead worker */
    opal_context_destroy(context);
    return EXIT_SUCCESS;
}
