/* Creating, activating and ending a link. */
#include "components/transport/sm/sm.h"

#include <poll.h>
#include <stdlib.h>

sm_link *opal__sm_link_create(opal_link *base) {
    sm_link *link = base->state = calloc(1, sizeof *link);
    if (!link)
        return NULL;
    link->base = base;
    link->endpoint = base->endpoint->state;
    link->endpoint->links++;
    opal_count(&sm_counters_of(link->endpoint)->links, 1);
    opal__list_init(&link->in_active);
    opal__list_init(&link->in_awaiting);
    sm_count_unpolled(link->endpoint, 1);
    opal__list_init(&link->fetches);
    opal__list_init(&link->pushes);
    opal__sm_loan_init(&link->loan);
    opal__sm_rings_init(link);
    return link;
}

void opal__sm_link_activate(sm_link *link, unsigned deferred) {
    link->deferred |= deferred;
    link->used = true;
    if (opal__list_empty(&link->in_active)) {
        opal__list_append(&link->endpoint->active, &link->in_active);
        sm_count_unpolled(link->endpoint, -link->reads_ring);
    }
}

bool opal__sm_link_break(sm_link *link, const char *what) {
    opal_last_error_set("the link was ended, since the peer wrote %s", what);
    link->ended = true;
    opal_link_down(link->base);
    return false;
}

bool opal__sm_link_has_ended(const sm_link *link) {
    struct pollfd end = {.fd = link->socket->watch.fd, .events = POLLRDHUP};
    return end.fd < 0 || poll(&end, 1, 0) > 0;
}

/* Returns whether no connection from the peer can still be waiting to be accepted. Such a
 * connection may hold messages, and may be the reason why ours was closed. If descriptors are
 * short, ours is closed to make room. */
static bool has_accepted_all(sm_link *link) {
    if (!link->may_cross || opal__sm_accept_all(link->endpoint) || !link->may_cross)
        return true;
    opal__sm_packets_read(link->socket, true);
    opal__sm_socket_close(link->socket);
    if (!link->may_cross || opal__sm_accept_all(link->endpoint) || !link->may_cross)
        return true;
    if (opal__list_empty(&link->in_awaiting))
        opal__list_append(&link->endpoint->awaiting, &link->in_awaiting);
    return false;
}

void opal__sm_link_finish(sm_link *link) {
    if (link->corrupted)
        opal__sm_link_break(link, "a position outside the ring");
    if (link->ended || !has_accepted_all(link))
        return;
    if (!opal__sm_link_has_ended(link) && !atomic_load(&link->rings.theirs->closed))
        return;
    opal__sm_packets_read(link->socket, true);
    opal__sm_ring_drain(link);
    link->ended = true;
    opal_last_error_set("%s", link->refusal ? link->refusal
                                            : "it has closed its worker, exited or been killed");
    opal_link_down(link->base);
}

void opal__sm_disconnect(opal_link *base) {
    sm_link *link = base->state;
    if (!link)
        return;
    sm_endpoint *endpoint = link->endpoint;
    if (!endpoint->base->forked)
        opal__sm_bulk_stop(link);
    opal__sm_slots_release(link);
    if (!link->reads_ring || opal__list_empty(&link->in_active))
        sm_count_unpolled(endpoint, -1);
    endpoint->on_offer -= link->on_offer;
    endpoint->links--;
    opal_count(&sm_counters_of(endpoint)->links, -1);
    opal__list_remove(&link->in_active);
    opal__list_remove(&link->in_awaiting);
    opal__map_clear(&link->fetches_by_id, NULL);
    opal__sm_socket_free(link->socket);
    opal__sm_socket_free(link->former);
    opal_segment_detach(link->segment);
    opal_segment_detach(link->their_pool);
    free(link->unshared);
    free(link->refusal);
    free(link);
}
