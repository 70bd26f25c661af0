/* The calls for a host's own event loop. */
#include "mca/transport/wait/wait.h"

static void ignore(opal_watch *watch, unsigned events) {
    (void)watch;
    (void)events;
}

opal_status opal__host_loop_open(opal_worker *worker) {
    opal__host_loop *host = &worker->threads.host;
    opal_status status =
        worker->thread_safe ? opal__poller_create(NULL, NULL, &host->poller) : OPAL_OK;
    if (status || !host->poller)
        return status;
    host->watch = (opal_watch){.fd = opal__poller_fd(worker->progress.poller), .ready = ignore};
    return opal__poller_set(host->poller, &host->watch, host->watch.fd < 0 ? 0 : OPAL_READABLE);
}

void opal__host_loop_pass_on(opal_worker *worker) {
    opal__host_loop *host = &worker->threads.host;
    if (!host->asleep) {
        if (host->kicked)
            opal__poller_dispatch(host->poller, 0, false);
        host->kicked = false;
        host->activity = worker->progress.activity;
    } else if (!host->kicked &&
               (opal__is_signalled(worker) || worker->progress.activity != host->activity)) {
        opal__poller_kick(host->poller);
        host->kicked = true;
    }
}

int opal_worker_fd(const opal_worker *worker) {
    const opal__poller *poller = worker->threads.host.poller;
    return opal__poller_fd(poller ? poller : worker->progress.poller);
}

typedef struct waiting_for_activity {
    const opal__progress *progress;
    uint64_t seen;
} waiting_for_activity;

static inline bool has_happened(void *arg) {
    const waiting_for_activity *waiting = arg;
    return waiting->progress->activity != waiting->seen || atomic_load(&waiting->progress->woken);
}

/* Consumes an opal_worker_wake(). The flag is cleared before the epoll that clears the kick, so a
 * concurrent wake leaves at least one of the two set. */
static void take_wake(opal_worker *worker) {
    atomic_bool *woken = &worker->progress.woken;
    if (!atomic_load(woken) || !atomic_exchange(woken, false))
        return;
    opal__epoll(worker, 0);
    if (opal__callbacks_due(worker))
        opal__callbacks_run(worker, NULL);
}

opal_status opal_worker_progress(opal_worker *worker, int64_t timeout) {
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    waiting_for_activity waiting = {&worker->progress, worker->progress.activity};
    status = opal__wait_for(worker, &(opal__wait){.ready = has_happened, .arg = &waiting}, timeout);
    if (OPAL_UNLIKELY(atomic_load(&worker->progress.interrupted)))
        status = OPAL_ERR_INTERRUPTED;
    if (status)
        return opal__leave(worker, opal__unfinished(status, "nothing has happened in time"));
    take_wake(worker);
    return opal__leave(worker, OPAL_OK);
}

opal_status opal_worker_arm(opal_worker *worker) {
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    if (opal__is_signalled(worker) || !opal__arm(worker))
        return opal__leave(worker, OPAL_AGAIN);
    if (worker->thread_safe) { /* opal__leave() could poll, and so undo the arming */
        worker->threads.host.asleep = true;
        worker->threads.host.thread = pthread_self();
        opal__lock_release(&worker->threads.lock);
    }
    return OPAL_OK;
}

void opal_worker_wake(opal_worker *worker) {
    if (worker->forked)
        return;
    atomic_store(&worker->progress.woken, true);
    opal__poller_kick(worker->progress.poller);
}

/* A wait reads the count before the flag, so it sees at least one of the two changes. */
void opal_worker_interrupt(opal_worker *worker) {
    if (worker->forked)
        return;
    atomic_store(&worker->progress.interrupted, true);
    atomic_fetch_add(&worker->progress.interrupts, 1);
    opal__poller_kick(worker->progress.poller);
}

void opal_worker_resume(opal_worker *worker) {
    atomic_store(&worker->progress.interrupted, false);
}
