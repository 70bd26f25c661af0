/* Heat spreads from the hot top edge of a plate. Each rank owns a band of rows, and swaps its edge
 * rows with its neighbours while it works on the inner ones. Every cell gets the same arithmetic
 * however the plate is cut, and rank 0 adds the rows up in order, so the result is the same to the
 * last bit with any number of ranks.
 *
 *     cc heat.c -o heat $(pkg-config --cflags --libs opal)
 *     opal_run -n 4 ./heat */
#include <opal.h>

#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 61, COLUMNS = 200, STEPS = 500, HALO_TAG = 1, RESULT_TAG = 2 };

typedef double row[COLUMNS];

/* Rows 1 to `height` are this rank's. Rows 0 and height + 1 are a neighbour's, or a fixed edge. */
typedef struct band {
    opal_worker *worker;
    int above, below; /* ranks, or OPAL_NULL_PEER */
    int height;
    row *now, *next;
} band;

static void check(opal_status status) {
    if (status != OPAL_OK) {
        fprintf(stderr, "heat: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }
}

static int height_of(int rank, int size) {
    return ROWS / size + (rank < ROWS % size);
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

/* Rank 0's own band is the tallest, so its rows have room for any other. */
static void report(band *self, int size) {
    double total = 0;
    for (int rank = 0; rank < size; rank++) {
        if (rank > 0)
            check(opal_recv(self->worker, (opal_envelope){.peer = rank, .tag = RESULT_TAG},
                            self->now + 1, (size_t)self->height * sizeof(row), NULL));
        for (int y = 1; y <= height_of(rank, size); y++)
            for (int x = 0; x < COLUMNS; x++)
                total += self->now[y][x];
    }
    printf("mean temperature after %d steps: %.17g\n", STEPS, total / (ROWS * COLUMNS));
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
                 .height = height_of(rank, size),
                 .now = cells[0],
                 .next = cells[1]};
    for (int x = 0; x < COLUMNS && rank == 0; x++)
        self.now[0][x] = self.next[0][x] = 100;

    for (int i = 0; i < STEPS; i++)
        step(&self);

    if (rank == 0)
        report(&self, size);
    else
        check(opal_send(self.worker, (opal_envelope){.peer = 0, .tag = RESULT_TAG}, self.now + 1,
                        (size_t)self.height * sizeof(row)));
    check(opal_job_leave(job));
    opal_context_destroy(context);
    return EXIT_SUCCESS;
}
