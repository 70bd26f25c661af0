/* One-sided calls. Each case runs on the program's own memory, and on memory that MPI allocates,
 * since Open MPI may choose a different component for each. */
#include "suite.h"

typedef struct {
    long counter;
    char bytes[LARGE];
} exposed;

#define BYTES ((MPI_Aint)sizeof(long)) /* the displacement of `bytes` */

static void on_each_window(void (*test)(MPI_Win window, exposed *own)) {
    for (int allocated = 0; allocated < 2; allocated++) {
        exposed *own = NULL;
        MPI_Win window;
        note("allocated %d", allocated);
        if (allocated) {
            MPI_Win_allocate(sizeof *own, 1, MPI_INFO_NULL, WORLD, &own, &window);
        } else {
            own = (exposed *)blank(sizeof *own);
            MPI_Win_create(own, sizeof *own, 1, MPI_INFO_NULL, WORLD, &window);
        }
        own->counter = 0;
        MPI_Barrier(WORLD);
        test(window, own);
        MPI_Win_free(&window);
        if (!allocated)
            free(own);
    }
}

static void between_fences(MPI_Win window, exposed *own) {
    for (int length = SMALL; length <= LARGE; length += LARGE - SMALL) {
        char *out = filled(length, rank), *in = blank(length);
        long one = 1;
        MPI_Win_fence(0, window);
        MPI_Put(out, length, MPI_BYTE, peer, BYTES, length, MPI_BYTE, window);
        MPI_Accumulate(&one, 1, MPI_LONG, 0, 0, 1, MPI_LONG, MPI_SUM, window);
        MPI_Win_fence(0, window);
        CHECK(holds(own->bytes, length, peer));
        MPI_Get(in, length, MPI_BYTE, peer, BYTES, length, MPI_BYTE, window);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        CHECK(holds(in, length, rank));
        free(out);
        free(in);
    }
    CHECK_EQUAL(own->counter, rank ? 0 : 2 * ranks);
}

static void fence(void) {
    on_each_window(between_fences);
}

/* The peer comes late, so that MPI_Win_start and MPI_Win_wait have to wait for it. */
static void in_matched_epochs(MPI_Win window, exposed *own) {
    MPI_Group everyone, other;
    MPI_Comm_group(WORLD, &everyone);
    MPI_Group_incl(everyone, 1, &peer, &other);
    for (int length = SMALL; length <= LARGE; length += LARGE - SMALL) {
        char *out = filled(length, rank + length);
        if (!leader)
            nap(5);
        MPI_Win_post(other, 0, window);
        MPI_Win_start(other, 0, window);
        MPI_Put(out, length, MPI_BYTE, peer, BYTES, length, MPI_BYTE, window);
        MPI_Win_complete(window);
        MPI_Win_wait(window);
        CHECK(holds(own->bytes, length, peer + length));
        free(out);
    }
    MPI_Group_free(&other);
    MPI_Group_free(&everyone);
}

static void post_start_complete_wait(void) {
    on_each_window(in_matched_epochs);
}

/* Finds `before` in the peer's counter, and leaves one more. */
static void access_peer(MPI_Win window, long before) {
    char *out = filled(LARGE, before), *in = blank(LARGE);
    long found, one = 1;
    MPI_Request request;
    MPI_Win_lock(MPI_LOCK_EXCLUSIVE, peer, 0, window);
    MPI_Put(out, LARGE, MPI_BYTE, peer, BYTES, LARGE, MPI_BYTE, window);
    MPI_Fetch_and_op(&one, &found, MPI_LONG, peer, 0, MPI_SUM, window);
    MPI_Win_flush(peer, window);
    CHECK_EQUAL(found, before);
    MPI_Rget(in, LARGE, MPI_BYTE, peer, BYTES, LARGE, MPI_BYTE, window, &request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    CHECK(holds(in, LARGE, before));
    MPI_Win_unlock(peer, window);
    free(out);
    free(in);
}

/* The target is blocked in another call for the whole epoch. */
static void while_target_blocks(MPI_Win window, exposed *own) {
    long epochs = 0;
    for (const blocking_call *call = blocking_calls; call->name; call++, epochs++) {
        note("in %s", call->name);
        if (leader) {
            nap(10);
            access_peer(window, epochs);
            call->release();
        } else {
            call->block();
            MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, window);
            CHECK(own->counter == epochs + 1 && holds(own->bytes, LARGE, epochs));
            MPI_Win_unlock(rank, window);
        }
        meet();
    }
}

static void passive_target(void) {
    on_each_window(while_target_blocks);
}

/* All ranks draw tickets from rank 0's counter. Their sum shows that none was drawn twice. */
static void draw_tickets(MPI_Win window, exposed *own) {
    enum { EACH = 20 };
    long sum = 0, total = (long)EACH * ranks, one = 1, ticket;
    MPI_Win_lock_all(0, window);
    for (int i = 0; i < EACH; i++) {
        MPI_Fetch_and_op(&one, &ticket, MPI_LONG, 0, 0, MPI_SUM, window);
        MPI_Win_flush(0, window);
        sum += ticket;
    }
    MPI_Win_unlock_all(window);
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, WORLD);
    CHECK_EQUAL(sum, total * (total - 1) / 2);
    CHECK_EQUAL(own->counter, rank ? 0 : total);
}

static void shared_counter(void) {
    on_each_window(draw_tickets);
}

/* The first swap finds what it expects, and the second does not. The target waits in a barrier. */
static void swap_twice(MPI_Win window, exposed *own) {
    for (long value = 5; leader && value <= 6; value++) {
        long expected = 0, found;
        MPI_Win_lock(MPI_LOCK_SHARED, peer, 0, window);
        MPI_Compare_and_swap(&value, &expected, &found, MPI_LONG, peer, 0, window);
        MPI_Win_unlock(peer, window);
        CHECK_EQUAL(found, value == 5 ? 0 : 5);
    }
    meet();
    CHECK_EQUAL(own->counter, leader ? 0 : 5);
}

static void compare_and_swap(void) {
    on_each_window(swap_twice);
}

const test_case window_cases[] = {
    {"fence", fence},
    {"post_start_complete_wait", post_start_complete_wait},
    {"passive_target", passive_target},
    {"shared_counter", shared_counter},
    {"compare_and_swap", compare_and_swap},
    {0},
};
