/* Frames to a link's socket. Short messages may share a system call; bulk data goes straight from
 * its buffer, in frames between which messages pass. */
#include "components/transport/tcp/tcp.h"

#include "opal/util/fast.h"

#include <sys/uio.h>

/* From this length on, a message costs more to copy than to give a system call of its own. */
enum { DIRECT_MIN = 8 << 10 };

/* The bytes ahead of a body that leaves from the user's memory. The kernel often copies a write to
 * the start of a page, and large buffers begin at or just after the start of theirs. With a mere
 * head between, its copy in or its copy out would be askew: see opal__is_askew(). */
enum { PREFIX = 128 };

/* After this many nanoseconds with no write, the next one reads ahead first. */
enum { OUT_OF_TOUCH = 50000 };

/* Returns how much the socket took. */
static size_t transmit(tcp_link *link, struct iovec *parts, size_t count) {
    int64_t now = opal__now();
    if (now - link->wrote_at > OUT_OF_TOUCH)
        opal__tcp_read_ahead(link);
    link->wrote_at = now;

    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += parts[i].iov_len;
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = count};
    ssize_t sent = count == 1 ? send(link->watch.fd, parts->iov_base, total, MSG_NOSIGNAL)
                              : sendmsg(link->watch.fd, &message, MSG_NOSIGNAL);
    link->blocked = sent < (ssize_t)total;
    link->wrote_in_poll = link->tcp->polls;
    if (sent < 0) {
        if (!tcp_would_block(errno))
            opal__tcp_link_break(link, errno);
        return 0;
    }
    if (opal__list_empty(&link->unacked))
        opal__tcp_health_watch(link);
    return (size_t)sent;
}

/* Puts a frame in the buffer. Room is always left for a lead, so that a flood of messages cannot
 * keep bulk data out. */
static bool append(tcp_link *link, wire_header head, const void *body) {
    size_t size = WIRE_HEADER_SIZE + head.length;
    if (!opal__tcp_buffer_reserve(link, &link->out, size + PREFIX))
        return false;
    unsigned char *at = link->out->bytes + link->out->end;
    wire_header_write(at, head);
    opal__copy(at + WIRE_HEADER_SIZE, body, head.length);
    link->out->end += size;
    link->ack_requested = head.kind == WIRE_ACK_REQUEST;
    return true;
}

/* Puts a gap and a head in the buffer, for a body that leaves from the user's memory. */
static bool append_prefix(tcp_link *link, wire_header head) {
    if (!opal__tcp_buffer_reserve(link, &link->out, PREFIX))
        return false;
    unsigned char *at = memset(link->out->bytes + link->out->end, 0, PREFIX);
    wire_header_write(at,
                      (wire_header){.kind = WIRE_PADDING, .length = PREFIX - 2 * WIRE_HEADER_SIZE});
    wire_header_write(at + PREFIX - WIRE_HEADER_SIZE, head);
    link->out->end += PREFIX;
    link->ack_requested = false;
    return true;
}

static void append_fetches(tcp_link *link) {
    while (!opal__list_empty(&link->unrequested)) {
        opal_transfer *transfer = tcp_first_transfer(&link->unrequested);
        unsigned char wanted[sizeof(uint64_t)];
        opal__put64(wanted, transfer->length);
        if (!append(link, (wire_header){WIRE_FETCH, sizeof wanted, transfer->id}, wanted))
            return;
        opal__list *node = &tcp_transfer_of(transfer)->node;
        opal__list_remove(node);
        opal__list_append(&link->fetching, node);
    }
}

static void begin_data(tcp_link *link) {
    opal_transfer *transfer = tcp_first_transfer(&link->serving);
    const tcp_transfer *state = tcp_transfer_of(transfer);
    size_t length = tcp_min(state->wanted - state->moved, WIRE_DATA_MAX);
    if (append_prefix(link, (wire_header){WIRE_DATA, length, transfer->id})) {
        link->out_ahead = tcp_buffered(link->out);
        link->out_data = length;
    }
}

/* Takes the bytes that have left off the front of the output. */
static void consume(tcp_link *link, size_t sent) {
    size_t ahead = tcp_min(sent, link->out_ahead);
    size_t data = tcp_min(sent - ahead, link->out_data);
    link->out_ahead -= ahead;
    link->out_data -= data;
    if (data) {
        tcp_transfer *state = tcp_transfer_of(tcp_first_transfer(&link->serving));
        state->moved += data;
        if (state->moved == state->wanted)
            opal__list_remove(&state->node);
    }
    if (link->out)
        link->out->start += sent - data;
    link->out_messages -= tcp_min(sent - data, link->out_messages);
    opal__tcp_buffer_release(link, &link->out);
}

bool opal__tcp_write(tcp_link *link) {
    if (link->phase != TCP_UP)
        return false;
    append_fetches(link);
    if (!link->out_data && !opal__list_empty(&link->serving))
        begin_data(link);

    unsigned char *held = link->out ? link->out->bytes + link->out->start : NULL;
    struct iovec parts[3];
    size_t count = 0;
    if (link->out_ahead)
        parts[count++] = (struct iovec){held, link->out_ahead};
    if (link->out_data) {
        opal_transfer *transfer = tcp_first_transfer(&link->serving);
        char *next = (char *)transfer->data + tcp_transfer_of(transfer)->moved;
        parts[count++] = (struct iovec){next, link->out_data};
    }
    if (tcp_buffered(link->out) > link->out_ahead)
        parts[count++] =
            (struct iovec){held + link->out_ahead, tcp_buffered(link->out) - link->out_ahead};
    size_t sent = count ? transmit(link, parts, count) : 0;
    consume(link, sent);
    return sent > 0;
}

/* ---- Messages ---- */

/* Sends from the caller's memory when nothing is ahead, and holds only what the socket refuses. */
static bool send_direct(tcp_link *link, wire_header head, const void *data) {
    if (!append_prefix(link, head))
        return false;
    tcp_buffer *out = link->out;
    struct iovec parts[] = {{out->bytes, PREFIX}, {(void *)data, head.length}};
    size_t sent = transmit(link, parts, 2);
    size_t gone = sent > PREFIX ? sent - PREFIX : 0;
    opal__copy(out->bytes + PREFIX, (const char *)data + gone, head.length - gone);
    out->start = sent - gone;
    out->end += head.length - gone;
    link->out_messages = tcp_buffered(out);
    opal__tcp_buffer_release(link, &link->out);
    return true;
}

/* Returns whether the message was taken. */
static bool send_message(tcp_link *link, wire_header head, const void *data, unsigned flags) {
    bool is_long = head.length >= DIRECT_MIN;
    if (link->out && is_long && !link->blocked)
        opal__tcp_write(link);
    if (link->phase != TCP_UP)
        return false;
    if (is_long && !tcp_has_output(link))
        return send_direct(link, head, data);

    append_fetches(link); /* or messages could take all the room, for ever */
    if (!append(link, head, data))
        return false;
    link->out_messages = tcp_buffered(link->out);
    bool batch = link->tcp->config->batch && link->wrote_in_poll == link->tcp->polls &&
                 link->out_messages < TCP_BATCH_MAX;
    if (!(flags & OPAL_SEND_MAY_HOLD) || !(batch || link->blocked))
        opal__tcp_write(link);
    return true;
}

opal_status opal__tcp_send(opal_link *base, uint64_t header, const void *data, size_t length,
                           unsigned flags) {
    tcp_link *link = base->state;
    bool taken = send_message(link, (wire_header){WIRE_MESSAGE, length, header}, data, flags);
    opal_status status = OPAL_OK;
    if (!taken || link->phase != TCP_UP) {
        status = OPAL_AGAIN;
    } else if (link->out_messages) {
        link->owes_drained = true;
        status = OPAL_PENDING;
    }
    opal__tcp_link_schedule(link, true);
    return status;
}

bool opal__tcp_settled(opal_link *base) {
    tcp_link *link = base->state;
    if (link->phase != TCP_UP)
        return link->phase != TCP_BROKEN; /* a broken link's loss is about to be reported */
    if (!link->out_messages && opal__tcp_unacknowledged(link->watch.fd) == 0)
        return true;
    /* The peer's kernel may sit on its acknowledgement for 40 ms. */
    if (!link->ack_requested && append(link, (wire_header){.kind = WIRE_ACK_REQUEST}, NULL)) {
        opal__tcp_write(link);
        opal__tcp_link_schedule(link, false);
    }
    return false;
}

/* ---- Transfers ---- */

void opal__tcp_fetch(opal_link *base, opal_transfer *transfer) {
    tcp_link *link = base->state;
    tcp_transfer *state = tcp_transfer_of(transfer);
    state->wanted = transfer->length;
    opal__list_append(&link->unrequested, &state->node);
    if (!link->blocked)
        opal__tcp_write(link);
    opal__tcp_link_schedule(link, true);
}

/* An honest peer is done with a transfer only when all that it asked for has left. */
void opal__tcp_withdraw(opal_link *base, opal_transfer *transfer) {
    tcp_transfer *state = tcp_transfer_of(transfer);
    if (state->moved < state->wanted) {
        opal__list_remove(&state->node);
        opal__tcp_link_break(base->state, EPROTO);
    }
}
