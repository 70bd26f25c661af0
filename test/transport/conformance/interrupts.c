/* Interrupting the calls that wait. */
#include "test/transport/conformance/operations.h"

#include <opal/group.h>
#include <opal/queue.h>
#include <opal/snapshot.h>

#include <poll.h>
#include <signal.h>
#include <sys/time.h>

static void interrupt(int signal_number) {
    (void)signal_number;
    opal_worker_interrupt(me.worker); // NOLINT(bugprone-signal-handler,cert-sig30-c): it is safe
}

/* With SA_RESTART, so that the signal alone would end no system call. */
static void interrupt_soon(void) {
    opal_worker_resume(me.worker);
    sigaction(SIGALRM, &(struct sigaction){.sa_handler = interrupt, .sa_flags = SA_RESTART}, NULL);
    setitimer(ITIMER_REAL, &(struct itimerval){.it_value.tv_usec = 5000}, NULL);
}

#define CHECK_INTERRUPTED(call) (interrupt_soon(), CHECK_STATUS(call, OPAL_ERR_INTERRUPTED))

static bool never(void *arg) {
    (void)arg;
    return false;
}

static void every_wait_is_interrupted(void) {
    link_with(me.next);
    if (me.id == 1) {
        AT(rank_hear(0));
        PUT(at(0, 1), SMALL, 1);
        PUT(at(0, 2), SMALL, 2);
        GET(at(0, 3), LARGE, 3);
        check_nothing_comes(at(0, OPAL_ANY_TAG));
        rank_tell(0);
        return;
    }
    parcel *pending = parcel_receive(at(1, 1), SMALL), *buffered;
    char *bytes = calloc(1, LARGE);
    opal_queue *queue;
    size_t count;
    exposed own = expose(REGISTERED, SMALL);
    CHECK_OK(opal_queue_create(me.worker, &queue));
    CHECK_INTERRUPTED(opal_request_wait(&pending->request, OPAL_FOREVER));
    CHECK_CONTAINS(opal_last_error(), "the worker was interrupted while waiting for the receive "
                                      "from rank 1 with tag 1 on channel 0");
    CHECK_INTERRUPTED(opal_request_wait_all(&pending->request, 1, OPAL_FOREVER));
    CHECK_INTERRUPTED(opal_request_wait_any(&pending->request, 1, OPAL_FOREVER, &count));
    CHECK_INTERRUPTED(opal_recv(me.worker, at(1, 2), bytes, SMALL, NULL));
    CHECK_INTERRUPTED(opal_probe(me.worker, at(1, 2), OPAL_FOREVER, NULL, NULL));
    CHECK_INTERRUPTED(opal_send(me.worker, at(1, 4), bytes, LARGE));
    CHECK_INTERRUPTED(opal_ssend(me.worker, at(1, 4), bytes, SMALL));
    CHECK_INTERRUPTED(opal_queue_take(queue, &(opal_completion){0}, 1, OPAL_FOREVER, &count));
    CHECK_INTERRUPTED(opal_region_wait(own.region, 1, OPAL_FOREVER, &(uint64_t){0}));
    CHECK_INTERRUPTED(opal_worker_wait(me.worker, never, NULL, OPAL_FOREVER));
    buffered = parcel_send(BUFFERED, at(1, 3), LARGE, 3);
    CHECK_INTERRUPTED(opal_worker_flush(me.worker, OPAL_FOREVER));

    /* It lasts until the worker is resumed, and shows in an event loop. */
    CHECK_STATUS(opal_recv(me.worker, at(1, 2), bytes, SMALL, NULL), OPAL_ERR_INTERRUPTED);
    CHECK_STATUS(opal_request_test(&pending->request), OPAL_PENDING);
    CHECK_STATUS(opal_worker_progress(me.worker, 0), OPAL_ERR_INTERRUPTED);
    CHECK_STATUS(opal_worker_arm(me.worker), OPAL_AGAIN);
    opal_worker_resume(me.worker);
    while (opal_worker_arm(me.worker))
        opal_worker_progress(me.worker, 0);
    opal_worker_interrupt(me.worker);
    CHECK_EQUAL(poll(&(struct pollfd){opal_worker_fd(me.worker), POLLIN, 0}, 1, 0), 1);

    opal_worker_resume(me.worker);
    rank_tell(1);
    AT(parcel_expect(pending, at(1, 1), SMALL, 1));
    GET(at(1, 2), SMALL, 2);
    AT(parcel_end(buffered, OPAL_OK));
    AT(rank_hear(1));
    conceal(own);
    free(bytes);
}

static opal_queue *shared_queue;

static void wait_in_some_way(int number) {
    size_t count;
    CHECK_STATUS(number == 0   ? opal_recv(me.worker, at(me.next, 1), NULL, 0, NULL)
                 : number == 1 ? opal_probe(me.worker, ANYTHING, OPAL_FOREVER, NULL, NULL)
                 : number == 2 ? opal_worker_wait(me.worker, never, NULL, OPAL_FOREVER)
                               : opal_queue_take(shared_queue, &(opal_completion){0}, 1,
                                                 OPAL_FOREVER, &count),
                 OPAL_ERR_INTERRUPTED);
}

/* A resume that follows at once hides the interrupt from no thread that was waiting. */
static void interrupt_all(void) {
    for (int waiting = 0; waiting < OPS_THREADS; nap(OPAL_MILLISECONDS(1))) {
        opal_snapshot *snapshot;
        CHECK_OK(opal_worker_snapshot(me.worker, &snapshot));
        waiting = snapshot->waiting;
        opal_snapshot_destroy(snapshot);
    }
    dawdle(&me.seed, OPAL_MILLISECONDS(1));
    opal_worker_interrupt(me.worker);
    opal_worker_resume(me.worker);
}

static void every_thread_is_interrupted(void) {
    CHECK_OK(opal_queue_create(me.worker, &shared_queue));
    for (size_t round = 0; round < scaled(10, 2000); round++)
        run_in_threads(wait_in_some_way, interrupt_all);
    AT(rank_meet());
}

static opal_status decline_body(void *arg, const opal_am_message *message) {
    (void)arg, (void)message;
    return OPAL_OK;
}

/* Rank 1 makes no call, so it cannot agree to drop the message. */
static void silent_peer_does_not_hold_an_interrupted_send(void) {
    link_with(me.next);
    if (me.id == 1) {
        CHECK_OK(opal_am_register(me.worker, 1, decline_body, NULL));
        rank_tell(0);
        AT(rank_hear_idle(0));
        CHECK_STATUS(opal_recv(me.worker, at(0, 2), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
        return;
    }
    char *bytes = calloc(1, LARGE);
    AT(rank_hear(1));
    CHECK_INTERRUPTED(me.seed & 1 ? opal_send(me.worker, at(1, 1), bytes, LARGE)
                                  : opal_am_send(me.worker, 1, 1, NULL, 0, bytes, LARGE, NULL));
    CHECK_CONTAINS(opal_last_error(), "it held up an interrupted call");
    free(bytes);
    opal_worker_resume(me.worker);
    rank_tell(1);
}

/* Rank 0's call waits behind an earlier one in every other job. */
static void interrupted_collective_fails_on_all(void) {
    opal_group *group;
    opal_request earlier;
    bool queues = me.seed & 1;
    CHECK_OK(opal_worker_group(me.worker, &group));
    CHECK_OK(opal_group_barrier(group, NULL));
    if (me.id == 2)
        AT(rank_hear(0));
    if (queues)
        CHECK_OK(opal_group_barrier(group, &earlier));
    if (me.id == 0) {
        CHECK_INTERRUPTED(opal_group_barrier(group, NULL));
        opal_worker_resume(me.worker);
        rank_tell(2);
    } else if (opal_group_barrier(group, NULL) == OPAL_OK) { /* it had rank 0's part already */
        CHECK_STATUS(opal_group_barrier(group, NULL), OPAL_ERR_PEER_GONE);
    }
    if (me.id != 0)
        CHECK_CONTAINS(opal_last_error(),
                       "rank 0 has left the group, since its call was interrupted");
    if (queues)
        CHECK_OK(opal_request_wait(&earlier, OPAL_FOREVER));
    opal_group *next; /* all are still linked */
    CHECK_OK(opal_group_subset(group, (int[]){0, 1, 2}, 3, &next, NULL));
    CHECK_OK(opal_group_barrier(next, NULL));
    AT(rank_meet());
}

/* It counts as made, and leaves no message for the next. */
static void interrupted_subset_goes_on(void) {
    opal_group *group, *subset;
    CHECK_OK(opal_worker_group(me.worker, &group));
    if (me.id == 0) {
        CHECK_INTERRUPTED(opal_group_subset(group, (int[]){0, 1, 2}, 3, &subset, NULL));
        CHECK(!subset);
        opal_worker_resume(me.worker);
    }
    AT(rank_meet());
    if (me.id != 0 && opal_group_subset(group, (int[]){0, 1, 2}, 3, &subset, NULL) == OPAL_OK)
        CHECK_STATUS(opal_group_barrier(subset, NULL), OPAL_ERR_PEER_GONE);
    CHECK_OK(opal_group_subset(group, (int[]){0, 1, 2}, 3, &subset, NULL));
    CHECK_OK(opal_group_barrier(subset, NULL));
}

static void interrupt_ends_a_body_for_oneself(void) {
    static char body[OPAL_AM_SHORT_MAX + 1];
    CHECK_INTERRUPTED(opal_am_send(me.worker, me.id, 1, NULL, 0, body, sizeof body, NULL));
    opal_worker_resume(me.worker);
}

const scenario interrupt_scenarios[] = {
    SCENARIO(every_wait_is_interrupted, 2, 0),
    SCENARIO_WITH("threads", every_wait_is_interrupted, 2, THREADS),
    SCENARIO(every_thread_is_interrupted, 2, THREADS),
    SCENARIO(silent_peer_does_not_hold_an_interrupted_send, 2, LEAVES, .jobs = 2),
    SCENARIO(interrupted_collective_fails_on_all, 3, 0, .jobs = 2, .long_jobs = 100),
    SCENARIO(interrupted_subset_goes_on, 3, 0),
    SCENARIO(interrupt_ends_a_body_for_oneself, 1, ALONE | WARNS, .only = "self"),
    {0}};
