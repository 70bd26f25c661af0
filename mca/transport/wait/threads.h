/* Entering and leaving a worker, and how the threads that wait on one share the polling.
 *
 * One waiting thread, the leader, polls and sleeps on the descriptors. The others follow: each
 * sleeps on its own until its own wait has ended. A thread that starts to wait takes the lead,
 * since its message is the likeliest to come next.
 *
 * Handing the lead back after each such wait would cost a wake-up. So while other threads call
 * often, their sends and waits do the polling, and one follower, the standby, checks on a timer
 * that they still do. */
#ifndef OPAL_MCA_TRANSPORT_WAIT_THREADS_H
#define OPAL_MCA_TRANSPORT_WAIT_THREADS_H

#include "mca/transport/core/worker.h"

/* One call's wait. Any thread may run `ready`. */
typedef struct opal__wait {
    opal_ready_fn *ready;
    void *arg;
    /* The wait cannot end before this request has, if it is not NULL. `ready` may change it. */
    opal__request *request;
    /* If it has no request and a snapshot is to show it: whom it waits for, in which `operation`.
     */
    const opal_envelope *from;
    /* Optional. Undoes what its caller has set up, when an exception leaves a callback. */
    void (*unwind)(struct opal__wait *wait);
    uint8_t operation;
    bool woken_by_owner; /* opal__wait_wake() is called whenever `ready` may have turned true */
    bool watches_memory; /* `ready` may turn true while polls find nothing */
    bool ignores_interrupts;
    bool owns_request; /* once that is complete no callback runs, lest an exception lose its result
                        */

    /* threads.c's. */
    bool others_poll; /* so this thread is to follow */
    uint8_t standbys; /* how often in a row it has been the standby */
    int32_t busyness; /* rises with other threads' calls, and falls with time */
    struct opal__follower *follower;
    struct opal__long_wait *listed; /* wait.c's */
} opal__wait;

void opal__threads_init(opal__threads *threads);

opal_status opal__enter_slowly(opal_worker *worker);
opal_status opal__leave_slowly(opal_worker *worker, opal_status status);

/* Starts a call, and takes the lock if there is one. Fails only in a forked child. */
OPAL_INLINE opal_status opal__enter(opal_worker *worker) {
    return opal__is_owner(worker) ? OPAL_OK : opal__enter_slowly(worker);
}

/* The same for a call that has left it for a moment. */
OPAL_INLINE void opal__reenter(opal_worker *worker) {
    if (worker->thread_safe)
        opal__lock_acquire(&worker->threads.lock);
}

/* Ends a call. It runs the work that the call has deferred, so that none waits for a call that may
 * never come, and keeps the error that goes with `status`. */
OPAL_INLINE opal_status opal__leave(opal_worker *worker, opal_status status) {
    return OPAL_UNLIKELY(worker->progress.new_work || worker->thread_safe)
               ? opal__leave_slowly(worker, status)
               : status;
}

/* Whether threads are blocked that count on the polls of other threads' calls. */
OPAL_INLINE bool opal__threads_need_poll(const opal_worker *worker) {
    return worker->threads.standby && !worker->threads.leader;
}

/* Wakes the wait's thread if it follows. */
void opal__wait_wake(opal__wait *wait);

/* Wakes the followers whose `ready` has turned true. It also wakes a leader that sleeps, since this
 * thread may have undone its arming. */
void opal__threads_notify(opal_worker *worker);

/* Wakes all followers, since the worker has been interrupted. */
void opal__threads_wake_all(opal_worker *worker);

/* Whether another thread is ready to use the worker. It recalls one that stays away. */
bool opal__threads_have_work(opal_worker *worker);

/* Whether a leader that has been idle for that long is to let another thread run. */
bool opal__threads_should_yield(opal_worker *worker, int64_t idle);

/* When a waiting thread released the lock, and the counts of calls and of the lock's entries then.
 */
typedef struct opal__absence {
    int64_t since;
    unsigned calls, entries;
} opal__absence;

/* Releases the lock for a leader that yields or sleeps, and takes it again. The second returns
 * whether another thread has had it meanwhile. */
opal__absence opal__threads_step_out(opal_worker *worker, const opal__wait *wait, int64_t now);
bool opal__threads_step_in(opal_worker *worker, opal__wait *wait, opal__absence absence);

/* Sleeps until the wait may have ended, until the deadline, or until a leader is needed. */
void opal__threads_follow(opal_worker *worker, opal__wait *wait, int64_t deadline);

/* ---- host_loop.c ---- */

opal_status opal__host_loop_open(opal_worker *worker);

/* The thread that polls uses up the events and the kicks that the host's loop sleeps for too. */
void opal__host_loop_pass_on(opal_worker *worker);

#endif
