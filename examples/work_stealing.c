/* A work-stealing scheduler on active messages, which counts the ways to place N queens. A task is
 * a partly filled board, and the first starts at rank 0. A rank runs its newest task. An idle rank
 * asks a random victim for its oldest task, which tends to be the largest, and sleeps after a
 * refusal.
 *
 * Dijkstra and Scholten's algorithm detects termination. A thief owes its victim an
 * acknowledgement, called a debt here, for each stolen task. It pays at once if it already has an
 * unpaid debt. It pays that first debt when it has no tasks left and nobody owes it anything. So
 * every busy rank has a chain of debts that leads to rank 0, and all the work is done when rank 0
 * has no tasks and no debtors.
 *
 *     cc work_stealing.c -o work_stealing $(pkg-config --cflags --libs opal)
 *     opal_run -n 4 ./work_stealing 14 */
#include <opal.h>

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_QUEENS = 20, TASKS_PER_POLL = 1000, LONGEST_PAUSE_MS = 64 };
enum { STEAL, ANSWER, PAY, STOP };         /* the handlers' ids */
enum { SOLUTIONS, TASKS, STEALS, TOTALS }; /* what is counted */
enum { NOBODY = -1, USER = -2 };           /* creditors that are no rank */

/* The squares of the next row that the queens attack, along columns and along both diagonals. */
typedef struct task {
    uint32_t columns, left, right;
} task;

/* Handlers run only inside calls on the worker, so this needs no lock. A send is such a call, so
 * the fields are brought up to date before it. */
typedef struct scheduler {
    opal_worker *worker;
    int rank, size;
    uint32_t whole_row;
    task tasks[MOST_QUEENS * MOST_QUEENS]; /* a stack, with at most N tasks for each of N rows */
    size_t task_count;
    int creditor; /* to whom the first debt is owed; rank 0 owes it to the USER */
    int debts;    /* that others owe to this rank */
    bool answered, stopped;
    uint64_t random;
    uint64_t totals[TOTALS];
} scheduler;

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "work_stealing: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

/* A message is one task, or nothing. In a handler the send never waits. */
static void tell(scheduler *self, int rank, int handler, const task *body) {
    check(opal_am_send(self->worker, rank, handler, NULL, 0, body, body ? sizeof *body : 0, NULL));
}

/* ---- Handlers ---- */

/* A victim keeps its last task, which could otherwise pass to and fro and never run. */
static opal_status on_steal(void *arg, const opal_am_message *message) {
    scheduler *self = arg;
    if (self->task_count < 2) {
        tell(self, message->peer, ANSWER, NULL);
        return OPAL_OK;
    }
    task oldest = self->tasks[0];
    memmove(self->tasks, self->tasks + 1, --self->task_count * sizeof(task));
    self->debts++;
    tell(self, message->peer, ANSWER, &oldest);
    return OPAL_OK;
}

static opal_status on_answer(void *arg, const opal_am_message *message) {
    scheduler *self = arg;
    self->answered = true;
    if (message->length == 0)
        return OPAL_OK;
    self->tasks[self->task_count++] = *(const task *)message->body;
    self->totals[STEALS]++;
    if (self->creditor == NOBODY)
        self->creditor = message->peer;
    else
        tell(self, message->peer, PAY, NULL);
    return OPAL_OK;
}

static opal_status on_pay(void *arg, const opal_am_message *message) {
    (void)message;
    ((scheduler *)arg)->debts--;
    return OPAL_OK;
}

static opal_status on_stop(void *arg, const opal_am_message *message) {
    (void)message;
    ((scheduler *)arg)->stopped = true;
    return OPAL_OK;
}

/* ---- A busy rank ---- */

static void run_newest(scheduler *self) {
    task board = self->tasks[--self->task_count];
    self->totals[TASKS]++;
    self->totals[SOLUTIONS] += board.columns == self->whole_row;
    uint32_t safe = self->whole_row & ~(board.columns | board.left | board.right);
    for (; safe; safe &= safe - 1) {
        uint32_t queen = safe & -safe;
        self->tasks[self->task_count++] =
            (task){board.columns | queen, (board.left | queen) << 1, (board.right | queen) >> 1};
    }
}

/* Runs some tasks, and then any handlers. */
static void work(scheduler *self) {
    for (int i = 0; i < TASKS_PER_POLL && self->task_count > 0; i++)
        run_newest(self);
    opal_status status = opal_worker_progress(self->worker, 0);
    check(status == OPAL_ERR_TIMEOUT ? OPAL_OK : status);
}

/* ---- An idle rank ---- */

static bool can_pay(const scheduler *self) {
    return self->creditor != NOBODY && self->task_count == 0 && self->debts == 0;
}

static void pay(scheduler *self) {
    int creditor = self->creditor;
    self->creditor = NOBODY;
    if (creditor == USER) {
        self->stopped = true;
        for (int rank = 1; rank < self->size; rank++)
            tell(self, rank, STOP, NULL);
    } else {
        tell(self, creditor, PAY, NULL);
    }
}

static int random_victim(scheduler *self) {
    self->random = self->random * UINT64_C(6364136223846793005) + 1;
    return (self->rank + 1 + (int)(self->random >> 33) % (self->size - 1)) % self->size;
}

static bool is_answered(void *arg) {
    return ((scheduler *)arg)->answered;
}

static bool must_wake(void *arg) {
    const scheduler *self = arg;
    return self->stopped || can_pay(self);
}

/* Returns with a task, or when there is something else to do. */
static void steal(scheduler *self) {
    for (int pause = 1; !must_wake(self); pause *= pause < LONGEST_PAUSE_MS ? 2 : 1) {
        self->answered = false;
        tell(self, random_victim(self), STEAL, NULL);
        check(opal_worker_wait(self->worker, is_answered, self, OPAL_FOREVER));
        if (self->task_count > 0)
            return;
        opal_status status =
            opal_worker_wait(self->worker, must_wake, self, OPAL_MILLISECONDS(pause));
        check(status == OPAL_ERR_TIMEOUT ? OPAL_OK : status);
    }
}

/* ---- The whole run ---- */

static void schedule(scheduler *self) {
    check(opal_am_register(self->worker, STEAL, on_steal, self));
    check(opal_am_register(self->worker, ANSWER, on_answer, self));
    check(opal_am_register(self->worker, PAY, on_pay, self));
    check(opal_am_register(self->worker, STOP, on_stop, self));
    while (!self->stopped) {
        if (self->task_count > 0)
            work(self);
        else if (can_pay(self))
            pay(self);
        else
            steal(self);
    }
}

/* A rank gets here only after its last steal request was answered, and it answers other ranks'
 * requests while it waits in the allreduce. So afterwards no message is in flight, and any rank may
 * leave. */
static void report(scheduler *self) {
    const opal_reduction sum = {.op = OPAL_REDUCE_SUM, .type = OPAL_TYPE_UINT64};
    uint64_t all[TOTALS];
    opal_group *group;
    check(opal_worker_group(self->worker, &group));
    check(opal_group_allreduce(group, self->totals, all, TOTALS, sum, NULL));
    if (self->rank == 0)
        printf("%" PRIu64 " solutions in %" PRIu64 " tasks, with %" PRIu64 " steals\n",
               all[SOLUTIONS], all[TASKS], all[STEALS]);
}

int main(int argc, char **argv) {
    long queens = argc == 2 ? strtol(argv[1], NULL, 10) : 0;
    if (queens < 1 || queens > MOST_QUEENS)
        check(OPAL_FAIL(OPAL_ERR_ARGUMENT, "give a number of queens from 1 to %d", MOST_QUEENS));
    opal_context *context;
    opal_job *job;
    check(opal_context_create(NULL, &context));
    check(opal_job_join(context, 0, &job));

    int rank = opal_job_rank(job);
    scheduler self = {.worker = opal_job_worker(job),
                      .rank = rank,
                      .size = opal_job_size(job),
                      .whole_row = (UINT32_C(1) << queens) - 1,
                      .task_count = rank == 0, /* the empty board */
                      .creditor = rank == 0 ? USER : NOBODY,
                      .random = (uint64_t)rank};
    schedule(&self);
    report(&self);

    check(opal_job_leave(job));
    opal_context_destroy(context);
    return EXIT_SUCCESS;
}
