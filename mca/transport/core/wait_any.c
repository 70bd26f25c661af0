/* Waiting for any request of an array.
 *
 * Searching the array in every call would make draining it quadratic. So the worker tracks the long
 * arrays that it has been given: each completion inside a tracked array records a hint, and the
 * next call starts from the hints. The host may have freed or reused that memory since, so a hint
 * is only an address. It is followed only if it lies in the current call's array, and the request
 * there is then checked.
 *
 * The host may also move a completed request, which records no hint. So the whole array is searched
 * again once fruitless waiting has cost far more than a search does. */
#include "mca/transport/core/request.h"
#include "mca/transport/wait/wait.h"

#include <stdlib.h>

enum { TRACKED_LEAST = 17 /* requests */, TRACKED_ARRAYS_MOST = 64 };
enum { RESCAN_DELAY_EACH = 1000 /* ns per request; 100 times the cost of a search */ };

typedef struct tracked {
    opal__list node;
    uintptr_t start, end;
    uintptr_t cursor;   /* where the search for a request that is still awaited resumes */
    size_t completions; /* of any request, since the array was last waited for */
    size_t misses;      /* fruitless searches since the last full search */
    size_t capacity, first, count;
    uintptr_t hints[]; /* a ring */
} tracked;

typedef struct waiting_for_any {
    opal_worker *worker;
    opal_request *requests;
    size_t count;
    size_t found; /* `count` if there is none */
    bool needs_rescan;
} waiting_for_any;

static opal__request *member(const waiting_for_any *any, size_t i) {
    return (opal__request *)&any->requests[i];
}

static bool is_awaited(opal__request *request) {
    return request->worker && !request->is.reported &&
           !(request->is.notify & OPAL__NOTIFY_CALLBACK) &&
           !(request->is.notify & OPAL__NOTIFY_QUEUE && opal__completion_queue_has(request));
}

static bool is_due(opal__request *request) {
    return is_awaited(request) && request->status != OPAL_PENDING;
}

static void forget(opal_worker *worker, tracked *array) {
    opal__list_remove(&array->node);
    free(array);
    if (opal__list_empty(&worker->tracked_arrays))
        worker->new_request.notify = 0;
}

/* False if the ring is full. */
static bool add_hint(tracked *array, const opal__request *request) {
    if (array->count == array->capacity)
        return false;
    array->hints[(array->first + array->count++) % array->capacity] = (uintptr_t)request;
    return true;
}

/* Records a hint for a completed request. An array that the host no longer waits on is dropped once
 * tracking it has cost as much as a new search would. */
void opal__arrays_note(opal__request *request) {
    opal_worker *worker = request->worker;
    OPAL_LIST_EACH (node, &worker->tracked_arrays) {
        tracked *array = OPAL_CONTAINER(node, tracked, node);
        bool inside = (uintptr_t)request - array->start < array->end - array->start;
        if (++array->completions > 8 * array->capacity || (inside && !add_hint(array, request)))
            forget(worker, array);
    }
}

void opal__arrays_free(opal_worker *worker) {
    OPAL_LIST_EACH (node, &worker->tracked_arrays)
        forget(worker, OPAL_CONTAINER(node, tracked, node));
}

/* Sets the tracked range to the current call's array, and examines the requests that were outside
 * the old range. This lets a host wait on a growing, shrinking or sliding part of its array.
 * Returns false if the hints overflow. */
static bool cover(tracked *array, const waiting_for_any *any) {
    uintptr_t start = (uintptr_t)any->requests;
    for (size_t i = 0; i < any->count; i++) {
        opal__request *request = member(any, i);
        if ((uintptr_t)request - array->start < array->end - array->start) {
            i = (array->end - start - 1) / sizeof(opal_request);
        } else if (is_awaited(request)) {
            request->is.notify |= OPAL__NOTIFY_ARRAYS;
            if (is_due(request) && !add_hint(array, request))
                return false;
        }
    }
    array->start = start;
    array->end = (uintptr_t)(any->requests + any->count);
    array->completions = 0;
    return true;
}

/* Finds or starts the tracking of the call's array. Returns NULL if there is no memory. */
static tracked *track(const waiting_for_any *any) {
    opal_worker *worker = any->worker;
    size_t others = 0;
    OPAL_LIST_EACH (node, &worker->tracked_arrays) {
        tracked *array = OPAL_CONTAINER(node, tracked, node);
        bool overlaps = array->start < (uintptr_t)(any->requests + any->count) &&
                        (uintptr_t)any->requests < array->end;
        if (overlaps && any->count <= array->capacity && cover(array, any))
            return array;
        if (overlaps || ++others == TRACKED_ARRAYS_MOST)
            forget(worker, array);
    }
    tracked *array = malloc(sizeof *array + 2 * any->count * sizeof *array->hints);
    if (!array)
        return NULL;
    *array = (tracked){.capacity = 2 * any->count};
    cover(array, any);
    /* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): forget() unlinks what it frees */
    opal__list_append(worker->tracked_arrays.next, &array->node);
    worker->new_request.notify = OPAL__NOTIFY_ARRAYS;
    return array;
}

/* The index of the request at that address, or `count`. */
static size_t index_of(const waiting_for_any *any, uintptr_t address) {
    uintptr_t offset = address - (uintptr_t)any->requests;
    size_t index = offset / sizeof(opal_request);
    return offset % sizeof(opal_request) == 0 && index < any->count ? index : any->count;
}

static bool search_by_hints(waiting_for_any *any, tracked *array) {
    if (any->needs_rescan || array->misses >= any->count) {
        any->needs_rescan = false;
        array->misses = array->count = 0;
        array->end = array->start;
        cover(array, any);
    }
    for (; array->count; array->count--, array->first = (array->first + 1) % array->capacity) {
        any->found = index_of(any, array->hints[array->first]);
        if (any->found < any->count && is_due(member(any, any->found)))
            return true;
    }
    size_t at = index_of(any, array->cursor);
    for (size_t left = any->count; left; left--, at++) {
        at = at < any->count ? at : 0;
        if (is_awaited(member(any, at))) {
            array->cursor = (uintptr_t)member(any, at);
            array->misses++;
            any->found = at;
            return is_due(member(any, at));
        }
    }
    any->found = any->count;
    forget(any->worker, array);
    return true;
}

static bool search_all(waiting_for_any *any) {
    bool awaited = false;
    for (any->found = 0; any->found < any->count; any->found++) {
        if (is_due(member(any, any->found)))
            return true;
        awaited |= is_awaited(member(any, any->found));
    }
    return !awaited;
}

/* Also true when no request is left to wait for. */
static bool any_complete(void *arg) {
    waiting_for_any *any = arg;
    tracked *array = any->count >= TRACKED_LEAST ? track(any) : NULL;
    return array ? search_by_hints(any, array) : search_all(any);
}

/* A wait that sleeps accumulates no misses, so it searches the whole array once after a delay. */
static opal_status await_any(waiting_for_any *any, int64_t timeout) {
    opal__wait wait = {.ready = any_complete, .arg = any};
    int64_t rescan_delay = (int64_t)any->count * RESCAN_DELAY_EACH;
    if (any->count >= TRACKED_LEAST && timeout > rescan_delay) {
        int64_t deadline = opal__deadline(timeout);
        opal_status status = opal__wait_for(any->worker, &wait, rescan_delay);
        if (status != OPAL_ERR_TIMEOUT)
            return status;
        any->needs_rescan = true;
        timeout = opal__time_left(deadline);
    }
    return opal__wait_for(any->worker, &wait, timeout);
}

/* Returns a request that is still awaited, to name in the error after a search found none complete.
 * A search by hints has already stopped at one. */
static const opal__request *one_awaited(const waiting_for_any *any) {
    size_t at = any->found < any->count ? any->found : 0;
    while (at + 1 < any->count && !is_awaited(member(any, at)))
        at++;
    return member(any, at);
}

/* Finds the requests' worker. The search resumes where the last one ended, since a host may zero
 * each finished request. */
static opal_worker *worker_of(const opal_request *requests, size_t count) {
    static _Thread_local size_t at;
    for (size_t left = count; left; left--, at++) {
        at = at < count ? at : 0;
        if (((const opal__request *)&requests[at])->worker)
            return ((const opal__request *)&requests[at])->worker;
    }
    return NULL;
}

static opal_status none_left(void) {
    return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "no request is left to wait for");
}

opal_status opal_request_wait_any(opal_request *requests, size_t count, int64_t timeout,
                                  size_t *index) {
    if ((count && !requests) || !index)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "the array of requests, or the place for the index, is NULL");
    *index = count;
    waiting_for_any any = {worker_of(requests, count), requests, count, count, false};
    opal_status status = any.worker ? opal__enter(any.worker) : none_left();
    if (status)
        return status;
    if ((status = await_any(&any, timeout)))
        return opal__leave(any.worker, opal__request_unfinished(one_awaited(&any), status));
    if (any.found == count)
        return opal__leave(any.worker, none_left());
    *index = any.found;
    member(&any, any.found)->is.reported = true;
    return opal__leave(any.worker, opal__request_result(member(&any, any.found)));
}
