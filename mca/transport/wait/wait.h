/* The loop of a waiting call. spin.h decides whether it polls, yields or sleeps. */
#ifndef OPAL_MCA_TRANSPORT_WAIT_WAIT_H
#define OPAL_MCA_TRANSPORT_WAIT_WAIT_H

#include "mca/transport/core/callback.h"
#include "mca/transport/core/request.h"
#include "mca/transport/wait/progress.h"
#include "mca/transport/wait/threads.h"
#include "opal/util/status.h"

/* How many polls a wait makes between two readings of the clock. */
OPAL_INLINE int opal__polls_in_batch(const opal_worker *worker) {
    return opal__spin_is_yielding(&worker->idle.spin) ? 1 : 32;
}

/* A wait that has outlasted its first batch of polls. */
typedef struct opal__long_wait {
    opal__list in_waits;
    opal__wait *wait;
    int64_t began, accounted; /* the time up to `accounted` has been added to a peer's `waited` */
    int peer;                 /* the peer that it currently waits for, or a negative number */
    unsigned interrupts;      /* the worker's `interrupts` when the wait began */
    bool has_timeout;
} opal__long_wait;

OPAL_INLINE opal__long_wait *opal__long_wait_at(opal__list *node) {
    return OPAL_CONTAINER(node, opal__long_wait, in_waits);
}

/* Adds the time up to `now` to the `waited` of the awaited peer. */
void opal__long_wait_account(opal_worker *worker, opal__long_wait *listed, int64_t now);

/* Cleans up a wait that an exception is propagating out of. */
void opal__wait_unwind(opal__wait *wait);

/* Whether `status` means that a wait ended before `ready` turned true. */
OPAL_INLINE bool opal__is_unfinished(opal_status status) {
    return status == OPAL_ERR_TIMEOUT || status == OPAL_ERR_INTERRUPTED;
}

OPAL_INLINE opal_status opal__interrupted(void) {
    opal__last_error_point(
        "the worker was interrupted; opal_worker_resume() lets calls wait again");
    return OPAL_ERR_INTERRUPTED;
}

/* Sets the error for OPAL_ERR_TIMEOUT or OPAL_ERR_INTERRUPTED. `timed_out` must be a string
 * constant. */
OPAL_INLINE opal_status opal__unfinished(opal_status status, const char *timed_out) {
    if (status == OPAL_ERR_INTERRUPTED)
        return opal__interrupted();
    opal__last_error_point(timed_out);
    return status;
}

/* Polls until something happens, at most `polls` times, and runs the callbacks that are due.
 * Returns the result of `ready`. */
OPAL_INLINE bool opal__poll_batch(opal_worker *worker, opal__wait *wait, opal_ready_fn *ready,
                                  int polls) {
    while (polls > 0 && !opal__poll(worker) && --polls > 0)
        opal__relax();
    if (OPAL_UNLIKELY(opal__callbacks_due(worker)) && !(wait->owns_request && ready(wait->arg)))
        opal__callbacks_run(worker, wait);
    return ready(wait->arg);
}

/* Checks the descriptors if that is due, and calls `ready` one last time. */
opal_status opal__wait_last_check(opal_worker *worker, opal__wait *wait, int64_t now);

/* A wait with a timeout of 0. Reading the clock would double its cost, so most such calls skip
 * that. */
OPAL_INLINE opal_status opal__poll_once(opal_worker *worker, opal__wait *wait) {
    enum { POLLS_PER_CLOCK = 16 };
    opal_ready_fn *ready = wait->ready;
    if (ready(wait->arg))
        return OPAL_OK;
    opal__epoll_if_stale(worker);
    if (opal__poll_batch(worker, wait, ready, 1))
        return OPAL_OK;
    bool may_be_due = ++worker->idle.empty_polls % POLLS_PER_CLOCK == 0 ||
                      worker->progress.next_epoll == 0 || opal__needs_epolls(worker);
    return may_be_due ? opal__wait_last_check(worker, wait, opal__now()) : OPAL_ERR_TIMEOUT;
}

/* A wait with a positive timeout. */
opal_status opal__wait_timed(opal_worker *worker, opal__wait *wait, int64_t timeout);

/* Makes progress until `ready`, or returns OPAL_ERR_TIMEOUT or OPAL_ERR_INTERRUPTED without
 * setting the error. It is inline so that a host that polls in a loop calls `ready` directly, which
 * takes 2% off HPCC. */
OPAL_INLINE opal_status opal__wait_for(opal_worker *worker, opal__wait *wait, int64_t timeout) {
    return timeout <= 0 ? opal__poll_once(worker, wait) : opal__wait_timed(worker, wait, timeout);
}

opal_status opal__wait_a_while(opal_worker *worker, int64_t time);

/* opal__wait_for() for a call that has changed nothing, and so need not wake a sleeping leader. If
 * it times out while the leader still sleeps, it sets `*undisturbed`. The caller passes that to
 * opal__leave_after_wait(), which then only releases the lock. */
opal_status opal__wait_quietly(opal_worker *worker, opal__wait *wait, int64_t timeout,
                               bool *undisturbed);

OPAL_INLINE opal_status opal__leave_after_wait(opal_worker *worker, opal_status status,
                                               bool undisturbed) {
    if (OPAL_LIKELY(!undisturbed))
        return opal__leave(worker, status);
    opal__lock_release(&worker->threads.lock);
    return status;
}

/* Enters the worker for a call that starts a request. A failure completes the request. */
OPAL_INLINE opal_status opal__request_enter_worker(opal_worker *worker, opal_request *public) {
    if (!public)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a non-blocking call needs a request");
    opal_status status = opal__enter(worker);
    return status ? opal__request_reject(public, status) : OPAL_OK;
}

/* One batch of polls for a request, which ends early if a callback is due. */
OPAL_INLINE void opal__poll_for(opal_worker *worker, const opal__request *request) {
    for (int polls = opal__polls_in_batch(worker);
         polls && request->status == OPAL_PENDING && !opal__callbacks_due(worker); polls--)
        if (!opal__poll(worker))
            opal__relax();
}

/* Like opal__request_finish(). Most of these waits end within the first batch of polls, so that
 * batch is inlined here to keep the path from a message's arrival to the return short. */
OPAL_INLINE opal_status opal__request_await(opal_worker *worker, opal__request *request) {
    opal__epoll_if_stale(worker);
    opal__poll_for(worker, request);
    return OPAL_LIKELY(request->status == OPAL_OK) ? OPAL_OK : opal__request_finish(request);
}

#endif
