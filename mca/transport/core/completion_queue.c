/* Completion queues. A completed request is in no other list, so the queue links it by its own
 * `node`. */
#include "mca/transport/core/request.h"
#include "mca/transport/wait/wait.h"

#include <opal/queue.h>

#include <stdlib.h>

struct opal_queue {
    opal_worker *worker;
    opal__list in_queues;
    opal__list complete; /* requests */
    opal__list takers;   /* waiting threads; the most recently woken is last */
    size_t pending; /* attached requests still pending; they keep a `destroyed` queue allocated */
    bool destroyed;
};

typedef struct taker {
    opal__list in_takers;
    opal__wait wait;
} taker;

opal_status opal_queue_create(opal_worker *worker, opal_queue **created) {
    if (!created)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_queue_create needs a place for the queue");
    *created = NULL;
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    opal_queue *queue = *created = malloc(sizeof *queue);
    if (!queue)
        return opal__leave(worker, OPAL_FAIL_MEMORY());
    *queue = (opal_queue){.worker = worker};
    opal__list_init(&queue->complete);
    opal__list_init(&queue->takers);
    opal__list_append(&worker->queues, &queue->in_queues);
    return opal__leave(worker, OPAL_OK);
}

static void detach(opal__request *request) {
    request->is.notify &= (uint8_t)~OPAL__NOTIFY_QUEUE;
}

static void free_if_unused(opal_queue *queue) {
    if (queue->pending || !opal__list_empty(&queue->takers))
        return;
    opal__list_remove(&queue->in_queues);
    free(queue);
}

void opal_queue_destroy(opal_queue *queue) {
    opal_worker *worker = queue ? queue->worker : NULL;
    if (!worker || opal__enter(worker))
        return;
    OPAL_LIST_EACH (node, &queue->complete)
        detach(opal__request_at(node));
    opal__list_init(&queue->complete);
    queue->destroyed = true;
    OPAL_LIST_EACH (node, &queue->takers)
        opal__wait_wake(&OPAL_CONTAINER(node, taker, in_takers)->wait);
    free_if_unused(queue);
    opal__leave(worker, OPAL_OK);
}

bool opal__completion_queue_has(opal__request *request) {
    if (!(request->is.notify & OPAL__NOTIFY_QUEUE))
        return false;
    if (!request->queue->destroyed)
        return true;
    detach(request);
    request->queue->pending--;
    free_if_unused(request->queue);
    return false;
}

void opal__completion_queues_free(opal_worker *worker) {
    OPAL_LIST_EACH (node, &worker->queues)
        free(OPAL_CONTAINER(node, opal_queue, in_queues));
}

/* Each completed request wakes a different thread, so that the threads work in parallel. A thread
 * that is already awake is skipped, since it may stay in a callback indefinitely. */
static void wake_one(opal_queue *queue) {
    OPAL_LIST_EACH (node, &queue->takers) {
        opal__wait *wait = &OPAL_CONTAINER(node, taker, in_takers)->wait;
        if (!wait->follower)
            continue;
        opal__list_remove(node);
        opal__list_append(&queue->takers, node);
        opal__wait_wake(wait);
        return;
    }
}

static void append(opal_queue *queue, opal__request *request) {
    opal__list_append(&queue->complete, &request->node);
    wake_one(queue);
}

void opal__completion_queue_add(opal__request *request) {
    request->queue->pending--;
    append(request->queue, request);
}

static opal_status attach(opal_queue *queue, opal__request *request, void *arg) {
    if (!request || request->worker != queue->worker)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "a queue takes only a request that was started on its own worker");
    if (request->is.notify & OPAL__NOTIFY_CALLBACK || opal__completion_queue_has(request))
        return OPAL_FAIL(OPAL_ERR_STATE, "the request is in a queue or has a callback already");
    request->is.notify |= OPAL__NOTIFY_QUEUE;
    request->queue = queue;
    request->arg = arg;
    if (request->status == OPAL_PENDING) {
        queue->pending++;
    } else {
        append(queue, request);
        queue->worker->progress.activity++;
    }
    return OPAL_OK;
}

opal_status opal_queue_attach(opal_queue *queue, opal_request *request, void *arg) {
    if (!queue)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the queue is NULL");
    opal_status status = opal__enter(queue->worker);
    return status ? status
                  : opal__leave(queue->worker, attach(queue, (opal__request *)request, arg));
}

static bool has_complete(void *queue) {
    return !opal__list_empty(&((opal_queue *)queue)->complete);
}

static bool has_ended(void *queue) {
    return has_complete(queue) || ((opal_queue *)queue)->destroyed;
}

static void stop_taking(opal__wait *wait) {
    opal_queue *queue = wait->arg;
    opal__list_remove(&OPAL_CONTAINER(wait, taker, wait)->in_takers);
    if (queue->destroyed)
        free_if_unused(queue);
    else if (has_complete(queue))
        wake_one(queue);
}

opal_status opal_queue_take(opal_queue *queue, opal_completion *completions, size_t capacity,
                            int64_t timeout, size_t *count) {
    if (count)
        *count = 0;
    if (!queue || !completions || !capacity || !count)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "opal_queue_take needs a queue, room for one completion "
                         "or more, and a place for their count");
    opal_worker *worker = queue->worker;
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    taker self = {
        .wait = {.ready = has_ended, .arg = queue, .unwind = stop_taking, .woken_by_owner = true}};
    bool undisturbed = false;
    opal__list_append(&queue->takers, &self.in_takers);
    status = opal__wait_quietly(worker, &self.wait, timeout, &undisturbed);
    opal__list_remove(&self.in_takers);
    if (queue->destroyed) {
        free_if_unused(queue);
        return opal__leave(worker,
                           OPAL_FAIL(OPAL_ERR_STATE, "the queue was destroyed during the wait"));
    }
    if (status)
        return opal__leave_after_wait(
            worker, opal__unfinished(status, "no request of the queue has ended in time"),
            undisturbed);

    for (; *count < capacity && has_complete(queue); ++*count) {
        opal__request *request = opal__request_at(queue->complete.next);
        opal__list_remove(&request->node);
        detach(request);
        request->is.reported = true;
        completions[*count] =
            (opal_completion){(opal_request *)request, request->arg, request->status};
    }
    if (has_complete(queue))
        wake_one(queue);
    return opal__leave(worker, OPAL_OK);
}
