/*
 * Waiting inside libopal, which can sleep, while the rest of Open MPI keeps making progress.
 *
 * Open MPI's other layers run from opal_progress(). Most of their work, such as the next round of a
 * non-blocking collective, is triggered by the completion of one of our requests. So a wait returns
 * from libopal after each completion, and calls opal_progress(). With threads it returns only for a
 * completion that concerns the waiter or such a layer.
 *
 * libopal cannot see other work: one-sided calls over a BTL, file I/O, or a generalised request. A
 * wait that may depend on such work is cut into slices, which are short timed waits with
 * opal_progress() between them.
 */
#include "adapters/openmpi/pml.h"

#include <time.h>

/*
 * Lengths of slices, in nanoseconds. They are shortest while libopal spins; it counts consecutive
 * slices as one spin. Once it sleeps, a slice is a sixteenth of the idle time so far, which bounds
 * the latency that slicing adds.
 */
enum { SLICE_LEAST = 4000, SLEEP_LEAST = 1000000, SLICE_MOST = 100000000, SLICE_SHARE = 16 };

/*
 * A tight loop around opal_progress() is recognised by LOOP_CALLS consecutive calls, each within
 * LOOP_GAP_MOST nanoseconds of the last.
 */
enum { LOOP_CALLS = 100, LOOP_GAP_MOST = 5000 };

struct pml_events pml_events;

static ompi_request_fns_t stock;

/* Who has called opal_progress(), for its next call of pml_progress(). */
typedef enum caller { OTHER_CODE, OUR_TEST, OUR_PROBE, OUR_WAIT } caller;

/* How long a wait has been idle; all zero while there is work. Times are in nanoseconds. */
typedef struct idleness {
    int64_t since, last_slice_start;
    bool sleeping;
} idleness;

typedef struct thread_state {
    caller caller;
    /* The state of a wait loop in Open MPI's own code; see progress_in_loop(). */
    idleness idle;
    int64_t last_call;
    int close_calls;
} thread_state;

/* Thread-local data in a plugin costs a function call, which would slow a loop of MPI_Test(). */
static inline thread_state *this_thread(void) {
    static thread_state only;
    static _Thread_local thread_state each;
    return OPAL_UNLIKELY(ompi_mpi_thread_multiple) ? &each : &only;
}

/* ---- Slices ---- */

static bool has_windows(void) {
    return ompi_mpi_windows.size - ompi_mpi_windows.number_free > 1; /* MPI_WIN_NULL is one */
}

static bool at_once(void *arg) {
    (void)arg;
    return true;
}

/*
 * Polls the BTLs. opal_progress() does so too, but does not report whether it served a peer's
 * one-sided call.
 */
static bool serve_windows(void) {
    if (!has_windows())
        return false;
    int served = 0;
    mca_btl_base_selected_module_t *btl;
    OPAL_LIST_FOREACH (btl, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
        served += btl->btl_component->btl_progress ? btl->btl_component->btl_progress() : 0;
    if (served) /* more may follow, and a wait that succeeds starts libopal's spin anew */
        opal_worker_wait(pml_worker, at_once, NULL, 0);
    return served > 0;
}

static int64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return (int64_t)time.tv_sec * 1000000000 + time.tv_nsec;
}

static int64_t next_slice(idleness *idle, int64_t start) {
    idle->sleeping |= idle->since && start - idle->last_slice_start >= SLEEP_LEAST;
    idle->since = idle->since ? idle->since : start;
    idle->last_slice_start = start;
    if (!idle->sleeping)
        return SLICE_LEAST;
    int64_t share = (start - idle->since) / SLICE_SHARE;
    return share < SLICE_MOST ? share : SLICE_MOST;
}

/* Runs the rest of Open MPI. If that has work to do, the idle time starts again. */
static void run_open_mpi(idleness *idle) {
    if (serve_windows() || pml_events.progress_due)
        *idle = (idleness){0};
    pml_events.progress_due = false;
    this_thread()->caller = OUR_WAIT;
    opal_progress();
}

/* ---- Waiting for libopal ---- */

typedef struct watch {
    int32_t completions;
    int32_t checked_at;    /* the completion count at wait_by_name()'s last check */
    opal_request *request; /* or NULL; its status may be read only under the worker's lock */
    bool complete, over, checked;
    bool (*is_over)(void *); /* if not NULL, other completions do not end the wait */
    void *arg;
    idleness idle;
} watch;

static bool should_wake(void *arg) {
    watch *seen = arg;
    seen->complete = seen->request && seen->request->status != OPAL_PENDING;
    if (seen->complete || seen->completions == pml_events.completions)
        return seen->complete;
    seen->completions = pml_events.completions;
    opal_atomic_rmb(); /* complete() in request.c sets the flag first */
    return !seen->is_over || (seen->over = seen->is_over(seen->arg)) || pml_events.progress_due;
}

/*
 * Returns true once `is_over` does, or false after a slice of length SLICE_MOST. `is_over` is
 * called after each completion. `foreign` says that it depends on more than our requests, so it is
 * called after each slice too.
 */
PML_INLINE bool wait_until(watch *seen, bool (*is_over)(void *), void *arg, bool foreign) {
    for (;;) {
        seen->completions = pml_events.completions;
        opal_atomic_rmb(); /* complete() in request.c sets the flag first */
        if (seen->over || is_over(arg))
            return true;
        bool sliced = foreign || ompi_comm_request_progress_active || has_windows();
        /*
         * With threads, always run Open MPI: the thread that cleared `progress_due` may have found
         * the layer locked by another.
         */
        if (sliced || pml_events.progress_due || ompi_mpi_thread_multiple) {
            run_open_mpi(&seen->idle);
            if (is_over(arg))
                return true;
        }
        /* Without this filter, each thread's completion would wake all the others. */
        seen->is_over = ompi_mpi_thread_multiple && !sliced ? is_over : NULL;
        seen->arg = arg;
        int64_t slice = sliced ? next_slice(&seen->idle, now()) : SLICE_MOST;
        if (opal_worker_wait(pml_worker, should_wake, seen, slice) == OPAL_OK) {
            seen->idle = (idleness){0};
        } else if (slice == SLICE_MOST) {
            run_open_mpi(&seen->idle); /* for layers that we do not know of */
            return false;
        }
    }
}

static bool peek(void *seen) {
    should_wake(seen);
    return true;
}

bool pml_is_complete_locked(opal_request *request) {
    watch seen = {.request = request};
    opal_worker_wait(pml_worker, peek, &seen, 0);
    return seen.complete;
}

static bool was_complete(void *seen) {
    return ((watch *)seen)->complete;
}

/* Whether it is certain that no completion will give the rest of Open MPI work to do. */
static bool other_layers_idle(void) {
    opal_snapshot *snapshot;
    if (ompi_mpi_thread_multiple || ompi_comm_request_progress_active || has_windows() ||
        pml_events.progress_due || opal_worker_snapshot(pml_worker, &snapshot))
        return false;
    bool rest = true;
    for (size_t i = 0; i < snapshot->request_count; i++)
        rest &= !pml_is_internal(snapshot->requests[i].envelope);
    opal_snapshot_destroy(snapshot);
    return rest;
}

/*
 * Continues a long wait in opal_request_wait() if that is safe, so that opal_top can tell the
 * awaited request from other pending ones. The safety check takes a snapshot, so it is made only
 * once between completions. Returns after any completion.
 */
static __attribute__((noinline)) void wait_by_name(watch *seen, opal_request *request) {
    if (seen->checked && seen->checked_at == pml_events.completions)
        return;
    seen->checked = true;
    seen->checked_at = pml_events.completions;
    if (!other_layers_idle())
        return;
    while (opal_request_wait(request, SLICE_MOST) == LIBOPAL_ERR_TIMEOUT &&
           seen->checked_at == pml_events.completions)
        run_open_mpi(&seen->idle);
}

int pml_await(opal_request *request) {
    watch seen = {.request = request};
    while (!wait_until(&seen, was_complete, &seen, false))
        wait_by_name(&seen, request);
    return pml_result(request);
}

/* A completion does not end opal_probe(), so this wait is always sliced. */
opal_status pml_await_message(opal_envelope from, opal_received *received, opal_message **claimed) {
    for (idleness idle = {0};; run_open_mpi(&idle)) {
        opal_status status =
            opal_probe(pml_worker, from, next_slice(&idle, now()), received, claimed);
        if (status != LIBOPAL_ERR_TIMEOUT)
            return status;
    }
}

/* ---- The callback of opal_progress() ---- */

/* Creating a communicator and MPI_Finalize() wait for the other ranks in loops of their own, around
 * opal_progress(). Within such a loop, each call waits for a slice. A program that polls in other
 * ways while a communicator is being created has gaps between its calls, and is not held up. */
static int progress_in_loop(thread_state *thread, bool finalizing) {
    int64_t start = now();
    int64_t slice = next_slice(&thread->idle, start);
    thread->close_calls = start - thread->last_call > LOOP_GAP_MOST ? 0 : thread->close_calls + 1;
    /* MPI_Finalize() sleeps between its calls, and no libopal message signals its end. */
    thread->idle.sleeping |= finalizing;
    bool waits = finalizing ? slice >= SLEEP_LEAST : thread->close_calls >= LOOP_CALLS;
    bool worked = serve_windows() || opal_worker_progress(pml_worker, waits ? slice : 0) == OPAL_OK;
    thread->last_call = now();
    if (worked) {
        thread->idle = (idleness){0};
        thread->close_calls = 0;
    }
    return worked || thread->close_calls > 0;
}

/*
 * When ranks outnumber cores, opal_progress() yields the CPU unless a callback reports work. Our
 * waits yield by themselves, so this reports work for them.
 */
int pml_progress(void) {
    caller from = this_thread()->caller;
    this_thread()->caller = OTHER_CODE; /* a later callback may wait, in a loop of its own */
    if (from == OUR_WAIT || from == OUR_PROBE)
        return from == OUR_WAIT;
    bool finalizing = ompi_mpi_state > OMPI_MPI_STATE_FINALIZE_STARTED;
    if (from == OTHER_CODE && (finalizing || ompi_comm_request_progress_active))
        return progress_in_loop(this_thread(), finalizing);
    return opal_worker_progress(pml_worker, 0) == OPAL_OK;
}

void pml_progress_others(void) {
    this_thread()->caller = OUR_PROBE;
    opal_progress();
}

/* ---- MPI_Wait() and its variants, which wait here and then call Open MPI's own version ---- */

typedef struct request_set {
    ompi_request_t **requests;
    size_t count;
    size_t over;      /* for wait_all(): the requests before this index are finished */
    int32_t failures; /* for wait_all(): pml_events.failures at the last check */
} request_set;

static bool is_active(const ompi_request_t *request) {
    return request->req_state != OMPI_REQUEST_INACTIVE;
}

static bool is_pending(const ompi_request_t *request) {
    return is_active(request) && !REQUEST_COMPLETE(request);
}

static bool has_failed(const ompi_request_t *request) {
    return is_active(request) && REQUEST_COMPLETE(request) && request->req_status.MPI_ERROR;
}

static inline bool any_is_over(void *arg) {
    const request_set *set = arg;
    bool none_active = true;
    for (size_t i = 0; i < set->count; i++) {
        if (is_active(set->requests[i]) && REQUEST_COMPLETE(set->requests[i]))
            return true;
        none_active &= !is_active(set->requests[i]);
    }
    return none_active;
}

/* A failure ends the wait too: after a peer's death, the other messages may never come. */
static inline bool all_are_over(void *arg) {
    request_set *set = arg;
    while (set->over < set->count && !is_pending(set->requests[set->over]))
        set->over++;
    if (OPAL_UNLIKELY(set->failures != pml_events.failures)) {
        set->failures = pml_events.failures;
        for (size_t i = 0; i < set->count; i++)
            if (has_failed(set->requests[i]))
                return true;
    }
    return set->over == set->count;
}

/* Runs after each slice of the greatest length. */
static __attribute__((noinline)) void await_set_long(watch *seen, const request_set *set) {
    ompi_request_t *last = NULL;
    size_t pending = 0;
    for (size_t i = 0; i < set->count; i++) {
        if (is_pending(set->requests[i])) {
            pml_fail_if_stranded(last = set->requests[i]);
            pending++;
        }
    }
    if (pending == 1 && is_pending(last) && last->req_type == OMPI_REQUEST_PML &&
        !last->req_complete_cb)
        wait_by_name(seen, pml_inner(last));
}

PML_INLINE void await_set(size_t count, ompi_request_t **requests, bool (*is_over)(void *)) {
    bool foreign = false;
    for (size_t i = 0; i < count; i++)
        foreign |= requests[i]->req_type != OMPI_REQUEST_PML && is_pending(requests[i]);
    request_set set = {.requests = requests, .count = count};
    for (watch seen = {0}; !wait_until(&seen, is_over, &set, foreign);)
        await_set_long(&seen, &set);
}

static int wait_one(ompi_request_t **request, MPI_Status *status) {
    if (is_pending(*request))
        await_set(1, request, any_is_over);
    return stock.req_wait(request, status);
}

static int wait_any(size_t count, ompi_request_t **requests, int *index, MPI_Status *status) {
    await_set(count, requests, any_is_over);
    return stock.req_wait_any(count, requests, index, status);
}

static int wait_some(size_t count, ompi_request_t **requests, int *found, int *indices,
                     MPI_Status *statuses) {
    await_set(count, requests, any_is_over);
    return stock.req_wait_some(count, requests, found, indices, statuses);
}

/*
 * Open MPI 4.1.4's own version is not called: with threads, it hangs on an already failed request.
 */
static int wait_all(size_t count, ompi_request_t **requests, MPI_Status *statuses) {
    await_set(count, requests, all_are_over);
    int result = MPI_SUCCESS;
    for (size_t i = 0; i < count; i++) {
        MPI_Status *status = statuses == MPI_STATUSES_IGNORE ? MPI_STATUS_IGNORE : &statuses[i];
        int error =
            is_pending(requests[i]) ? MPI_ERR_PENDING : stock.req_wait(&requests[i], status);
        if (status != MPI_STATUS_IGNORE)
            status->MPI_ERROR = error;
        result = error ? MPI_ERR_IN_STATUS : result;
    }
    return result;
}

/* ---- MPI_Test() and its variants, which progress_in_loop() must not mistake for a wait ---- */

static int end_test(int result) {
    this_thread()->caller = OTHER_CODE;
    return result;
}

static int test_one(ompi_request_t **request, int *complete, MPI_Status *status) {
    this_thread()->caller = OUR_TEST;
    return end_test(stock.req_test(request, complete, status));
}

static int test_any(size_t count, ompi_request_t **requests, int *index, int *complete,
                    MPI_Status *status) {
    this_thread()->caller = OUR_TEST;
    return end_test(stock.req_test_any(count, requests, index, complete, status));
}

static int test_all(size_t count, ompi_request_t **requests, int *complete, MPI_Status *statuses) {
    this_thread()->caller = OUR_TEST;
    return end_test(stock.req_test_all(count, requests, complete, statuses));
}

static int test_some(size_t count, ompi_request_t **requests, int *found, int *indices,
                     MPI_Status *statuses) {
    this_thread()->caller = OUR_TEST;
    return end_test(stock.req_test_some(count, requests, found, indices, statuses));
}

void pml_waits_install(void) {
    stock = ompi_request_functions;
    ompi_request_functions = (ompi_request_fns_t){.req_test = test_one,
                                                  .req_test_any = test_any,
                                                  .req_test_all = test_all,
                                                  .req_test_some = test_some,
                                                  .req_wait = wait_one,
                                                  .req_wait_any = wait_any,
                                                  .req_wait_all = wait_all,
                                                  .req_wait_some = wait_some};
}

void pml_waits_remove(void) {
    if (stock.req_wait)
        ompi_request_functions = stock;
}
