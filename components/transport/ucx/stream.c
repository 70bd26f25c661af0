/* The handshake of a link, and its ordered stream of packets. */
#include "components/transport/ucx/ucx.h"

#include "opal/util/bytes.h"
#include "opal/util/clock.h"

#include <stdlib.h>
#include <string.h>

enum { HELLO_FIXED = UCX_INTRODUCTION_SIZE + OPAL_GREETING_SIZE };

/*
 * How long a flush waits for the acknowledgement of a peer that is not polling. That is enough for
 * the network to deliver the packets.
 */
#define SETTLING_TIME OPAL_MILLISECONDS(20)

/* ---- The handshake ---- */

static void attach(opal_link *front, ucx_link *link) {
    link->front = front;
    front->state = link;
}

static void introduce(const ucx_link *link, unsigned char *body) {
    memcpy(body, link->token, UCX_TOKEN_SIZE);
    opal__put32(body + UCX_TOKEN_SIZE, link->set);
}

static uint32_t set_named_by(const ucx_packet *packet) {
    return opal__get32(packet->body + UCX_TOKEN_SIZE);
}

opal_status opal__ucx_connect(opal_link *front, const void *address, size_t length) {
    const opal_endpoint *own = front->endpoint;
    unsigned char *hello = malloc(HELLO_FIXED + own->address_length);
    if (!hello)
        return OPAL_FAIL_MEMORY();
    ucx_link *link;
    opal_status status = opal__ucx_link_create(own->state, address, length, &link);
    if (status == OPAL_OK) {
        attach(front, link);
        introduce(link, hello);
        opal_link_greet(front, hello + UCX_INTRODUCTION_SIZE);
        memcpy(hello + HELLO_FIXED, own->address, own->address_length);
        opal__ucx_post(link, UCX_HELLO, link->endpoint->receive_room, hello,
                       HELLO_FIXED + own->address_length);
    }
    free(hello);
    return status == OPAL_OK ? OPAL_PENDING : status;
}

/*
 * Brings the link up from the peer's hello or answer. Over TCP the window is limited to the peer's
 * socket buffer: the excess would wait in our kernel, which discards it some time after this
 * process exits.
 */
static void establish(ucx_link *link, const ucx_packet *packet) {
    uint64_t room = opal__get64(packet->header + UCX_AT_VALUE), window = link->endpoint->window;
    link->window = link->lanes.packets_over_tcp && room < window ? room : window;
    memcpy(link->peer_token, packet->body, UCX_TOKEN_SIZE);
    opal__ucx_link_move(link, set_named_by(packet));
    link->up = true;
}

static opal_status link_for(ucx_endpoint *endpoint, const ucx_packet *hello, ucx_link **link) {
    return opal__ucx_link_accept(endpoint, hello->body + HELLO_FIXED, hello->length - HELLO_FIXED,
                                 set_named_by(hello), link);
}

static void refuse(ucx_endpoint *endpoint, const ucx_packet *hello) {
    ucx_link *refused;
    if (link_for(endpoint, hello, &refused) != OPAL_OK)
        return;
    memcpy(refused->peer_token, hello->body, UCX_TOKEN_SIZE);
    opal__ucx_post(refused, UCX_REFUSAL, 0, NULL, 0);
}

/* Returns false if the hello must wait. When both sides have started the same link at once, the
 * admitted hello only completes our own attempt. */
static bool admit_hello(ucx_endpoint *endpoint, const ucx_packet *hello) {
    unsigned char reply[UCX_INTRODUCTION_SIZE + OPAL_ANSWER_SIZE];
    opal_link *front;
    opal_status status = opal_endpoint_admit(endpoint->front, hello->body + UCX_INTRODUCTION_SIZE,
                                             reply + UCX_INTRODUCTION_SIZE, &front);
    if (status == OPAL_AGAIN)
        return false;
    if (status != OPAL_OK) {
        refuse(endpoint, hello);
        return true;
    }
    ucx_link *link = front->state;
    if (!link && link_for(endpoint, hello, &link) != OPAL_OK) {
        opal_link_down(front);
        refuse(endpoint, hello);
        return true;
    }
    attach(front, link);
    if (!link->up) {
        establish(link, hello);
        introduce(link, reply);
        opal__ucx_post(link, UCX_ANSWER, endpoint->receive_room, reply, sizeof reply);
    }
    return true;
}

static void take_reply(ucx_link *link, const ucx_packet *reply) {
    if (reply->header[UCX_AT_KIND] != UCX_ANSWER) {
        opal__ucx_fail(link, true, "the peer refused the link");
    } else if (reply->length != UCX_INTRODUCTION_SIZE + OPAL_ANSWER_SIZE ||
               !opal_link_answered(link->front, reply->body + UCX_INTRODUCTION_SIZE)) {
        opal__ucx_fail(link, true, "another worker answered in the peer's place");
    } else {
        establish(link, reply);
        opal_link_up(link->front);
    }
}

/*
 * Without UCX_CLOSE, the peer would notice the close only through UCX's keep-alive on RDMA
 * hardware, and not at all while a forked child holds our sockets.
 */
static void send_close(ucx_link *link) {
    if (link->up && !link->sent_close)
        opal__ucx_post(link, UCX_CLOSE, 0, NULL, 0);
    link->sent_close = true;
}

void opal__ucx_disconnect(opal_link *front) {
    ucx_link *link = front->state;
    if (!link)
        return;
    if (!front->endpoint->forked)
        send_close(link);
    link->front = NULL;
    if (!front->endpoint->forked && opal__ucx_lingers(link))
        opal__ucx_fail(link, true, "it was disconnected");
    else
        opal__ucx_link_destroy(link);
}

/* ---- Sending ---- */

static bool window_exceeded(const ucx_link *link) {
    return link->sent - link->acked > link->window;
}

/*
 * UCX's TCP transport completes a send even if the socket was full and the tail is still buffered
 * in UCX. It then accepts no further packet, so if it accepts a UCX_TRAILER, the message is in the
 * kernel. A trailer is needed only if the socket may be full; the kernel charges it up to about 1
 * KiB of overhead per packet.
 */
static bool needs_trailer(const ucx_link *link) {
    uint64_t charge = link->sent - link->acked + 1024 * (link->packets_sent - link->packets_acked);
    return link->lanes.packets_over_tcp && charge > link->endpoint->send_room;
}

static bool all_has_left(const ucx_link *link) {
    return link->unsent == 0 && !link->lost_message && !window_exceeded(link);
}

static opal_status send_message(ucx_link *link, uint64_t header, opal_transfer *message) {
    if (*link->error || window_exceeded(link))
        return OPAL_AGAIN;
    size_t length = message->length, offset = 0;
    size_t most = link->lanes.packets_over_tcp ? UCX_MESSAGE_MAX : UCX_FRAGMENT_MAX;
    for (; length - offset > most && !*link->error; offset += UCX_FRAGMENT_MAX)
        opal__ucx_post_part(link, UCX_FRAGMENT, length, message, offset, UCX_FRAGMENT_MAX);
    if (!*link->error)
        opal__ucx_post_part(link, UCX_MESSAGE, header, message, offset, length - offset);
    if (!*link->error && needs_trailer(link))
        opal__ucx_post(link, UCX_TRAILER, 0, NULL, 0);
    if (*link->error)
        return OPAL_AGAIN;
    if (all_has_left(link) && !link->owes_drained)
        return OPAL_OK;
    link->owes_drained = true;
    return OPAL_PENDING;
}

opal_status opal__ucx_send(opal_link *front, uint64_t header, const void *data, size_t length,
                           unsigned flags) {
    (void)flags;
    return send_message(front->state, header,
                        &(opal_transfer){.data = (void *)data, .length = length});
}

opal_status opal__ucx_send_pieces(opal_link *front, uint64_t header, const opal_piece *pieces,
                                  size_t count, size_t length, unsigned flags) {
    (void)count;
    (void)flags;
    return send_message(front->state, header, &(opal_transfer){.piece = pieces, .length = length});
}

/*
 * Whether the link can be closed without loss: closing an RDMA endpoint drops what the adapter has
 * not sent yet. Replies to the peer may be sent between two calls, so while `settling` every packet
 * asks for a UCX_ACK. Otherwise those replies could keep the link unsettled.
 */
bool opal__ucx_settled(opal_link *front) {
    ucx_link *link = front->state;
    link->settling = link->acked != link->sent && !*link->error;
    if (link->settling && link->asked != link->sent)
        opal__ucx_post(link, UCX_ACK_REQUEST, 0, NULL, 0);
    if (link->unsent == 0 && opal__now() - link->last_sent_at >= SETTLING_TIME)
        link->settling = false;
    return !link->settling;
}

/* ---- Receiving ---- */

static uint64_t position_of(const opal__list *node) {
    return opal__get64(OPAL_CONTAINER(node, ucx_packet, node)->header + UCX_AT_POSITION);
}

/* Fails the link, and delivers nothing that comes after the packet at hand. */
static void reject(ucx_link *link, const char *why) {
    opal__ucx_fail(link, true, "%s", why);
    link->rejected = true;
}

static bool add_fragment(ucx_link *link, const ucx_packet *packet) {
    if (packet->length > link->partial_length - link->partial_filled)
        return false;
    memcpy(link->partial + link->partial_filled, packet->body, packet->length);
    link->partial_filled += packet->length;
    return true;
}

static void take_fragment(ucx_link *link, uint64_t length, const ucx_packet *packet) {
    if (!link->partial && length > UCX_FRAGMENT_MAX && length <= UCX_MESSAGE_MAX) {
        link->partial = malloc(length);
        link->partial_length = length;
        link->partial_filled = 0;
        if (!link->partial)
            reject(link, "out of memory");
    }
    if (!link->partial || !add_fragment(link, packet))
        reject(link, "the peer's fragments do not add up");
}

static void take_message(ucx_link *link, uint64_t header, const ucx_packet *packet) {
    if (!link->partial)
        opal_link_deliver(link->front, header, packet->body, packet->length);
    else if (add_fragment(link, packet) && link->partial_filled == link->partial_length)
        opal_link_deliver(link->front, header, link->partial, link->partial_length);
    else
        reject(link, "the peer's fragments do not add up");
    free(link->partial);
    link->partial = NULL;
}

/* The peer's replies to our puts and gets come through another ep, so drain UCX first. */
static void take_close(ucx_link *link) {
    link->must_drain |= link->accesses.part_count > 0;
    opal__ucx_fail(link, true, "the peer closed the link");
}

static void take_in_order(ucx_link *link, const ucx_packet *packet) {
    uint64_t value = opal__get64(packet->header + UCX_AT_VALUE);
    ucx_kind kind = packet->header[UCX_AT_KIND];
    link->expected += packet->length + UCX_PACKET_COST;
    if (kind == UCX_MESSAGE)
        take_message(link, value, packet);
    else if (kind == UCX_FRAGMENT)
        take_fragment(link, value, packet);
    else if (kind == UCX_FETCH && packet->length == sizeof(uint64_t))
        opal__ucx_on_fetch(link, value, opal__get64(packet->body));
    else if (kind == UCX_SENT)
        opal__ucx_on_sent(link, value);
    else if (kind == UCX_CLOSE)
        take_close(link);
    else if (kind != UCX_ACK_REQUEST && kind != UCX_TRAILER)
        reject(link, "the peer sent a packet that makes no sense");
    if (packet->header[UCX_AT_WANTS_ACK] && !*link->error) {
        unsigned char count[sizeof(uint64_t)];
        opal__put64(count, link->packets_received);
        opal__ucx_post(link, UCX_ACK, link->expected, count, sizeof count);
    }
}

static void take_ack(ucx_link *link, const ucx_packet *ack) {
    uint64_t reached = opal__get64(ack->header + UCX_AT_VALUE);
    if (ack->length != sizeof(uint64_t) || reached <= link->acked || reached > link->sent)
        return;
    link->acked = reached;
    link->packets_acked = opal__get64(ack->body);
    opal__ucx_defer(link);
}

/*
 * Delivers the packets that are next in order. UCX does not order active messages, so packets may
 * even arrive before the UCX_ANSWER that brings the link up.
 */
static void take_ready_packets(ucx_link *link) {
    OPAL_LIST_EACH (node, &link->early) {
        if (!link->up || link->rejected || position_of(node) > link->expected)
            return;
        if (position_of(node) == link->expected)
            take_in_order(link, OPAL_CONTAINER(node, ucx_packet, node));
        else
            reject(link, "the peer's packets overlap");
        opal__list_remove(node);
        free(node);
    }
}

static void insert_by_position(opal__list *early, opal__list *node) {
    opal__list *place = early;
    while (place->prev != early && position_of(place->prev) > position_of(node))
        place = place->prev;
    opal__list_append(place, node);
}

/* Keeps the packet or frees it. */
static void take_packet(ucx_endpoint *endpoint, ucx_packet *packet) {
    ucx_kind kind = packet->header[UCX_AT_KIND];
    if (kind == UCX_HELLO && packet->length > HELLO_FIXED) {
        if (admit_hello(endpoint, packet))
            free(packet);
        else
            opal__list_append(&endpoint->hellos, &packet->node);
        return;
    }
    ucx_link *link = opal__ucx_link_of(endpoint, packet->header);
    if (!link || !link->front) {
        free(packet);
        return;
    }
    link->packets_received++;
    if (kind >= UCX_FRAGMENT) {
        insert_by_position(&link->early, &packet->node);
    } else {
        if (kind == UCX_ACK)
            take_ack(link, packet);
        if ((kind == UCX_ANSWER || kind == UCX_REFUSAL) && !link->up)
            take_reply(link, packet);
        free(packet);
    }
    take_ready_packets(link);
}

static void run_deferred(ucx_link *link) {
    if (!link->front) {
        if (*link->error && !opal__ucx_lingers(link))
            opal__ucx_link_destroy(link);
        return;
    }
    opal__ucx_finish_transfers(link);
    opal__ucx_finish_accesses(link);
    if (link->owes_drained && all_has_left(link)) {
        link->owes_drained = false;
        opal_link_drained(link->front);
    }
    if (link->must_drain) {
        /* Except over TCP, UCX can report a peer's exit before its last packets. */
        link->must_drain = false;
        opal__ucx_drain(link->endpoint);
        opal__ucx_defer(link);
    } else if (link->ended) {
        opal_last_error_set("%s", link->error);
        opal_link_down(link->front);
    } else if (*link->error) {
        /* The link ends when the incoming ep fails, or when the peer answers this UCX_CLOSE. */
        send_close(link);
    }
}

static bool take_inbox(ucx_endpoint *endpoint) {
    opal__list *first = endpoint->inbox.next;
    size_t taken = 0;
    opal__list_init(&endpoint->inbox);
    for (opal__list *node = first, *next; node != &endpoint->inbox; node = next, taken++) {
        next = node->next;
        take_packet(endpoint, OPAL_CONTAINER(node, ucx_packet, node));
    }
    return taken > 0;
}

/* A busy worker retries one waiting hello in each poll, so a poll costs the same with many links.
 */
static bool retry_hellos(ucx_endpoint *endpoint) {
    bool handled = false;
    OPAL_LIST_EACH (node, &endpoint->hellos) {
        if (admit_hello(endpoint, OPAL_CONTAINER(node, ucx_packet, node))) {
            opal__list_remove(node);
            free(node);
            handled = true;
        } else if (!endpoint->retry_all_hellos) {
            opal__list_remove(node);
            opal__list_append(&endpoint->hellos, node);
            break;
        }
    }
    return handled;
}

bool opal__ucx_dispatch(ucx_endpoint *endpoint) {
    bool worked = take_inbox(endpoint);
    worked |= retry_hellos(endpoint);
    /*
     * Deferred work can poll UCX. Packets that arrive then must be handled before any link fails.
     */
    while (!opal__list_empty(&endpoint->deferred) && opal__list_empty(&endpoint->inbox)) {
        opal__list *first = endpoint->deferred.next;
        opal__list_leave(first);
        run_deferred(OPAL_CONTAINER(first, ucx_link, deferred));
        worked = true;
    }
    return worked;
}
