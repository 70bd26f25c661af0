/*
 * Rendezvous transfers, straight from the sender's buffer to the matched receive's.
 *
 * The receiver requests the data with UCX_FETCH, and UCX's rendezvous moves it. The sender then
 * sends UCX_SENT, and only that completes the transfer. On one machine UCX may read the sender's
 * memory without the sender's help, so the receiver could not otherwise tell whether the sender had
 * reused the buffer meanwhile.
 */
#include "components/transport/ucx/ucx.h"

#include "opal/util/bytes.h"

#include <stdlib.h>

/* The most fetches under way on a link. It bounds find_fetch(), and the requests inside UCX. */
enum { FETCHES_MAX = 64 };

typedef struct ucx_transfer {
    opal__list node;
    ucx_link *link;
    opal_transfer *fetched; /* NULL on the sender */
    ucx_copied bytes;
    uint64_t id;
    bool started, moved, sender_done;
    unsigned char header[UCX_HEADER_SIZE];
} ucx_transfer;

static ucx_transfer *transfer_create(ucx_link *link, uint64_t id, opal_transfer *fetched) {
    if (*link->error)
        return NULL;
    ucx_transfer *made = malloc(sizeof *made);
    if (!made) {
        opal__ucx_fail(link, true, "out of memory");
        return NULL;
    }
    *made = (ucx_transfer){.link = link, .fetched = fetched, .id = id, .sender_done = !fetched};
    opal__list_append(fetched ? &link->queued : &link->sends, &made->node);
    return made;
}

static ucx_transfer *find_fetch(ucx_link *link, uint64_t id) {
    OPAL_LIST_EACH (node, &link->fetches) {
        ucx_transfer *transfer = OPAL_CONTAINER(node, ucx_transfer, node);
        if (transfer->id == id)
            return transfer;
    }
    return NULL;
}

static void finish_if_whole(ucx_transfer *transfer) {
    if (!transfer->moved || !transfer->sender_done)
        return;
    opal__list_remove(&transfer->node);
    opal__list_append(&transfer->link->finished, &transfer->node);
    opal__ucx_defer(transfer->link);
}

static void set_moved(ucx_transfer *transfer, ucs_status_t status) {
    transfer->moved = status == UCS_OK;
    transfer->bytes.is_sending = false;
    if (status != UCS_OK)
        opal__ucx_fail(transfer->link, false, "UCX cannot move a large message: %s",
                       transfer->link->api->ucs_status_string(status));
    finish_if_whole(transfer);
}

static void set_started(ucx_transfer *transfer, void *request) {
    transfer->started = true;
    if (UCS_PTR_IS_PTR(request))
        transfer->link->moving++;
    else
        set_moved(transfer, UCS_PTR_STATUS(request));
}

static void on_moved(void *request, ucs_status_t status, void *arg) {
    ucx_transfer *transfer = arg;
    transfer->link->moving--;
    set_moved(transfer, status);
    transfer->link->api->ucp_request_free(request);
}

typedef struct ucx_buffer {
    void *address;
    size_t count;
    ucp_datatype_t type;
} ucx_buffer;

/*
 * Describes the first `length` bytes of a message to UCX. Over TCP it uses the copying datatype: if
 * a peer exits during a zero-copy send, UCX 1.13 completes the send twice and aborts.
 */
static ucx_buffer buffer_of(ucx_transfer *transfer, opal_transfer *message, size_t length) {
    if (message->data && !transfer->link->lanes.bulk_over_tcp)
        return (ucx_buffer){message->data, length, ucp_dt_make_contig(1)};
    transfer->bytes = (ucx_copied){.message = message, .length = length};
    return (ucx_buffer){&transfer->bytes, 1, transfer->link->endpoint->copied};
}

/* ---- The sender ---- */

/* On the sender, a transfer's scratch[0] is 1 from its UCX_FETCH until its UCX_SENT. */
void opal__ucx_on_fetch(ucx_link *link, uint64_t id, uint64_t length) {
    opal_transfer *offered = opal_link_offered(link->front, id);
    if (!offered || offered->scratch[0] || length == 0 || length > offered->length) {
        opal__ucx_fail(link, true, "the peer asked for data that is not on offer");
        return;
    }
    ucx_transfer *transfer = transfer_create(link, id, NULL);
    if (!transfer)
        return;
    offered->scratch[0] = 1;
    ucx_buffer buffer = buffer_of(transfer, offered, length);
    opal__ucx_write_header(link, transfer->header, UCX_BULK, id);
    ucp_request_param_t param = {.op_attr_mask =
                                     UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                     UCP_OP_ATTR_FIELD_FLAGS | UCP_OP_ATTR_FIELD_DATATYPE,
                                 .datatype = buffer.type,
                                 .flags = UCP_AM_SEND_FLAG_RNDV,
                                 .cb.send = on_moved,
                                 .user_data = transfer};
    set_started(transfer,
                link->api->ucp_am_send_nbx(link->eps[UCX_DATA], UCX_BULK_ID, transfer->header,
                                           UCX_HEADER_SIZE, buffer.address, buffer.count, &param));
}

/* A correct peer is done only after UCX_SENT. Only closing the eps stops UCX from reading. */
void opal__ucx_withdraw(opal_link *front, opal_transfer *transfer) {
    if (!transfer->scratch[0])
        return;
    opal__ucx_fail(front->state, true, "the peer ended a transfer that was still under way");
    opal__ucx_close_eps(front->state);
}

/* ---- The receiver ---- */

static void start_fetches(ucx_link *link) {
    OPAL_LIST_EACH (node, &link->queued) {
        if (link->fetch_count == FETCHES_MAX || *link->error)
            return;
        const ucx_transfer *transfer = OPAL_CONTAINER(node, ucx_transfer, node);
        opal__list_remove(node);
        opal__list_append(&link->fetches, node);
        link->fetch_count++;
        unsigned char length[sizeof(uint64_t)];
        opal__put64(length, transfer->fetched->length);
        opal__ucx_post(link, UCX_FETCH, transfer->id, length, sizeof length);
    }
}

void opal__ucx_fetch(opal_link *front, opal_transfer *transfer) {
    transfer_create(front->state, transfer->id, transfer);
    start_fetches(front->state);
}

static void on_received(void *request, ucs_status_t status, size_t length, void *arg) {
    (void)length;
    on_moved(request, status, arg);
}

ucs_status_t opal__ucx_on_bulk(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param) {
    ucx_link *link = header_length == UCX_HEADER_SIZE ? opal__ucx_link_of(arg, header) : NULL;
    /* Dropping it with UCS_OK would tell the sender that the data has moved. */
    if (!link || *link->error)
        return UCS_ERR_CANCELED;
    ucx_transfer *transfer = find_fetch(link, opal__get64((const char *)header + UCX_AT_VALUE));
    if (!transfer || transfer->started || length != transfer->fetched->length ||
        !(param->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV)) {
        opal__ucx_fail(link, true, "the peer sent data that was not asked for");
        return UCS_ERR_CANCELED;
    }
    ucx_buffer buffer = buffer_of(transfer, transfer->fetched, length);
    ucp_request_param_t receive = {.op_attr_mask = UCP_OP_ATTR_FIELD_CALLBACK |
                                                   UCP_OP_ATTR_FIELD_USER_DATA |
                                                   UCP_OP_ATTR_FIELD_DATATYPE,
                                   .datatype = buffer.type,
                                   .cb.recv_am = on_received,
                                   .user_data = transfer};
    set_started(transfer, link->api->ucp_am_recv_data_nbx(link->endpoint->worker, data,
                                                          buffer.address, buffer.count, &receive));
    return UCS_OK;
}

void opal__ucx_on_sent(ucx_link *link, uint64_t id) {
    ucx_transfer *transfer = find_fetch(link, id);
    if (!transfer) {
        opal__ucx_fail(link, true, "the peer ended a transfer that was not asked for");
        return;
    }
    transfer->sender_done = true;
    finish_if_whole(transfer);
}

/* ---- Both ---- */

/*
 * UCX 1.13 keeps the socket of a closed TCP ep. If that socket is full and the peer resets it, UCX
 * uses freed memory. So the eps stay open until the send has ended, with zeros in place of the
 * remaining data. The peer does not take those for the message, since no UCX_SENT follows.
 */
bool opal__ucx_lingers(ucx_link *link) {
    if (!link->lanes.bulk_over_tcp || link->lost_data_ep || link->accesses.part_count)
        return false;
    bool is_sending = false;
    opal__list *lists[] = {&link->sends, &link->fetches};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++) {
        OPAL_LIST_EACH (node, lists[i]) {
            ucx_transfer *transfer = OPAL_CONTAINER(node, ucx_transfer, node);
            transfer->bytes.message = NULL;
            is_sending |= transfer->bytes.is_sending;
        }
    }
    return is_sending;
}

void opal__ucx_finish_transfers(ucx_link *link) {
    OPAL_LIST_EACH (node, &link->finished) {
        ucx_transfer *transfer = OPAL_CONTAINER(node, ucx_transfer, node);
        opal_transfer *offered =
            transfer->fetched ? NULL : opal_link_offered(link->front, transfer->id);
        if (transfer->fetched) {
            link->fetch_count--;
            opal_transfer_done(link->front, transfer->fetched, OPAL_TRANSFER_WHOLE);
        }
        if (offered) {
            offered->scratch[0] = 0;
            opal__ucx_post(link, UCX_SENT, transfer->id, NULL, 0);
        }
    }
    opal__list_free(&link->finished);
    start_fetches(link);
}
