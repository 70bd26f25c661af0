/* opal_workers_wait_fd(): waiting for a descriptor while making progress on every worker that this
 * thread may use.
 *
 * The workers may belong to several contexts, so their list is process-wide. A worker that is not
 * thread-safe is polled only by its owner, the thread that called it last. That poll holds the
 * worker's lock, which any other thread must take to become the owner. */
#include "mca/transport/wait/all_workers.h"

#include "mca/transport/wait/progress.h"
#include "mca/transport/wait/threads.h"
#include "opal/util/os.h"

/* The longest sleep, in milliseconds. It bounds the delay for workers that do not fit in the array
 * of descriptors, and for workers whose arming another thread has undone. */
enum { SLEEP_MOST = 100 };

static pthread_mutex_t workers_lock = PTHREAD_MUTEX_INITIALIZER;
static opal__list workers = {&workers, &workers};

/* Set while this thread holds `workers_lock` to poll. A poll may call the host's lookup, which may
 * create or destroy a worker. */
static _Thread_local bool polling;

/* The parent's workers are of no use in a child, and a thread that no longer exists may hold the
 * lock. */
static void forget_workers(void) {
    pthread_mutex_init(&workers_lock, NULL);
    opal__list_init(&workers);
}

static void handle_forks(void) {
    opal__os_after_fork(forget_workers);
}

static void lock_workers(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, handle_forks);
    if (!polling)
        pthread_mutex_lock(&workers_lock);
}

static void unlock_workers(void) {
    if (!polling)
        pthread_mutex_unlock(&workers_lock);
}

void opal__all_workers_add(opal_worker *worker) {
    lock_workers();
    opal__list_append(&workers, &worker->in_all_workers);
    unlock_workers();
}

void opal__all_workers_remove(opal_worker *worker) {
    lock_workers();
    opal__list_remove(&worker->in_all_workers);
    unlock_workers();
}

static bool is_left_to_us(const opal_worker *worker) {
    const opal__threads *threads = &worker->threads;
    if (!worker->thread_safe)
        return opal__is_owner(worker);
    return !threads->stepped_out && opal__list_empty(&threads->followers);
}

/* One pass over the workers. */
typedef struct pass {
    int fds[OPAL__AWAITED_MOST]; /* to sleep on */
    size_t count;
    bool busy; /* some worker has more to do at once */
} pass;

static void poll_and_arm(opal_worker *worker, pass *state) {
    uintptr_t running = worker->callbacks.running;
    worker->callbacks.running = true; /* keeps due callbacks from counting as work */
    bool busy = opal__epoll(worker, 0) || !opal__arm(worker);
    worker->callbacks.running = running;
    worker->progress.moved_unseen |= busy;
    state->busy |= busy;
    if (state->count < OPAL__AWAITED_MOST)
        state->fds[state->count++] = opal__poller_fd(worker->progress.poller);
}

/* The host may have armed the worker, and our polls have consumed the events that would have woken
 * it. Kick it again. */
static void restore_wake_up(opal_worker *worker, pass *state) {
    (void)state;
    if (worker->progress.moved_unseen || opal__is_signalled(worker))
        opal__poller_kick(worker->progress.poller);
    worker->progress.moved_unseen = false;
}

static void visit_workers(void (*visit)(opal_worker *, pass *), pass *state) {
    long process = opal__os_process_id();
    lock_workers();
    polling = true;
    for (opal__list *node = workers.next; node != &workers; node = node->next) {
        opal_worker *worker = OPAL_CONTAINER(node, opal_worker, in_all_workers);
        if (worker->process != process || !opal__lock_try(&worker->threads.lock))
            continue;
        if (is_left_to_us(worker))
            visit(worker, state);
        opal__lock_release(&worker->threads.lock);
    }
    polling = false;
    unlock_workers();
}

opal_status opal_workers_wait_fd(int fd, int64_t timeout) {
    if (fd < 0)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_workers_wait_fd got the descriptor %d", fd);
    int64_t deadline = opal__deadline(timeout);
    opal_status status = opal__poller_await_first(&fd, 1, 0);
    if (status != OPAL_AGAIN)
        return status;
    for (int left = -1; status == OPAL_AGAIN && left != 0;) {
        pass state = {.fds = {fd}, .count = 1};
        visit_workers(poll_and_arm, &state);
        int most = state.busy ? 0 : SLEEP_MOST;
        left = opal__poll_timeout(deadline);
        status = opal__poller_await_first(state.fds, state.count,
                                          left >= 0 && left < most ? left : most);
    }
    visit_workers(restore_wake_up, NULL);
    return status == OPAL_AGAIN ? OPAL_FAIL(OPAL_ERR_TIMEOUT, "nothing has come in time") : status;
}
