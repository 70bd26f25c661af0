/* A link's UCX endpoints, and the packets that pass through them. */
#include "components/transport/ucx/ucx.h"

#include "opal/util/bytes.h"
#include "opal/util/clock.h"
#include "opal/util/fast.h"
#include "opal/util/os.h"

#include <sched.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void opal__ucx_defer(ucx_link *link) {
    if (opal__list_empty(&link->deferred))
        opal__list_append(&link->endpoint->deferred, &link->deferred);
}

void opal__ucx_fail(ucx_link *link, bool ended, const char *format, ...) {
    va_list args;
    va_start(args, format);
    if (!*link->error)
        vsnprintf(link->error, sizeof link->error, format, args);
    va_end(args);
    link->ended |= ended;
    opal__ucx_defer(link);
}

/* ---- Making and closing ---- */

static void lose_ep(ucx_link *link, ucp_ep_h ep, ucs_status_t status) {
    link->must_drain = true;
    link->lost_data_ep |= ep == link->eps[UCX_DATA];
    opal__ucx_fail(link, ep == link->eps[UCX_IN] || !link->front, "UCX lost the peer: %s",
                   link->api->ucs_status_string(status));
}

/* An ep may have moved to another of the partner's links since it was made. */
static void on_ep_error(void *partner, ucp_ep_h ep, ucs_status_t status) {
    OPAL_LIST_EACH (node, &((ucx_partner *)partner)->links) {
        ucx_link *link = OPAL_CONTAINER(node, ucx_link, in_partner);
        for (int role = 0; role < UCX_EP_COUNT; role++)
            if (link->eps[role] == ep)
                lose_ep(link, ep, status);
    }
}

/* The bound is four times the slots of a shared-memory queue in UCX 1.22. */
void opal__ucx_drain(const ucx_endpoint *endpoint) {
    for (int polls = 0, quiet = 0; polls < 1024 && quiet < 2; polls++)
        quiet = endpoint->api->ucp_worker_progress(endpoint->worker) ? 0 : quiet + 1;
}

static opal_status open_eps(ucx_link *link) {
    bool sends_first = link->partner->is_lower;
    const ucx_ep_role order[] = {UCX_DATA, sends_first ? UCX_OUT : UCX_IN,
                                 sends_first ? UCX_IN : UCX_OUT};
    const ucp_ep_params_t params = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                  UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                  UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                    .address = (const ucp_address_t *)(link->peer_address + 1),
                                    .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                    .err_handler = {on_ep_error, link->partner}};
    /* UCX's TCP transport frees a connection one poll after it has failed. Until then a new ep can
     * be paired with it, and release 1.13 then aborts. */
    opal__ucx_drain(link->endpoint);
    for (size_t i = 0; i < OPAL_COUNT(order); i++) {
        ucp_ep_h ep;
        ucs_status_t status = link->api->ucp_ep_create(link->endpoint->worker, &params, &ep);
        if (status != UCS_OK)
            return OPAL_FAIL(
                OPAL_ERR_PEER_GONE,
                "UCX cannot connect: %s; the peer has gone, or UCX_TLS allows no transport "
                "that reaches it and reports failures",
                link->api->ucs_status_string(status));
        link->eps[order[i]] = ep;
    }
    return OPAL_OK;
}

/*
 * Gives the link a slot and a random token, which late packets for the slot's previous link lack.
 */
static opal_status take_slot(ucx_endpoint *endpoint, ucx_link *link) {
    size_t slot = endpoint->first_free_slot;
    while (slot < endpoint->slot_count && endpoint->slots[slot])
        slot++;
    if (slot == endpoint->slot_capacity) {
        size_t capacity = 2 * endpoint->slot_capacity + 8;
        ucx_link **slots = realloc(endpoint->slots, capacity * sizeof(ucx_link *));
        if (!slots)
            return OPAL_FAIL_MEMORY();
        endpoint->slots = slots;
        endpoint->slot_capacity = capacity;
    }
    opal_status status = opal__os_random(link->token, sizeof link->token);
    if (status != OPAL_OK)
        return status;
    opal__put32(link->token, (uint32_t)slot);
    endpoint->slots[slot] = link;
    endpoint->slot_count += slot == endpoint->slot_count;
    endpoint->first_free_slot = slot + 1;
    return OPAL_OK;
}

opal_status opal__ucx_link_create(ucx_endpoint *endpoint, const unsigned char *address,
                                  size_t length, ucx_link **made) {
    if (length < 2 || *address != UCX_WIRE_VERSION)
        return OPAL_FAIL(OPAL_ERR_VERSION,
                         "the peer's ucx address is not of version %d; use one "
                         "release of libopal on all machines",
                         UCX_WIRE_VERSION);
    ucx_link *link = calloc(1, sizeof *link + length);
    if (!link)
        return OPAL_FAIL_MEMORY();
    opal_status status;
    if ((status = opal__ucx_partner(endpoint, address, length, &link->partner)) ||
        (status = take_slot(endpoint, link))) {
        free(link);
        return status;
    }
    link->endpoint = endpoint;
    link->api = endpoint->api;
    link->address_length = length;
    memcpy(link->peer_address, address, length);
    link->set = link->partner->sets_made++;
    opal__list_append(&link->partner->links, &link->in_partner);
    opal__list_init(&link->deferred);
    opal__list_init(&link->early);
    opal__list_init(&link->sends);
    opal__list_init(&link->queued);
    opal__list_init(&link->fetches);
    opal__list_init(&link->finished);
    opal__list_init(&link->mappings);
    opal__ucx_accesses_init(&link->accesses);
    status = open_eps(link);
    if (status == OPAL_OK)
        status = opal__ucx_read_lanes(link);
    if (status == OPAL_OK)
        *made = link;
    else
        opal__ucx_link_destroy(link);
    return status;
}

void opal__ucx_await(const ucx_endpoint *endpoint, void *request, int64_t deadline) {
    const ucx_api *api = endpoint->api;
    if (!UCS_PTR_IS_PTR(request))
        return;
    while (api->ucp_request_check_status(request) == UCS_INPROGRESS && opal__now() < deadline)
        if (api->ucp_worker_progress(endpoint->worker) == 0)
            sched_yield();
    api->ucp_request_free(request);
}

/* A forced close needs nothing from the peer, but UCX finishes it only in its own progress. */
bool opal__ucx_close_eps(ucx_link *link) {
    const ucp_request_param_t forced = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                        .flags = UCP_EP_CLOSE_FLAG_FORCE};
    int64_t deadline = opal__deadline(OPAL_MILLISECONDS(5000));
    link->lost_data_ep = true;
    for (int role = UCX_EP_COUNT - 1; role >= 0; role--) {
        void *closing =
            link->eps[role] ? link->api->ucp_ep_close_nbx(link->eps[role], &forced) : NULL;
        link->eps[role] = NULL;
        opal__ucx_await(link->endpoint, closing, deadline);
    }
    while (link->unsent + link->moving > 0 && opal__now() < deadline)
        link->api->ucp_worker_progress(link->endpoint->worker);
    return link->unsent + link->moving == 0;
}

void opal__ucx_link_destroy(ucx_link *link) {
    ucx_endpoint *endpoint = link->endpoint;
    size_t slot = opal__get32(link->token);
    endpoint->slots[slot] = NULL;
    if (slot < endpoint->first_free_slot)
        endpoint->first_free_slot = slot;
    link->front = NULL;
    bool released = endpoint->front->forked || opal__ucx_close_eps(link);
    opal__list_remove(&link->in_partner);
    opal__list_leave(&link->deferred);
    opal__list_free(&link->early);
    free(link->partial);
    if (!released) {
        /* Its callbacks may still come, so the link must stay. */
        opal_log(endpoint->front->module->component, OPAL_LOG_WARNING,
                 "UCX has not given back the buffers of a closed link");
        return;
    }
    opal__list_free(&link->sends);
    opal__list_free(&link->queued);
    opal__list_free(&link->fetches);
    opal__list_free(&link->finished);
    opal__ucx_accesses_free(&link->accesses);
    opal__ucx_unmap_all(link);
    free(link);
}

ucx_link *opal__ucx_link_of(const ucx_endpoint *endpoint, const unsigned char *header) {
    size_t slot = opal__get32(header);
    ucx_link *link = slot < endpoint->slot_count ? endpoint->slots[slot] : NULL;
    return link && memcmp(link->token, header, UCX_TOKEN_SIZE) == 0 ? link : NULL;
}

/* ---- Packets ---- */

/* Over TCP, frequent acknowledgements spare most messages a UCX_TRAILER. */
enum { SPARE_ROOM = 8192, PACKETS_PER_ACK = 24 };

void opal__ucx_write_header(const ucx_link *link, unsigned char *header, ucx_kind kind,
                            uint64_t value) {
    memcpy(header, link->peer_token, UCX_TOKEN_SIZE);
    header[UCX_AT_KIND] = (unsigned char)kind;
    header[UCX_AT_WANTS_ACK] = 0;
    opal__put64(header + UCX_AT_POSITION, link->sent);
    opal__put64(header + UCX_AT_VALUE, value);
}

static void finish_packet(ucx_packet *packet, ucs_status_t status) {
    ucx_link *link = packet->link;
    if (status != UCS_OK)
        opal__ucx_fail(link, false, "UCX cannot send: %s", link->api->ucs_status_string(status));
    ucx_kind kind = packet->header[UCX_AT_KIND];
    if (kind == UCX_FRAGMENT || kind == UCX_MESSAGE) {
        link->lost_message |= status != UCS_OK;
        link->last_sent_at = opal__now();
    }
    free(packet);
}

static void on_packet_sent(void *request, ucs_status_t status, void *arg) {
    ucx_link *link = ((ucx_packet *)arg)->link;
    if (--link->unsent == 0 && link->owes_drained)
        opal__ucx_defer(link);
    finish_packet(arg, status);
    link->api->ucp_request_free(request);
}

void opal__ucx_post_part(ucx_link *link, ucx_kind kind, uint64_t value, opal_transfer *message,
                         size_t offset, size_t length) {
    if (!link->eps[UCX_OUT])
        return;
    ucx_packet *packet = malloc(sizeof *packet + length);
    if (!packet) {
        opal__ucx_fail(link, true, "out of memory");
        return;
    }
    packet->link = link;
    opal__ucx_gather(packet->body, message, offset, length);
    opal__ucx_write_header(link, packet->header, kind, value);
    link->packets_sent += kind != UCX_HELLO;
    if (kind >= UCX_FRAGMENT) {
        link->sent += length + UCX_PACKET_COST;
        if (link->settling || link->sent - link->asked >= link->window / 2 ||
            (link->lanes.packets_over_tcp &&
             link->packets_sent - link->packets_asked >= PACKETS_PER_ACK)) {
            packet->header[UCX_AT_WANTS_ACK] = 1;
            link->asked = link->sent;
            link->packets_asked = link->packets_sent;
        }
    }
    ucp_request_param_t param = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                 UCP_OP_ATTR_FIELD_USER_DATA |
                                                 UCP_OP_ATTR_FIELD_FLAGS,
                                 .flags = UCP_AM_SEND_FLAG_EAGER,
                                 .cb.send = on_packet_sent,
                                 .user_data = packet};
    void *request = link->api->ucp_am_send_nbx(link->eps[UCX_OUT], UCX_PACKET_ID, packet->header,
                                               UCX_HEADER_SIZE, packet->body, length, &param);
    if (UCS_PTR_IS_PTR(request))
        link->unsent++; // NOLINT(clang-analyzer-unix.Malloc): on_packet_sent() frees the packet
    else
        finish_packet(packet, UCS_PTR_STATUS(request));
}

void opal__ucx_post(ucx_link *link, ucx_kind kind, uint64_t value, const void *body,
                    size_t length) {
    opal_transfer whole = {.data = (void *)body, .length = length};
    opal__ucx_post_part(link, kind, value, &whole, 0, length);
}

/*
 * The spare packet is for a hello that arrives when memory has run out. Dropping the hello would
 * leave its sender waiting, and there is no link yet that could be failed.
 */
bool opal__ucx_keep_spare(ucx_endpoint *endpoint) {
    if (!endpoint->spare)
        endpoint->spare = malloc(sizeof *endpoint->spare + SPARE_ROOM);
    return endpoint->spare != NULL;
}

static ucx_packet *use_spare(ucx_endpoint *endpoint, size_t length) {
    ucx_packet *packet = length <= SPARE_ROOM ? endpoint->spare : NULL;
    if (packet)
        endpoint->spare = NULL;
    return packet;
}

/*
 * Fails the link of a dropped packet. If it has none, the packet may have been a hello, so this
 * fails every link that is not up yet.
 */
static void lose_packet(ucx_endpoint *endpoint, const unsigned char *header) {
    ucx_link *owner = opal__ucx_link_of(endpoint, header);
    if (owner)
        opal__ucx_fail(owner, true, "out of memory");
    for (size_t slot = 0; !owner && slot < endpoint->slot_count; slot++)
        if (endpoint->slots[slot] && !endpoint->slots[slot]->up)
            opal__ucx_fail(endpoint->slots[slot], true, "out of memory");
}

ucs_status_t opal__ucx_on_packet(void *arg, const void *header, size_t header_length, void *data,
                                 size_t length, const ucp_am_recv_param_t *param) {
    ucx_endpoint *endpoint = arg;
    if (header_length != UCX_HEADER_SIZE || param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)
        return UCS_OK;
    opal__ucx_keep_spare(endpoint);
    ucx_packet *packet = malloc(sizeof *packet + length);
    if (!packet)
        packet = use_spare(endpoint, length);
    if (packet) {
        packet->length = length;
        memcpy(packet->header, header, UCX_HEADER_SIZE);
        if (length > 0)
            opal__copy(packet->body, data, length);
        opal__list_append(&endpoint->inbox, &packet->node);
    } else {
        lose_packet(endpoint, header);
    }
    return UCS_OK;
}
