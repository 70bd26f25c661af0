/* Heat spreads from the hot top edge of a plate. Each rank owns a band of rows, and swaps its edge
 * rows with its neighbours while it works on the inner ones. After each step an allreduce tells all
 * whether the plate has settled. Every cell gets the same arithmetic however the plate is cut, so
 * the result is the same to the last bit with any number of ranks.
 *
 *     cc heat.c -o heat $(pkg-config --cflags --libs opal)
 *     opal_run -n 4 ./heat */
#include <opal.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS = 61, COLUMNS = 200, STEPS_MOST = 500, HALO_TAG = 1 };

#define SETTLED 0.01 /* degrees in a step */

typedef double row[COLUMNS];

/* Rows 1 to `height` are this rank's. Rows 0 and height + 1 are a neighbour's, or a fixed edge. */
typedef struct band {
    opal_worker *worker;
    opal_group *group;
    int above, below; /* ranks, or OPAL_NULL_PEER */
    int top, height;  /* the number of the plate's rows above the band, and in it */
    row *now, *next;
} band;

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "heat: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static int top_of(int rank, int size) {
    return ROWS * rank / size;
}

static void relax(band *self, int y) {
    row *t = self->now;
    for (int x = 1; x < COLUMNS - 1; x++)
        self->next[y][x] = (t[y - 1][x] + t[y + 1][x] + t[y][x - 1] + t[y][x + 1]) / 4;
}

static void step(band *self) {
    opal_envelope above = {.peer = self->above, .tag = HALO_TAG};
    opal_envelope below = {.peer = self->below, .tag = HALO_TAG};
    row *t = self->now;
    opal_request halo[4];
    check(opal_irecv(self->worker, above, t[0], sizeof(row), &halo[0]));
    check(opal_irecv(self->worker, below, t[self->height + 1], sizeof(row), &halo[1]));
    check(opal_isend(self->worker, above, t[1], sizeof(row), &halo[2]));
    check(opal_isend(self->worker, below, t[self->height], sizeof(row), &halo[3]));

    for (int y = 2; y < self->height; y++)
        relax(self, y);
    check(opal_request_wait_all(halo, 4, OPAL_FOREVER));
    relax(self, 1);
    relax(self, self->height);

    self->now = self->next;
    self->next = t;
}

/* The most by which any cell of the plate has warmed in the last step. */
static double largest_rise(const band *self) {
    double rise = 0;
    for (int y = 1; y <= self->height; y++)
        for (int x = 0; x < COLUMNS; x++)
            if (self->now[y][x] - self->next[y][x] > rise)
                rise = self->now[y][x] - self->next[y][x];
    opal_reduction largest = {.op = OPAL_REDUCE_MAX, .type = OPAL_TYPE_DOUBLE};
    check(opal_group_allreduce(self->group, &rise, &rise, 1, largest, NULL));
    return rise;
}

/* A sum of the bands' totals would round differently for each number of ranks. So the allreduce
 * assembles the whole plate instead: for each cell, every rank but its owner contributes zero. */
static double mean_temperature(const band *self) {
    static row plate[ROWS];
    memcpy(plate + self->top, self->now + 1, (size_t)self->height * sizeof(row));
    opal_reduction sum = {.op = OPAL_REDUCE_SUM, .type = OPAL_TYPE_DOUBLE};
    check(opal_group_allreduce(self->group, plate, plate, ROWS * COLUMNS, sum, NULL));
    double total = 0;
    for (int y = 0; y < ROWS; y++)
        for (int x = 0; x < COLUMNS; x++)
            total += plate[y][x];
    return total / (ROWS * COLUMNS);
}

int main(void) {
    opal_context *context;
    opal_job *job;
    check(opal_context_create(NULL, &context));
    check(opal_job_join(context, 0, &job));
    int rank = opal_job_rank(job), size = opal_job_size(job);
    if (size > ROWS)
        check(OPAL_FAIL(OPAL_ERR_ARGUMENT, "%d ranks cannot share %d rows", size, ROWS));

    static row cells[2][ROWS + 2];
    band self = {.worker = opal_job_worker(job),
                 .above = rank > 0 ? rank - 1 : OPAL_NULL_PEER,
                 .below = rank < size - 1 ? rank + 1 : OPAL_NULL_PEER,
                 .top = top_of(rank, size),
                 .height = top_of(rank + 1, size) - top_of(rank, size),
                 .now = cells[0],
                 .next = cells[1]};
    check(opal_worker_group(self.worker, &self.group));
    for (int x = 0; x < COLUMNS && rank == 0; x++)
        self.now[0][x] = self.next[0][x] = 100;

    int steps = 0;
    do
        step(&self);
    while (++steps < STEPS_MOST && largest_rise(&self) > SETTLED);

    double mean = mean_temperature(&self);
    if (rank == 0)
        printf("mean temperature after %d steps: %.17g\n", steps, mean);
    check(opal_job_leave(job));
    opal_context_destroy(context);
    return EXIT_SUCCESS;
}
