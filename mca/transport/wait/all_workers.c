/* Waiting for a descriptor while every worker that the thread may use keeps moving.
 *
 * The workers may belong to several contexts, so their list is the process's. One that is not
 * thread-safe is polled only by its owner, the thread that called it last. That poll holds the
 * worker's lock, which any other thread takes to become the owner. */
#include "mca/transport/wait/all_workers.h"

#include "mca/transport/wait/progress.h"
#include "mca/transport/wait/threads.h"
#include "opal/util/os.h"

/* A sleep ends after this many milliseconds, for the sake of workers beyond those that it can
 * watch, and of those whose arming another thread has undone. */
enum { SLEEP_MOST = 100 };

static pthread_mutex_t workers_lock = PTHREAD_MUTEX_INITIALIZER;
static opal__list workers = {&workers, &workers};

/* This thread holds that lock, and may be in a lookup of the host's that makes or ends a worker. */
static _Thread_local bool polling;

static void change_list(opal_worker *worker, bool add) {
    if (!polling)
        pthread_mutex_lock(&workers_lock);
    if (add)
        opal__list_append(&workers, &worker->in_all_workers);
    else
        opal__list_remove(&worker->in_all_workers);
    if (!polling)
        pthread_mutex_unlock(&workers_lock);
}

void opal__all_workers_add(opal_worker *worker) {
    change_list(worker, true);
}

void opal__all_workers_remove(opal_worker *worker) {
    change_list(worker, false);
}

static bool is_left_to_us(const opal_worker *worker) {
    const opal__threads *threads = &worker->threads;
    if (!worker->thread_safe)
        return opal__is_owner(worker);
    return !threads->stepped_out && opal__list_empty(&threads->followers);
}

/* Polls and arms a worker, and returns whether it has more to do at once. */
static bool poll_and_arm(opal_worker *worker) {
    bool running = worker->callbacks.running;
    worker->callbacks.running = true; /* so that those which are due do not count as work */
    bool busy = opal__epoll(worker, 0) || !opal__arm(worker);
    worker->callbacks.running = running;
    return busy;
}

/* Adds the descriptors to sleep on, and returns whether any worker has more to do at once. */
static bool poll_all(int fds[OPAL__AWAITED_MOST], size_t *count) {
    bool busy = false;
    long process = opal__os_process_id();
    pthread_mutex_lock(&workers_lock);
    polling = true;
    for (opal__list *node = workers.next; node != &workers; node = node->next) {
        opal_worker *worker = OPAL_CONTAINER(node, opal_worker, in_all_workers);
        if (worker->process != process || !opal__lock_try(&worker->threads.lock))
            continue;
        if (is_left_to_us(worker)) {
            busy |= poll_and_arm(worker);
            if (*count < OPAL__AWAITED_MOST)
                fds[(*count)++] = opal__poller_fd(worker->progress.poller);
        }
        opal__lock_release(&worker->threads.lock);
    }
    polling = false;
    pthread_mutex_unlock(&workers_lock);
    return busy;
}

opal_status opal_workers_await_fd(int fd, int64_t timeout) {
    if (fd < 0)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_workers_await_fd got the descriptor %d", fd);
    int64_t deadline = opal__deadline(timeout);
    opal_status status = opal__poller_await_first(&fd, 1, 0);
    for (int left = -1; status == OPAL_AGAIN && left != 0;) {
        int fds[OPAL__AWAITED_MOST] = {fd};
        size_t count = 1;
        int most = poll_all(fds, &count) ? 0 : SLEEP_MOST;
        left = opal__poll_timeout(deadline);
        status = opal__poller_await_first(fds, count, left >= 0 && left < most ? left : most);
    }
    return status == OPAL_AGAIN ? OPAL_FAIL(OPAL_ERR_TIMEOUT, "nothing has come in time") : status;
}
