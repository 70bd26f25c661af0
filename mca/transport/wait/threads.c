#include "mca/transport/wait/threads.h"

#include "mca/transport/core/callback.h"
#include "mca/transport/core/request.h"
#include "mca/transport/wait/progress.h"

/* Other threads "call often" once they are eight calls ahead of a rate of one call per OFTEN_GAP,
 * which is about the cost of a wake-up. */
enum { OFTEN_GAP = OPAL__SPIN_SHORT, OFTEN = 8 * OFTEN_GAP };

/* The standby's timer starts at OFTEN_GAP, and doubles this many times. It bounds the delay of a
 * follower's message when the threads that called often stop calling. */
enum { STANDBY_DOUBLINGS = 3 };

typedef struct opal__follower {
    opal__wait *wait;
    opal_worker *worker;
    opal__event event;
    opal__list in_followers, in_tested;
    opal__absence absence;
} opal__follower;

void opal__threads_init(opal__threads *threads) {
    opal__lock_init(&threads->lock);
    opal__list_init(&threads->followers);
    opal__list_init(&threads->tested);
}

/* Makes this thread the owner. It takes the lock because the former owner may be polling the
 * worker: see all_workers.c. */
static void take_over(opal_worker *worker) {
    opal__lock_reacquire(&worker->threads.lock);
    worker->owner = opal__thread();
    opal__lock_release(&worker->threads.lock);
}

opal_status opal__enter_slowly(opal_worker *worker) {
    if (OPAL_UNLIKELY(worker->forked))
        return OPAL_FAIL(OPAL_ERR_STATE, "the worker belongs to the parent of this forked process, "
                                         "which can only destroy it; create another");
    if (!worker->thread_safe) {
        take_over(worker);
        return OPAL_OK;
    }
    opal__host_loop *host = &worker->threads.host;
    opal__lock_acquire(&worker->threads.lock);
    worker->threads.calls++;
    if (OPAL_UNLIKELY(host->asleep) && pthread_equal(host->thread, pthread_self()))
        host->asleep = false;
    return OPAL_OK;
}

static opal__absence absent_from(const opal__threads *threads, int64_t now) {
    return (opal__absence){now, threads->calls, opal__lock_entries(&threads->lock)};
}

static void wake(opal__follower *follower) {
    opal__list_leave(&follower->in_tested);
    follower->worker->threads.waking += !follower->event.signalled;
    opal__lock_signal(&follower->worker->threads.lock, &follower->event);
}

void opal__wait_wake(opal__wait *wait) {
    if (wait->follower)
        wake(wait->follower);
}

static void wake_ready_followers(opal_worker *worker) {
    OPAL_LIST_EACH (node, &worker->threads.tested) {
        opal__follower *follower = OPAL_CONTAINER(node, opal__follower, in_tested);
        if (follower->wait->ready(follower->wait->arg))
            wake(follower);
    }
}

void opal__threads_wake_all(opal_worker *worker) {
    OPAL_LIST_EACH (node, &worker->threads.followers)
        wake(OPAL_CONTAINER(node, opal__follower, in_followers));
}

/* One kick is enough, since it is not cleared until the leader has woken. */
void opal__threads_notify(opal_worker *worker) {
    opal__threads *threads = &worker->threads;
    if (threads->asleep && !threads->kicked)
        opal__poller_kick(worker->progress.poller);
    threads->kicked = threads->asleep;
    wake_ready_followers(worker);
}

/* Followers are never left without a leader or a standby. */
static void ensure_leader(opal_worker *worker) {
    opal__threads *threads = &worker->threads;
    if (threads->leader || opal__list_empty(&threads->followers))
        return;
    if (!threads->standby) {
        threads->standby = OPAL_CONTAINER(threads->followers.prev, opal__follower, in_followers);
        threads->standby->absence = absent_from(threads, opal__now());
        wake(threads->standby);
    } else if (opal__callbacks_due(worker)) { /* only a wait may run them */
        wake(threads->standby);
    }
}

OPAL_NOINLINE static void run_deferred_keeping_error(opal_worker *worker) {
    char error[OPAL_LINE_MAX];
    memcpy(error, opal_last_error(), strlen(opal_last_error()) + 1);
    opal__run_deferred(worker);
    if (strcmp(error, opal_last_error()) != 0)
        opal_last_error_set("%s", error);
}

opal_status opal__leave_slowly(opal_worker *worker, opal_status status) {
    opal__threads *threads = &worker->threads;
    if (worker->progress.new_work)
        (status ? run_deferred_keeping_error : opal__run_deferred)(worker);
    if (!worker->thread_safe)
        return status;
    if (threads->host.asleep) /* this call may have undone the host's arming */
        opal__poller_kick(worker->progress.poller);
    if (threads->asleep || !opal__list_empty(&threads->followers)) {
        opal__threads_notify(worker);
        ensure_leader(worker);
    }
    opal__lock_release(&threads->lock);
    return status;
}

/* Averages over several releases of the lock. A single one says little, since on a shared core the
 * threads alternate with every call. */
static bool others_call_often(const opal__threads *threads, opal__wait *wait,
                              opal__absence absence) {
    unsigned calls = threads->calls - absence.calls;
    int64_t busyness = wait->busyness + (int64_t)calls * OFTEN_GAP - (opal__now() - absence.since);
    wait->busyness = busyness < 0 ? 0 : busyness > 2 * OFTEN ? 2 * OFTEN : (int32_t)busyness;
    return calls > 0 && wait->busyness >= OFTEN;
}

bool opal__threads_have_work(opal_worker *worker) {
    opal__threads *threads = &worker->threads;
    return threads->waking > 0 || threads->stepped_out > threads->asleep ||
           opal__lock_is_wanted(&threads->lock) || opal__lock_recall(&threads->lock);
}

bool opal__threads_should_yield(opal_worker *worker, int64_t idle) {
    opal__threads *threads = &worker->threads;
    return threads->waking > 0 || opal__lock_is_wanted(&threads->lock) ||
           (idle > OPAL__SPIN_SHORT && opal__lock_recall(&threads->lock));
}

opal__absence opal__threads_step_out(opal_worker *worker, const opal__wait *wait, int64_t now) {
    opal__threads *threads = &worker->threads;
    opal__absence absence = absent_from(threads, now);
    wake_ready_followers(worker);
    threads->leader = wait;
    threads->stepped_out++;
    opal__lock_release(&threads->lock);
    return absence;
}

bool opal__threads_step_in(opal_worker *worker, opal__wait *wait, opal__absence absence) {
    opal__threads *threads = &worker->threads;
    opal__lock_reacquire(&threads->lock);
    threads->stepped_out--;
    if (threads->leader == wait)
        threads->leader = NULL;
    bool often = others_call_often(threads, wait, absence);
    wait->others_poll = threads->leader || often;
    wait->standbys = often;
    if (opal__lock_entries(&threads->lock) == absence.entries + 1)
        return false;
    opal__spin_note_own_thread(&worker->idle.spin);
    return true;
}

/* Returns when a follower should wake on its own, and may make it the standby. While the leader
 * sleeps, a follower sleeps for at least a millisecond too. */
static int64_t wake_time(opal__threads *threads, opal__follower *follower, int64_t deadline) {
    if (threads->asleep && !threads->kicked)
        return deadline - follower->absence.since < OPAL_MILLISECONDS(1)
                   ? follower->absence.since + OPAL_MILLISECONDS(1)
                   : deadline;
    if (threads->standby || (threads->leader && follower->wait->standbys == 0))
        return deadline;
    threads->standby = follower;
    int64_t check = follower->absence.since + ((int64_t)OFTEN_GAP << follower->wait->standbys);
    return check < deadline ? check : deadline;
}

void opal__threads_follow(opal_worker *worker, opal__wait *wait, int64_t deadline) {
    opal__threads *threads = &worker->threads;
    opal__follower self = {
        .wait = wait, .worker = worker, .absence = absent_from(threads, opal__now())};
    opal__request *request = wait->request;
    if (request && request->is.notify & OPAL__NOTIFY_WAITER)
        request = NULL; /* another thread waits for it too */
    if (request) {
        request->is.notify |= OPAL__NOTIFY_WAITER;
        request->waiter = wait;
    }
    wake_ready_followers(worker);
    opal__list_init(&self.in_tested);
    if (!request && !wait->woken_by_owner)
        opal__list_append(&threads->tested, &self.in_tested);
    opal__list_append(&threads->followers, &self.in_followers);
    wait->follower = &self;

    opal__lock_sleep(&threads->lock, &self.event, wake_time(threads, &self, deadline));

    opal__spin_note_own_thread(&worker->idle.spin);
    wait->follower = NULL;
    threads->waking -= self.event.signalled;
    opal__list_remove(&self.in_followers);
    opal__list_remove(&self.in_tested);
    if (request)
        request->is.notify &= (uint8_t)~OPAL__NOTIFY_WAITER;
    bool often = others_call_often(threads, wait, self.absence);
    wait->others_poll = threads->leader || often;
    if (threads->standby != &self || !often)
        wait->standbys = 0;
    else if (wait->standbys < STANDBY_DOUBLINGS)
        wait->standbys++;
    if (threads->standby == &self)
        threads->standby = NULL;
}
