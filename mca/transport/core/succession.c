/* Handing an id over to a new worker that claims the id of an earlier one.
 *
 * Either the earlier worker has ended, perhaps unnoticed, or two live workers share an id by
 * mistake. So the new worker waits while the earlier worker's link is tested. If the link ends, the
 * new worker also waits until the host has been told, and for a limited time until the host has
 * received the last messages. The earlier peer is then renumbered, along with its remaining
 * messages, which frees the id. */
#include "mca/transport/core/link.h"
#include "mca/transport/wait/wait.h"
#include "mca/transport/wire/queue.h"

/* The test lasts TEST_STEPS steps of 20 ms. Each step needs an epoll, so time that the host spends
 * computing does not count. The result stays valid for RESULT_STEPS more steps, during which the
 * transports retry the new connection. */
enum { TEST_STEPS = 12, RESULT_STEPS = 3 };

/* Bounds the wait in a call by the host, since the earlier worker may be computing or its machine
 * may be silent. */
#define AWAIT_MOST OPAL_MILLISECONDS(250)

/* Sends a credit of 0 bytes. A machine that has restarted responds by resetting the link. */
static bool ping(opal__peer *peer, opal__work *work) {
    (void)work;
    return opal__control_send(peer, peer->wire.window.header, 0);
}

static void step_test(opal__task *task) {
    opal__peer *peer = OPAL_CONTAINER(task, opal__peer, succession.task);
    opal__succession *test = &peer->succession;
    if (peer->state == OPAL__UNUSED)
        opal__peer_use(peer->worker, peer->link.peer, &peer);
    if (test->steps == 0 && peer->state == OPAL__LINKED)
        opal__peer_defer(peer, &test->ping);
    bool is_known =
        peer->state == OPAL__GONE ||
        (peer->state == OPAL__LINKED && (test->steps != 1 || opal__queue_is_settled(peer)));
    test->steps = (test->steps + is_known) % (TEST_STEPS + RESULT_STEPS);
    if (test->steps || !is_known)
        opal__task_postpone(peer->worker, task);
}

void opal__succession_init(opal__peer *peer) {
    opal__list_init(&peer->succession.task.node);
    peer->succession.task.run = step_test;
    opal__work_init(&peer->succession.ping, ping);
}

static opal_status id_is_taken(int id) {
    return OPAL_FAIL(OPAL_ERR_EXISTS,
                     "two workers have the id %d; give each its own in opal_worker_options, or "
                     "link them with opal_worker_connect(), which needs none",
                     id);
}

static void start_test(opal__peer *peer) {
    if (opal__list_empty(&peer->succession.task.node))
        opal__task_defer(peer->worker, &peer->succession.task);
}

/* If the host left the earlier worker's messages unread, `is_unread` makes the next handover of
 * this id skip the wait for the host to read them. */
static opal_status free_id(opal__peer *peer) {
    opal_worker *worker = peer->worker;
    int id = peer->link.peer;
    opal__list_leave(&peer->succession.task.node);
    opal__peer_renumber(peer);
    opal__peer_depart(peer);
    opal__peer *next;
    opal_status status = opal__peer_make(worker, id, &next);
    if (status)
        return status;
    next->restarted_at = worker->peers.numbered;
    next->succession.is_unread = opal__peer_kept(peer);
    return OPAL_OK;
}

opal_status opal__succession_try(opal_worker *worker, int id) {
    if (opal__is_rank_or_self(worker, id))
        return id_is_taken(id);
    opal__peer *peer = opal__peer_find(worker, id);
    bool is_over = peer->succession.steps >= TEST_STEPS;
    if (peer->state == OPAL__GONE && !opal__callbacks_announcing(peer) &&
        (is_over || peer->succession.is_unread || !opal__peer_kept(peer)))
        return free_id(peer);
    if (peer->state == OPAL__LINKED && is_over)
        return id_is_taken(id);
    start_test(peer);
    return OPAL_AGAIN;
}

typedef struct earlier {
    opal__wait wait;
    opal__peer *peer;
    bool in_callback; /* if so, no other callback can run during the wait */
} earlier;

static bool has_gone(void *arg) {
    const earlier *self = arg;
    return self->peer->state == OPAL__GONE &&
           (self->in_callback || !opal__callbacks_announcing(self->peer));
}

static void stop_waiting(opal__wait *wait) {
    OPAL_CONTAINER(wait, earlier, wait)->peer->holds--;
}

opal_status opal__succession_await(opal_worker *worker, int id) {
    if (opal__is_rank_or_self(worker, id))
        return id_is_taken(id);
    opal__peer *peer = opal__peer_find(worker, id);
    earlier self = {
        {.ready = has_gone, .arg = &self, .unwind = stop_waiting, .ignores_interrupts = true},
        peer,
        opal__in_callback(worker)};
    peer->holds++;
    start_test(peer);
    opal__wait_for(worker, &self.wait, AWAIT_MOST);
    peer->holds--;
    if (peer->link.peer != id) /* the new worker connected during the wait, and has the id */
        return OPAL_OK;
    return peer->state == OPAL__GONE ? free_id(peer) : id_is_taken(id);
}
