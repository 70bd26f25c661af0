/* Entering and leaving a worker, and how the threads that wait on one share the polling.
 *
 * One waiting thread, the leader, polls and sleeps on the descriptors. The others are followers:
 * each sleeps on its own condition variable until its wait has ended. A thread that starts to wait
 * becomes the leader, since its message is the most likely to come next.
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
    /* If not NULL, the wait cannot end before this request completes. `ready` may change it. */
    opal__request *request;
    /* For a wait without a request that snapshots should show: the sender that it waits for in
     * `operation`. */
    const opal_envelope *from;
    /* Optional. Undoes the caller's setup when a callback throws an exception during the wait. */
    void (*unwind)(struct opal__wait *wait);
    uint8_t operation;
    bool woken_by_owner; /* opal__wait_wake() is called whenever `ready` may have turned true */
    bool watches_memory; /* `ready` may turn true while polls find nothing */
    bool ignores_interrupts;
    /* Run no callback once `request` is complete: an exception would lose its result. */
    bool owns_request;

    /* Private to threads.c. */
    bool others_poll; /* other threads poll, so this thread should follow */
    uint8_t standbys; /* how often in a row it has been the standby */
    int32_t busyness; /* rises with other threads' calls, and decays with time */
    struct opal__follower *follower;
    struct opal__long_wait *listed; /* private to wait.c */
} opal__wait;

void opal__threads_init(opal__threads *threads);

opal_status opal__enter_slowly(opal_worker *worker);
opal_status opal__leave_slowly(opal_worker *worker, opal_status status);

/* Starts a call, and takes the lock if the worker is thread-safe. Fails only in a forked child. */
OPAL_INLINE opal_status opal__enter(opal_worker *worker) {
    return opal__is_owner(worker) ? OPAL_OK : opal__enter_slowly(worker);
}

/* Enters the worker again in a call that has left it temporarily, such as to run a callback. */
OPAL_INLINE void opal__reenter(opal_worker *worker) {
    if (worker->thread_safe)
        opal__lock_acquire(&worker->threads.lock);
}

/* Ends a call, and returns `status`. It first runs the work that the call has deferred, since the
 * host may never call again. The error message for `status` is preserved. */
OPAL_INLINE opal_status opal__leave(opal_worker *worker, opal_status status) {
    return OPAL_UNLIKELY(worker->progress.new_work || worker->thread_safe)
               ? opal__leave_slowly(worker, status)
               : status;
}

/* Whether blocked threads are relying on other threads' calls to poll. */
OPAL_INLINE bool opal__threads_need_poll(const opal_worker *worker) {
    return worker->threads.standby && !worker->threads.leader;
}

/* Wakes the wait's thread if that thread is a follower. */
void opal__wait_wake(opal__wait *wait);

/* Wakes the followers whose `ready` has turned true. It also wakes a leader that sleeps, since this
 * thread may have undone its arming. */
void opal__threads_notify(opal_worker *worker);

/* Wakes all followers, since the worker has been interrupted. */
void opal__threads_wake_all(opal_worker *worker);

/* Whether another thread is ready to use the worker. This wakes a thread that is backing off from
 * the lock. */
bool opal__threads_have_work(opal_worker *worker);

/* Whether a leader that has been idle for `idle` nanoseconds should yield to another thread. */
bool opal__threads_should_yield(opal_worker *worker, int64_t idle);

/* When a waiting thread released the lock, and the counts of calls and of the lock's entries
 * then. */
typedef struct opal__absence {
    int64_t since;
    unsigned calls, entries;
} opal__absence;

/* opal__threads_step_out() releases the lock for a leader that yields or sleeps.
 * opal__threads_step_in() takes it again, and returns whether another thread has held it in
 * between. */
opal__absence opal__threads_step_out(opal_worker *worker, const opal__wait *wait, int64_t now);
bool opal__threads_step_in(opal_worker *worker, opal__wait *wait, opal__absence absence);

/* Sleeps until the wait may have ended, until the deadline, or until a leader is needed. */
void opal__threads_follow(opal_worker *worker, opal__wait *wait, int64_t deadline);

/* ---- host_loop.c ---- */

opal_status opal__host_loop_open(opal_worker *worker);

/* Wakes the host's event loop if necessary. A polling thread consumes events and kicks that the
 * sleeping loop is also waiting for. */
void opal__host_loop_pass_on(opal_worker *worker);

#endif
