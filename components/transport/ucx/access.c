/*
 * UCX's puts and gets, which go through a link's UCX_DATA ep.
 *
 * An access, which is one put or get, is given to UCX in parts. UCX completes a put as soon as its
 * local buffer is free, so a part of a put also waits for a flush. Only one flush runs at a time,
 * and the next covers all the parts that have started meanwhile.
 */
#include "components/transport/ucx/ucx.h"

#include <stdlib.h>

/*
 * Limits on the parts in flight. While a peer's shared-memory queue is full, UCX does not let a
 * worker sleep, and release 1.13 never completes the requests to a dead peer. That queue has 64
 * slots of 8 KiB, and its reader frees them 32 at a time. So over shared memory, parts or their
 * replies take at most 16 slots. Over other lanes an access is a single part.
 */
enum { PARTS_MAX = 256, SHARED_MEMORY_PARTS_MAX = 16 };

/* One put or get, stored in its transfer's scratch space. */
typedef struct __attribute__((may_alias)) ucx_access {
    opal__list node; /* in `queued` until its last part has started */
    const ucx_mapping *mapping;
    uint64_t offset;
    size_t started, finished; /* bytes */
    bool put;
} ucx_access;

_Static_assert(sizeof(ucx_access) <= sizeof((opal_transfer *)NULL)->scratch, "it fits the scratch");

typedef struct ucx_part {
    opal__list node;
    ucx_link *link;
    opal_transfer *transfer;
    size_t length;
    bool moved, needs_flush;
} ucx_part;

static ucx_access *access_of(opal_transfer *transfer) {
    return (ucx_access *)transfer->scratch;
}

static bool succeeded(ucx_link *link, ucs_status_t status) {
    if (status != UCS_OK)
        opal__ucx_fail(link, false, "UCX cannot put or get: %s",
                       link->api->ucs_status_string(status));
    return status == UCS_OK;
}

static ucp_request_param_t calling(ucp_send_nbx_callback_t callback, void *arg) {
    return (ucp_request_param_t){.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                 .cb.send = callback,
                                 .user_data = arg};
}

static void move_part(ucx_part *part, opal__list *list) {
    opal__list_remove(&part->node);
    opal__list_append(list, &part->node);
}

static void finish_if_whole(ucx_part *part) {
    if (!part->moved || part->needs_flush)
        return;
    move_part(part, &part->link->accesses.finished);
    opal__ucx_defer(part->link);
}

/* ---- Flushes ---- */

static void set_flushed(ucx_link *link, ucs_status_t status) {
    if (!succeeded(link, status))
        return;
    OPAL_LIST_EACH (node, &link->accesses.flushing) {
        ucx_part *part = OPAL_CONTAINER(node, ucx_part, node);
        part->needs_flush = false;
        move_part(part, &link->accesses.moving);
        finish_if_whole(part);
    }
    opal__ucx_defer(link);
}

static void on_flushed(void *request, ucs_status_t status, void *arg) {
    ucx_link *link = arg;
    link->moving--;
    set_flushed(link, status);
    link->api->ucp_request_free(request);
}

static void start_flush(ucx_link *link) {
    ucx_accesses *own = &link->accesses;
    if (opal__list_empty(&own->unflushed) || !opal__list_empty(&own->flushing) || *link->error)
        return;
    opal__list_move(&own->flushing, &own->unflushed);
    ucp_request_param_t param = calling(on_flushed, link);
    void *request = link->api->ucp_ep_flush_nbx(link->eps[UCX_DATA], &param);
    if (UCS_PTR_IS_PTR(request))
        link->moving++;
    else
        set_flushed(link, UCS_PTR_STATUS(request));
}

/* ---- Parts ---- */

static void set_moved(ucx_part *part, ucs_status_t status) {
    part->moved = succeeded(part->link, status);
    finish_if_whole(part);
}

static void on_moved(void *request, ucs_status_t status, void *arg) {
    ucx_part *part = arg;
    part->link->moving--;
    set_moved(part, status);
    part->link->api->ucp_request_free(request);
}

static void *give_to_ucx(ucx_part *part, const ucx_access *access) {
    const ucx_api *api = part->link->api;
    ucp_ep_h ep = part->link->eps[UCX_DATA];
    void *here = (char *)part->transfer->data + access->started;
    uint64_t there = access->mapping->address + access->offset + access->started;
    ucp_request_param_t param = calling(on_moved, part);
    return access->put
               ? api->ucp_put_nbx(ep, here, part->length, there, access->mapping->key, &param)
               : api->ucp_get_nbx(ep, here, part->length, there, access->mapping->key, &param);
}

static void start_part(ucx_link *link, ucx_access *access) {
    ucx_accesses *own = &link->accesses;
    ucx_part *part = malloc(sizeof *part);
    if (!part) {
        opal__ucx_fail(link, true, "out of memory");
        return;
    }
    opal_transfer *transfer = OPAL_CONTAINER(access, opal_transfer, scratch);
    size_t left = transfer->length - access->started;
    bool splits = link->lanes.shared_memory && left > UCX_FRAGMENT_MAX;
    *part = (ucx_part){.link = link,
                       .transfer = transfer,
                       .length = splits ? UCX_FRAGMENT_MAX : left,
                       .needs_flush = access->put};
    opal__list_append(access->put ? &own->unflushed : &own->moving, &part->node);
    own->part_count++;
    void *request = give_to_ucx(part, access);
    access->started += part->length;
    if (!splits)
        opal__list_remove(&access->node);
    if (UCS_PTR_IS_PTR(request))
        link->moving++;
    else
        set_moved(part, UCS_PTR_STATUS(request));
}

static void start_queued(ucx_link *link) {
    ucx_accesses *own = &link->accesses;
    size_t most = link->lanes.shared_memory ? SHARED_MEMORY_PARTS_MAX : PARTS_MAX;
    while (!opal__list_empty(&own->queued) && own->part_count < most && !*link->error)
        start_part(link, OPAL_CONTAINER(own->queued.next, ucx_access, node));
    start_flush(link);
}

/* ---- Accesses ---- */

void opal__ucx_access(opal_link *front, void *mapping, uint64_t offset, bool put,
                      opal_transfer *transfer) {
    ucx_link *link = front->state;
    ucx_access *access = access_of(transfer);
    *access = (ucx_access){.mapping = mapping, .offset = offset, .put = put};
    opal__list_append(&link->accesses.queued, &access->node);
    start_queued(link);
}

/*
 * When an ep fails, UCX can complete its flush successfully, even before it reports the failure. So
 * parts are counted only after UCX has returned, and only if the ep has not failed.
 */
void opal__ucx_finish_accesses(ucx_link *link) {
    ucx_accesses *own = &link->accesses;
    if (link->lost_data_ep)
        return;
    OPAL_LIST_EACH (node, &own->finished) {
        const ucx_part *part = OPAL_CONTAINER(node, ucx_part, node);
        ucx_access *access = access_of(part->transfer);
        own->part_count--;
        access->finished += part->length;
        if (access->finished == part->transfer->length)
            opal_access_done(link->front, part->transfer);
    }
    opal__list_free(&own->finished);
    start_queued(link);
}

void opal__ucx_accesses_init(ucx_accesses *own) {
    opal__list *lists[] = {&own->queued, &own->unflushed, &own->flushing, &own->moving,
                           &own->finished};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);
}

void opal__ucx_accesses_free(ucx_accesses *own) {
    opal__list *lists[] = {&own->unflushed, &own->flushing, &own->moving, &own->finished};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_free(lists[i]);
}
