#include "mca/transport/wire/credit.h"

#include "mca/transport/core/link.h"
#include "mca/transport/wire/queue.h"

#include <stdlib.h>

enum { OWN_WINDOW_SHARE = 64, OWN_WINDOW_LEAST = 1024 };

/* A channel's own window is large enough that an eager message stays eager in it. */
static int64_t own_window_size(const opal__peer *peer) {
    int64_t shared = peer->wire.window.size, size = shared / OWN_WINDOW_SHARE;
    int64_t least = 2 * opal__cost(peer->link.endpoint->eager_limit);
    least = least > OWN_WINDOW_LEAST ? least : OWN_WINDOW_LEAST;
    return size > least ? size : least < shared ? least : shared;
}

/* Returns credit to the sender. The shared window's credit is returned a quarter at a time, or to a
 * stalled peer as soon as it is enough for the next message. A channel's own credit is returned at
 * once. */
static bool repay(opal__peer *peer, opal__work *work) {
    opal__window *window = OPAL_CONTAINER(work, opal__window, repay);
    if (window->owed < window->owed_at)
        return true;
    if (!opal__control_send(peer, window->header, (uint64_t)window->owed))
        return false;
    window->owed = 0;
    if (window != &peer->wire.window)
        return true;
    window->owed_at = window->size / 4;
    /* A peer at the limit stalls after every message. Treat it as stalled until it is well below
     * the limit, or every stall would make the protocols search all their pending waits. */
    if (window->kept <= window->size / 2)
        opal__list_leave(&peer->wire.in_stalled);
    return true;
}

void opal__credit_init(opal__peer *peer) {
    int64_t size = peer->worker->self.identity.window;
    peer->wire.window = (opal__window){.owed_at = size / 4,
                                       .size = size,
                                       .peer = peer,
                                       .header = opal__header(OPAL__CREDIT, (opal_envelope){0})};
    opal__work_init(&peer->wire.window.repay, repay);
    opal__list_init(&peer->wire.in_stalled);
    opal__list_init(&peer->wire.opened);
}

void opal__credit_start(opal__peer *peer) {
    peer->wire.credit.left = peer->wire.credit.size = peer->identity.window;
}

void opal__credit_stop(opal__peer *peer) {
    peer->wire.window.owed_at = INT64_MAX;
    opal__list_leave(&peer->wire.in_stalled);
}

/* ---- The sender's side ---- */

bool opal__credit_request(opal__peer *peer, size_t eager_bytes) {
    if (!peer->wire.said_stalled)
        peer->wire.said_stalled =
            opal__control_send(peer, opal__header(OPAL__STALLED, (opal_envelope){0}),
                               (uint64_t)opal__cost(eager_bytes));
    return peer->wire.said_stalled;
}

opal_status opal__credit_arrived(opal__peer *peer, uint64_t header, uint64_t number) {
    opal__credit *credit = &peer->wire.credit;
    if (header & OPAL_OWN_WINDOW) {
        opal__channel *channel = opal__channel_get(peer, opal__header_tag(header));
        if (!channel)
            return OPAL_PENDING;
        credit = &channel->credit;
        if (!credit->size && number >= OWN_WINDOW_LEAST &&
            number <= (uint64_t)peer->identity.window)
            credit->size = (int64_t)number; /* the first credit is the whole window */
        opal__queue_note_funds(peer, channel);
    } else {
        peer->wire.said_stalled = false;
    }
    if (number > (uint64_t)(credit->size - credit->left))
        return OPAL_ERR_DAMAGED;
    credit->left += (int64_t)number;
    opal__peer_schedule(peer);
    return OPAL_OK;
}

/* ---- The receiver's side ---- */

opal_status opal__stalled_arrived(opal__peer *peer, uint64_t header, uint64_t number) {
    (void)header;
    opal_worker *worker = peer->worker;
    opal__window *window = &peer->wire.window;
    if (number > (uint64_t)window->size)
        return OPAL_ERR_DAMAGED;
    int64_t lacking = window->kept + (int64_t)number - window->size;
    window->owed_at = window->owed + (lacking > 0 ? lacking : 0);
    opal__peer_defer(peer, &window->repay);
    if (lacking <= 0 || !opal__list_empty(&peer->wire.in_stalled))
        return OPAL_OK;

    opal__list_append(&worker->stalled_peers, &peer->wire.in_stalled);
    OPAL_EACH_PROTOCOL(peer_stalled, peer);
    if (!worker->warned_of_window)
        opal_log(&worker->framework->base, OPAL_LOG_WARNING,
                 "rank %d has sent as much ahead of the receives of rank %d as "
                 "transport_base_unexpected_limit = %zu allows, and now waits for them",
                 peer->link.peer, worker->options.id, worker->config->unexpected_limit);
    worker->warned_of_window = true;
    return OPAL_OK;
}

/* A message charged to a window that was never opened ends the link. It is then charged to the
 * shared window. */
opal__window *opal__window_of_channel(opal__peer *peer, uint64_t header) {
    opal__channel *channel = opal__channel_find(peer, opal__header_envelope(0, header).channel);
    if (channel && channel->window.size)
        return &channel->window;
    opal__link_break(peer, "more than its window");
    return &peer->wire.window;
}

void opal__window_open(opal__peer *peer, int number) {
    opal__channel *channel = peer->state == OPAL__LINKED ? opal__channel_get(peer, number) : NULL;
    if (!channel || channel->window.size)
        return;
    int64_t size = own_window_size(peer);
    channel->window = (opal__window){
        .owed = size,
        .owed_at = 1,
        .size = size,
        .peer = peer,
        .header = opal__header(OPAL__CREDIT, (opal_envelope){.tag = number}) | OPAL_OWN_WINDOW};
    opal__list_append(&peer->wire.opened, &channel->in_opened);
    opal__work_init(&channel->window.repay, repay);
    opal__peer_defer(peer, &channel->window.repay);
}

int64_t opal__peer_kept(const opal__peer *peer) {
    int64_t kept = peer->wire.window.kept;
    OPAL_LIST_EACH (node, &peer->wire.opened)
        kept += OPAL_CONTAINER(node, opal__channel, in_opened)->window.kept;
    return kept;
}

void opal__windows_open(opal_worker *worker, opal_envelope from) {
    opal__peer *named = opal__peer_find(worker, from.peer);
    if (named && !opal__list_empty(&named->wire.in_stalled))
        opal__window_open(named, from.channel);
    if (from.peer == OPAL_ANY_PEER)
        OPAL_LIST_EACH (node, &worker->stalled_peers)
            opal__window_open(OPAL_CONTAINER(node, opal__peer, wire.in_stalled), from.channel);
}

/* ---- Channels ---- */

opal__channel *opal__channel_find(opal__peer *peer, int number) {
    opal__map_node *node = opal__map_find(&peer->wire.channels, (uint64_t)number);
    return node ? OPAL_CONTAINER(node, opal__channel, by_number) : NULL;
}

opal__channel *opal__channel_get(opal__peer *peer, int number) {
    opal__channel *channel = opal__channel_find(peer, number);
    if (channel)
        return channel;
    if (!(channel = calloc(1, sizeof *channel))) {
        opal__link_out_of_memory(peer);
        return NULL;
    }
    channel->credit.bits = OPAL_OWN_WINDOW;
    opal__list_init(&channel->queued);
    opal__list_init(&channel->in_backlog);
    opal__list_init(&channel->in_funded);
    opal__map_add(&peer->wire.channels, &channel->by_number, (uint64_t)number);
    return channel;
}

void opal__channel_release(opal__peer *peer, opal__channel *channel) {
    opal__list_leave(&channel->in_backlog);
    opal__list_leave(&channel->in_funded);
    if (channel->credit.size || channel->window.size)
        return;
    opal__map_remove(&peer->wire.channels, &channel->by_number);
    free(channel);
}

static void free_channel(opal__map_node *node) {
    free(OPAL_CONTAINER(node, opal__channel, by_number));
}

void opal__channels_free(opal__peer *peer) {
    opal__map_clear(&peer->wire.channels, free_channel);
}
