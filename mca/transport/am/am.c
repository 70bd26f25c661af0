/* The hooks of active messages, and the table of handlers. */
#include "mca/transport/am/am.h"

#include "mca/transport/am/state.h"
#include "mca/transport/wait/wait.h"
#include "mca/transport/wire/credit.h"

#include <stdlib.h>

opal__am *opal__am_get(opal_worker *worker) {
    opal__am *am = opal__am_of(worker);
    if (am || !(am = worker->protocols[OPAL__AM_PROTOCOL] = calloc(1, sizeof *am)))
        return am;
    opal__list *lists[] = {&am->due, &am->unhandled, &am->running, &am->kept};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);
    return am;
}

opal__am_peer *opal__am_peer_make(opal__peer *peer) {
    opal__am_peer *own = opal__am_get(peer->worker) ? calloc(1, sizeof *own) : NULL;
    if (!own)
        return NULL;
    own->peer = peer;
    opal__list *lists[] = {&own->waiting, &own->in_state, &own->declined, &own->copies,
                           &own->paused};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);
    opal__work_init(&own->decline, opal__am_send_declines);
    opal__work_init(&own->tell, opal__am_send_label);
    return peer->protocols[OPAL__AM_PROTOCOL] = own;
}

static bool make_room(opal__am *am, size_t id) {
    size_t count = 2 * id + 1;
    opal__am_handler *handlers = realloc(am->handlers, count * sizeof *handlers);
    if (!handlers)
        return false;
    memset(handlers + am->handler_count, 0, (count - am->handler_count) * sizeof *handlers);
    am->handlers = handlers;
    am->handler_count = count;
    return true;
}

typedef struct handler_wait {
    const opal__am *am;
    uint64_t handled;
} handler_wait;

static bool has_returned(void *arg) {
    const handler_wait *wait = arg;
    return wait->am->handled != wait->handled;
}

static opal_status set_handler(opal_worker *worker, size_t id, opal__am_handler handler) {
    opal__am *am = opal__am_get(worker);
    if (!am || (id >= am->handler_count && !make_room(am, id)))
        return OPAL_FAIL_MEMORY();
    if (handler.run && am->handlers[id].run)
        return OPAL_FAIL(OPAL_ERR_EXISTS,
                         "the id %zu has a handler; choose another id, or register NULL first", id);
    am->handlers[id] = handler;
    OPAL_LIST_EACH (node, &am->unhandled)
        opal__am_make_due(OPAL_CONTAINER(node, opal__am_peer, in_state));
    opal__windows_await(worker, (opal_envelope){OPAL_ANY_PEER, 0, OPAL_AM_CHANNEL});
    /* Another thread may be running the handler. */
    if (!handler.run && am->current && !opal__in_callback(worker))
        opal__wait_for(worker,
                       &(opal__wait){.ready = has_returned,
                                     .arg = &(handler_wait){am, am->handled},
                                     .ignores_interrupts = true},
                       OPAL_FOREVER);
    return OPAL_OK;
}

opal_status opal_am_register(opal_worker *worker, int id, opal_am_fn *handler, void *arg) {
    opal_status status = opal__am_check_id(id);
    if (status || (status = opal__enter(worker)))
        return status;
    return opal__leave(worker, set_handler(worker, (size_t)id, (opal__am_handler){handler, arg}));
}

/* ---- Hooks ---- */

static opal_status close_worker(opal_worker *worker) {
    opal__am *am = opal__am_of(worker);
    if (!am)
        return OPAL_OK;
    am->closing = true;
    OPAL_LIST_EACH (node, &am->unhandled)
        opal__am_warn_unhandled(OPAL_CONTAINER(node, opal__am_peer, in_state));
    return OPAL_OK;
}

static void worker_free(opal_worker *worker) {
    opal__am *am = opal__am_of(worker);
    if (!am)
        return;
    opal__list_free(&am->kept);
    free(am->inbox.bytes);
    free(am->batch.bytes);
    free(am->handlers);
    free(am);
    worker->protocols[OPAL__AM_PROTOCOL] = NULL;
}

static void peer_free(opal__peer *peer) {
    opal__am_peer *own = peer->protocols[OPAL__AM_PROTOCOL];
    if (!own)
        return;
    if (opal__am_of(peer->worker))
        opal__list_remove(&own->in_state);
    opal__list_free(&own->waiting);
    opal__list_free(&own->declined);
    opal__list_free(&own->copies);
    free(own);
}

/* The peer's messages are still handled, before the host is told that the peer has gone. */
static void peer_end(opal__peer *peer, opal_status failure) {
    (void)failure;
    opal__am_peer *own = peer->protocols[OPAL__AM_PROTOCOL];
    if (own && own->is_paused)
        opal__am_resume(own);
    if (own)
        opal__am_drop_declines(own);
}

static void peer_stalled(opal__peer *peer) {
    const opal__am *am = opal__am_of(peer->worker);
    if (am && am->handlers)
        opal__window_open(peer, OPAL_AM_CHANNEL);
    if (peer->protocols[OPAL__AM_PROTOCOL])
        opal__am_warn_unhandled(peer->protocols[OPAL__AM_PROTOCOL]);
}

static bool describe(const opal__request *request, opal_pending *pending) {
    const opal_envelope *envelope = &request->received.envelope;
    pending->operation =
        request->is.mode == OPAL__RECEIVES ? OPAL_OPERATION_AM_RECEIVE : OPAL_OPERATION_AM_SEND;
    pending->envelope = (opal_envelope){envelope->peer, envelope->tag & OPAL_AM_ID_MAX, 0};
    return true;
}

const opal__protocol opal__am_protocol = {.close = close_worker,
                                          .worker_free = worker_free,
                                          .peer_free = peer_free,
                                          .peer_end = peer_end,
                                          .peer_forget = opal__am_drop_messages,
                                          .peer_stalled = peer_stalled,
                                          .flush = opal__am_backlog_flush,
                                          .report_losses = opal__am_backlog_report_losses,
                                          .run_callbacks = opal__am_run_handlers,
                                          .unwind_callbacks = opal__am_unwind_handlers,
                                          .describe = describe,
                                          .list = opal__am_list_unhandled};
