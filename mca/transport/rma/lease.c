/* Leases, which protect the puts and gets that a transport performs itself (RDMA).
 *
 * A transport need not validate an access, and may end the link if the region is stale. So the
 * transport's key is handed out only in the reply to an open, as a lease whose id is the id of that
 * ask. When the holder closes the remote or the owner revokes the lease, the holder waits for its
 * accesses to end and then releases the lease. The owner deregisters (conceals) a region's memory
 * only when no lease is left. */
#include "mca/transport/rma/state.h"

#include <stdlib.h>

/* ---- The owner ---- */

/* A region's registration with a transport. There is one for each endpoint and set of rights that
 * has been requested. */
struct opal__exposed {
    struct opal__exposed *next;
    opal__endpoint *endpoint;
    opal_exposure exposure;
};

typedef struct lease {
    opal__map_node by_id;
    opal__list in_region, in_revoking;
    opal__peer *holder;
    bool revoked;
} lease;

const opal_exposure *opal__lease_expose(opal_region *region, const opal__peer *peer,
                                        unsigned rights) {
    opal__endpoint *endpoint = (opal__endpoint *)peer->link.endpoint;
    struct opal__exposed *each = region->exposed;
    for (; each; each = each->next)
        if (each->endpoint == endpoint && each->exposure.rights == rights)
            return &each->exposure;
    if (!endpoint->ops->expose || !region->size || !(each = malloc(sizeof *each)))
        return NULL;
    *each = (struct opal__exposed){
        region->exposed,
        endpoint,
        {.address = region->address, .length = region->size, .rights = rights}};
    if (endpoint->ops->expose(&endpoint->base, &each->exposure) != OPAL_OK) {
        opal_log(endpoint->base.module->component, OPAL_LOG_INFO,
                 "the accesses of rank %d to a region are served: %s", peer->link.peer,
                 opal_last_error());
        free(each);
        return NULL;
    }
    region->exposed = each;
    return &each->exposure;
}

void opal__lease_conceal(opal_region *region) {
    for (struct opal__exposed *each; (each = region->exposed); free(each)) {
        region->exposed = each->next;
        each->endpoint->ops->conceal(&each->endpoint->base, &each->exposure);
    }
}

bool opal__lease_grant(opal_region *region, opal__peer *peer, uint64_t id) {
    lease *granted = malloc(sizeof *granted);
    if (!granted)
        return false;
    *granted = (lease){.holder = peer};
    opal__list_init(&granted->in_revoking);
    opal__list_append(&region->leases, &granted->in_region);
    opal__map_add(&opal__rma_peer_of(peer)->granted, &granted->by_id, id);
    return true;
}

static void free_granted(opal__map_node *node) {
    lease *granted = OPAL_CONTAINER(node, lease, by_id);
    opal__list_remove(&granted->in_region);
    opal__list_remove(&granted->in_revoking);
    free(granted);
}

opal_status opal__lease_released(opal__rma_peer *own, uint64_t id) {
    opal__map_node *node = opal__map_find(&own->granted, id);
    if (!node)
        return OPAL_ERR_DAMAGED;
    opal__map_remove(&own->granted, node);
    free_granted(node);
    return OPAL_OK;
}

void opal__leases_revoke(opal_region *region) {
    OPAL_LIST_EACH (node, &region->leases) {
        lease *granted = OPAL_CONTAINER(node, lease, in_region);
        opal__rma_peer *own = opal__rma_peer_of(granted->holder);
        if (granted->revoked)
            continue;
        granted->revoked = true;
        opal__list_append(&own->revoking, &granted->in_revoking);
        opal__peer_defer(granted->holder, &own->notify);
    }
}

int opal__lease_holder(const opal_region *region) {
    return opal__list_empty(&region->leases)
               ? -1
               : OPAL_CONTAINER(region->leases.next, lease, in_region)->holder->link.peer;
}

/* ---- The holder ---- */

static opal_remote *remote_of(const opal__map_node *node) {
    return OPAL_CONTAINER(node, opal_remote, lease.by_id);
}

void opal__lease_hold(opal_remote *remote, uint64_t id) {
    opal__map_add(&opal__rma_peer_of(remote->peer)->held, &remote->lease.by_id, id);
    if (remote->closed) /* the open has timed out */
        opal__lease_end(remote);
}

static opal_status map(opal_remote *remote) {
    const opal_transport_ops *ops = opal__peer_ops(remote->peer);
    if (!ops->map)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "it has sent a key that its transport has no use for");
    if (!remote->exposure.data)
        return OPAL_FAIL_MEMORY();
    void *mapping = NULL;
    bool passive = false;
    opal_status status = ops->map(&remote->peer->link, remote->exposure.data,
                                  remote->exposure.length, &mapping, &passive);
    if (status)
        return status;
    remote->lease.mapping = mapping;
    remote->info.path = passive ? OPAL_REMOTE_DIRECT : OPAL_REMOTE_SERVED;
    return OPAL_OK;
}

void opal__lease_map(opal_remote *remote) {
    const opal__peer *peer = remote->peer;
    if (!remote->lease.by_id.key || remote->lease.ending || peer->state != OPAL__LINKED)
        return;
    if (map(remote)) {
        opal_log(peer->link.endpoint->module->component, OPAL_LOG_INFO,
                 "rank %d serves the accesses to its region: %s", peer->link.peer,
                 opal_last_error());
        opal__lease_end(remote);
    }
    free(remote->exposure.data);
    remote->exposure = (opal_piece){0};
}

void opal__lease_end(opal_remote *remote) {
    opal__held *held = &remote->lease;
    held->ending = true;
    if (!held->by_id.key || held->moving || !opal__list_empty(&held->in_releasing))
        return;
    opal__rma_peer *own = opal__rma_peer_of(remote->peer);
    opal__list_append(&own->releasing, &held->in_releasing);
    opal__peer_defer(remote->peer, &own->notify);
}

/* The revocation may have crossed our release, so an unknown id is ignored. */
void opal__lease_revoked(opal__rma_peer *own, uint64_t id) {
    opal__map_node *node = opal__map_find(&own->held, id);
    if (!node)
        return;
    remote_of(node)->stale = true;
    opal__lease_end(remote_of(node));
}

static void forget_held(opal__map_node *node) {
    opal_remote *remote = remote_of(node);
    opal__list_leave(&remote->lease.in_releasing);
    remote->lease.by_id.key = 0;
    remote->lease.mapping = NULL;
    opal__remote_free_if_unused(remote);
}

/* ---- Both ---- */

bool opal__leases_notify(opal__peer *peer, opal__work *work) {
    opal__rma_peer *own = OPAL_CONTAINER(work, opal__rma_peer, notify);
    OPAL_LIST_EACH (node, &own->releasing) {
        opal__held *held = OPAL_CONTAINER(node, opal__held, in_releasing);
        if (held->mapping)
            opal__peer_ops(peer)->unmap(&peer->link, held->mapping);
        held->mapping = NULL;
        if (!opal__control_send(peer, opal__notice_header(OPAL__RELEASE), held->by_id.key))
            return false;
        opal__map_remove(&own->held, &held->by_id);
        forget_held(&held->by_id);
    }
    OPAL_LIST_EACH (node, &own->revoking) {
        if (!opal__control_send(peer, opal__notice_header(OPAL__REVOKE),
                                OPAL_CONTAINER(node, lease, in_revoking)->by_id.key))
            return false;
        opal__list_leave(node);
    }
    return true;
}

void opal__leases_drop(opal__rma_peer *own) {
    opal__map_clear(&own->granted, free_granted);
    opal__map_clear(&own->held, forget_held);
}
