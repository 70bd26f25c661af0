/*
 * Writing frames to a link's socket. Short messages may share a system call. Bulk data goes
 * straight from the host's buffer, split into frames so that messages can pass between them.
 *
 * A message has "left" when it would reach the peer even if this process exited. It is not enough
 * that the socket has taken it: the kernel must have transmitted it. After its process has exited,
 * a socket drops its unsent bytes as soon as it has any input, and within a minute if the peer's
 * window stays full. What the peer's kernel has received stays readable there, even after a reset.
 *
 * The peer's kernel may still drop data that fits its window: it rounds the window up with each
 * acknowledgement, so short messages can overrun its buffer. So the peer reports how much it has
 * read, and a message has not left while the peer may have more than WIRE_UNREAD_MAX bytes unread.
 */
#include "components/transport/tcp/tcp.h"

#include "opal/util/fast.h"

/* From this length on, a message costs more to copy than to give a system call of its own. */
enum { DIRECT_MIN = 8 << 10 };

/* What a WIRE_DATA frame takes of the buffer. */
enum { DATA_ROOM = TCP_PREFIX + WIRE_TRAILER_SIZE };

/* Linux counts a packet of 536 bytes or more as full-sized if the previous one was as long. */
enum { FULL_PACKET = 600 };

/* The congestion window counts as nearly full with room for this many packets or fewer. */
enum { FEW_PACKETS = 4 };

/* When a connection is idle, its congestion window shrinks to this many packets. */
enum { RESTART_WINDOW = 10 };

static const unsigned char zeros[4096];

/* Returns how much the socket took. If nothing, errno says why. */
static size_t transmit(tcp_link *link, struct iovec *parts, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++)
        total += parts[i].iov_len;
    opal__tcp_wake_when_sent(link, false); /* it also limits what the socket takes */
    link->wrote_in_poll = link->tcp->polls;
    if (link->tls)
        return opal__tcp_records_send(link, parts, count, total);
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = (uint16_t)count};
    ssize_t taken = count == 1 ? send(link->watch.fd, parts->iov_base, total, MSG_NOSIGNAL)
                               : sendmsg(link->watch.fd, &message, MSG_NOSIGNAL);
    link->blocked = taken < (ssize_t)total;
    if (taken < 0) {
        if (!tcp_would_block(errno) && errno != EFAULT)
            opal__tcp_link_break(link, errno);
        return 0;
    }
    link->written += taken;
    link->unpadded_writes++;
    if (link->sure_writes > 0 && link->written <= link->sure_end) {
        link->sure_writes--;
        link->sent = link->written;
    } else {
        link->sure_writes = 0;
    }
    if (opal__list_empty(&link->unacked))
        opal__tcp_health_watch(link);
    return (size_t)taken;
}

/*
 * Appends `size` bytes to the output buffer and returns their address, or NULL unless they and
 * `spare` more bytes fit.
 */
static unsigned char *extend(tcp_link *link, size_t size, size_t spare) {
    if (!opal__tcp_buffer_reserve(link, &link->out, size + spare))
        return NULL;
    link->ack_requested = false;
    link->out->end += size;
    return link->out->bytes + link->out->end - size;
}

/* Puts a frame's header in the buffer, and returns the place for its body, or NULL. Room is always
 * left to begin a WIRE_DATA frame, so that a flood of messages cannot keep bulk data out. */
static unsigned char *append_header(tcp_link *link, wire_header head) {
    unsigned char *at = extend(link, wire_frame_size(head), DATA_ROOM);
    if (!at)
        return NULL;
    wire_header_write(at, head);
    return at + WIRE_HEADER_SIZE;
}

static bool append(tcp_link *link, wire_header head, const void *body) {
    unsigned char *at = append_header(link, head);
    if (at)
        opal__copy(at, body, head.length);
    return at != NULL;
}

/*
 * Returns the header of a padding frame, which reports `received` to the peer. The caller must send
 * the frame.
 */
static wire_header report(tcp_link *link, size_t length) {
    link->reported = link->received;
    link->owes_report = false;
    return (wire_header){WIRE_PADDING, length, (uint64_t)link->received};
}

static bool append_padding(tcp_link *link, size_t length) {
    return opal__tcp_buffer_reserve(link, &link->out, WIRE_HEADER_SIZE + length + DATA_ROOM) &&
           append(link, report(link, length), zeros);
}

/* Buffers the padding, header and trailer for a body that is sent from the host's buffer. */
static bool append_prefix(tcp_link *link, wire_header head) {
    unsigned char *at = extend(link, DATA_ROOM, 0);
    if (!at)
        return false;
    memset(at, 0, TCP_PREFIX);
    wire_header_write(at, report(link, TCP_PREFIX - 2 * WIRE_HEADER_SIZE));
    wire_header_write(at + TCP_PREFIX - WIRE_HEADER_SIZE, head);
    at[TCP_PREFIX] = WIRE_VALID;
    return true;
}

/*
 * Buffers the pending control frames. A report of bytes read is sent early along with other output,
 * so that it needs no write of its own.
 */
static void append_control(tcp_link *link) {
    if (link->received - link->reported >= WIRE_UNREAD_MAX / 4)
        append_padding(link, 0);
    while (!opal__list_empty(&link->unrequested)) {
        opal_transfer *transfer = tcp_first_transfer(&link->unrequested);
        unsigned char wanted[sizeof(uint64_t)];
        opal__put64(wanted, transfer->length);
        if (!append(link, (wire_header){WIRE_FETCH, sizeof wanted, transfer->id}, wanted))
            return;
        opal__list *node = &tcp_transfer_of(transfer)->node;
        opal__list_remove(node);
        opal__list_append(&link->fetching, node);
        link->expects_data = true;
    }
}

static void begin_data(tcp_link *link) {
    opal_transfer *transfer = tcp_first_transfer(&link->serving);
    const tcp_transfer *state = tcp_transfer_of(transfer);
    size_t length = tcp_min(state->wanted - state->moved, WIRE_DATA_MAX);
    if (append_prefix(link, (wire_header){WIRE_DATA, length, transfer->id})) {
        link->out_ahead = tcp_buffered(link->out) - WIRE_TRAILER_SIZE;
        link->out_data = length;
    }
}

/* Removes the bytes that the socket has taken from the front of the output. */
static void consume(tcp_link *link, size_t taken) {
    size_t ahead = tcp_min(taken, link->out_ahead);
    size_t data = tcp_min(taken - ahead, link->out_data);
    link->out_ahead -= ahead;
    link->out_data -= data;
    if (data) {
        tcp_transfer *state = tcp_transfer_of(tcp_first_transfer(&link->serving));
        state->moved += data;
        if (state->outcome != OPAL_TRANSFER_WHOLE && !link->out_data)
            state->wanted = state->moved; /* no further frame of it is sent */
        if (state->moved == state->wanted)
            opal__list_remove(&state->node);
    }
    link->out->start += taken - data;
    opal__tcp_buffer_release(link, &link->out);
}

/*
 * Writes `before`, `size` of the host's bytes, and `after`. If the host's bytes have too many
 * pieces for one system call, it writes only those that fit, and not `after`.
 */
static size_t transmit_between(tcp_link *link, struct iovec before, opal_transfer *host,
                               size_t offset, size_t size, struct iovec after) {
    tcp_vector vector;
    vector.count = 0;
    tcp_vector_add(&vector, before.iov_base, before.iov_len);
    if (opal__tcp_vector_add_host(&vector, host, offset, size) == size)
        tcp_vector_add(&vector, after.iov_base, after.iov_len);
    return transmit(link, vector.parts, vector.count);
}

/* Writes the output while a WIRE_DATA frame is under way. When its data cannot be read, zeros fill
 * the frame, and the trailer says so. */
static size_t transmit_data(tcp_link *link) {
    opal_transfer *transfer = tcp_first_transfer(&link->serving);
    tcp_transfer *state = tcp_transfer_of(transfer);
    unsigned char *held = link->out->bytes + link->out->start, *trailer = held + link->out_ahead;
    struct iovec before = {held, link->out_ahead};
    struct iovec after = {trailer, tcp_buffered(link->out) - link->out_ahead};
    if (state->outcome == OPAL_TRANSFER_WHOLE) {
        size_t taken =
            transmit_between(link, before, transfer, state->moved, link->out_data, after);
        if (taken || errno != EFAULT)
            return taken;
        state->outcome = OPAL_TRANSFER_BAD_SOURCE;
        *trailer = WIRE_UNREADABLE;
    }
    struct iovec parts[] = {before, {(void *)zeros, tcp_min(link->out_data, sizeof zeros)}};
    return transmit(link, parts, 2);
}

bool opal__tcp_write(tcp_link *link) {
    if (link->phase != TCP_UP)
        return false;
    bool flushed = link->records && opal__tcp_records_flush(link);
    append_control(link);
    if (!link->out_data && !opal__list_empty(&link->serving))
        begin_data(link);
    if (!link->out)
        return flushed;
    struct iovec held = {link->out->bytes + link->out->start, tcp_buffered(link->out)};
    size_t taken = link->out_data ? transmit_data(link) : transmit(link, &held, 1);
    consume(link, taken);
    return taken > 0 || flushed;
}

/* ---- When a message has left ---- */

/* The congestion window counts packets, ten at first, and the peer's kernel delays its
 * acknowledgement of short ones by up to 40 ms. It acknowledges two full packets at once, so two
 * frames of padding keep a burst of short blocking sends going. */
static void force_acknowledgement(tcp_link *link, tcp_send_state state) {
    if (state.in_flight + FEW_PACKETS < state.congestion_window ||
        state.in_flight + 2 > state.congestion_window || state.in_flight < FEW_PACKETS ||
        link->unpadded_writes < state.congestion_window / 2)
        return;
    for (int i = 0; i < 2 && !tcp_has_output(link); i++)
        if (append_padding(link, FULL_PACKET))
            opal__tcp_write(link);
    link->unpadded_writes = 0;
}

/*
 * On loopback nothing paces or queues a packet, so a write that fits the congestion and receive
 * windows is transmitted at once. Predicting that saves five of six short messages the TCP_INFO
 * call, which adds 13% to their cost.
 */
static void predict_writes(tcp_link *link, tcp_send_state state) {
    if (link->tls || !opal__tcp_is_loopback(&link->remote.ip))
        return;
    int64_t one_packet = link->written + (int64_t)state.packet_size;
    link->sure_end = one_packet < state.window_end ? one_packet : state.window_end;
    link->sure_writes =
        (int)tcp_min(state.congestion_window, RESTART_WINDOW) - (int)state.in_flight - FEW_PACKETS;
}

/* The position up to which the socket has taken the output. */
static int64_t in_socket(const tcp_link *link) {
    return link->written - (int64_t)tcp_buffered(link->records);
}

bool opal__tcp_messages_left(tcp_link *link) {
    if (link->sent < link->messages_end && in_socket(link) >= link->messages_end) {
        tcp_send_state state = opal__tcp_send_state(link->watch.fd);
        link->sent = in_socket(link) - (int64_t)state.unsent;
        if (state.unsent == 0) {
            predict_writes(link, state);
            force_acknowledgement(link, state);
        }
    }
    return tcp_messages_left(link);
}

bool opal__tcp_settled(opal_link *base) {
    tcp_link *link = base->state;
    if (link->phase != TCP_UP)
        return link->phase != TCP_BROKEN; /* a broken link's loss is about to be reported */
    int64_t acknowledged = in_socket(link) - (int64_t)opal__tcp_unacknowledged(link->watch.fd);
    if (link->messages_end == 0 || acknowledged >= link->messages_end)
        return true;
    /* The peer's kernel may delay its acknowledgement by 40 ms. */
    if (!link->ack_requested && append_header(link, (wire_header){.kind = WIRE_ACK_REQUEST})) {
        link->ack_requested = true;
        opal__tcp_write(link);
        opal__tcp_link_schedule(link, false);
    }
    return false;
}

/* ---- Messages ---- */

/* Notes that the output ends with a message now. */
static opal_status end_message(tcp_link *link) {
    link->messages_end = link->written + (int64_t)(tcp_buffered(link->out) + link->out_data);
    return OPAL_OK;
}

static opal_status end_short_message(tcp_link *link, unsigned char *to, const opal_piece *pieces,
                                     size_t length) {
    for (size_t done = 0; done < length; done += pieces++->length)
        opal__copy(to + done, pieces->data, pieces->length);
    return end_message(link);
}

/*
 * Copies a long message, except for the first `gone` bytes that the socket has taken, and appends
 * the trailer.
 */
static opal_status end_long_message(tcp_link *link, unsigned char *to, const opal_piece *pieces,
                                    size_t length, size_t gone) {
    opal_transfer body = {.piece = pieces, .length = length};
    size_t size = length - gone;
    bool readable = opal__tcp_copy_from_host(to, &body, gone, size);
    to[size] = readable ? WIRE_VALID : WIRE_UNREADABLE;
    return readable ? end_message(link) : OPAL_ERR_ARGUMENT;
}

/*
 * Sends straight from the host's buffer when no output is queued, and copies only what the socket
 * does not take.
 */
static opal_status send_direct(tcp_link *link, wire_header head, const opal_piece *pieces) {
    if (!append_prefix(link, head))
        return OPAL_AGAIN;
    tcp_buffer *out = link->out;
    opal_transfer body = {.piece = pieces, .length = head.length};
    struct iovec prefix = {out->bytes, TCP_PREFIX};
    struct iovec trailer = {out->bytes + TCP_PREFIX, WIRE_TRAILER_SIZE};
    size_t taken = transmit_between(link, prefix, &body, 0, head.length, trailer);
    size_t gone = taken > TCP_PREFIX ? tcp_min(taken - TCP_PREFIX, head.length) : 0;
    out->start = taken - gone;
    out->end += head.length - gone;
    opal_status status = end_long_message(link, trailer.iov_base, pieces, head.length, gone);
    opal__tcp_buffer_release(link, &link->out);
    return status;
}

/* The first message after a poll is written at once. Later ones may wait for the next poll. */
static bool may_batch(const tcp_link *link, unsigned flags) {
    return (flags & OPAL_SEND_MAY_HOLD) && link->tcp->config->batch &&
           link->wrote_in_poll == link->tcp->polls;
}

/* Returns OPAL_OK if the message was taken. */
static opal_status send_message(tcp_link *link, wire_header head, const opal_piece *pieces,
                                unsigned flags) {
    bool is_long = head.kind == WIRE_LONG_MESSAGE;
    if (link->out && is_long && !link->blocked)
        opal__tcp_write(link);
    if (link->phase != TCP_UP)
        return OPAL_AGAIN;
    if (is_long && !tcp_has_output(link))
        return send_direct(link, head, pieces);

    append_control(link); /* first, or messages could keep control frames out for ever */
    unsigned char *body = append_header(link, head);
    if (!body)
        return OPAL_AGAIN;
    opal_status status = is_long ? end_long_message(link, body, pieces, head.length, 0)
                                 : end_short_message(link, body, pieces, head.length);
    bool batch = may_batch(link, flags) && tcp_buffered(link->out) < TCP_BATCH_MAX;
    if (!batch && !(link->blocked && (flags & OPAL_SEND_MAY_HOLD)))
        opal__tcp_write(link);
    return status;
}

opal_status opal__tcp_send_pieces(opal_link *base, uint64_t header, const opal_piece *pieces,
                                  size_t count, size_t length, unsigned flags) {
    (void)count;
    tcp_link *link = base->state;
    wire_header head = {length < DIRECT_MIN ? WIRE_MESSAGE : WIRE_LONG_MESSAGE, length, header};
    link->long_streak = 0;
    opal_status status = send_message(link, head, pieces, flags);
    if (status == OPAL_OK && link->phase != TCP_UP) {
        status = OPAL_AGAIN;
    } else if (status == OPAL_OK && !opal__tcp_messages_left(link)) {
        if (!link->owes_drained && !link->out)
            opal__tcp_push(link->watch.fd);
        link->owes_drained = true;
        status = OPAL_PENDING;
    }
    opal__tcp_link_schedule(link, true);
    return status;
}

OPAL_NOINLINE static opal_status send_one_piece(opal_link *base, uint64_t header, const void *data,
                                                size_t length, unsigned flags) {
    opal_piece whole = {(void *)data, length};
    return opal__tcp_send_pieces(base, header, &whole, 1, length, flags);
}

/* A short message that joins a batch changes nothing else, since the link is scheduled already.
 * Skipping the rest makes a stream of 8-byte messages about 7% faster. */
opal_status opal__tcp_send(opal_link *base, uint64_t header, const void *data, size_t length,
                           unsigned flags) {
    tcp_link *link = base->state;
    tcp_buffer *out = link->out;
    if (!out || !link->owes_drained || link->phase != TCP_UP || length >= DIRECT_MIN ||
        !may_batch(link, flags) || out->end + WIRE_HEADER_SIZE + length >= TCP_BATCH_MAX)
        return send_one_piece(base, header, data, length, flags);
    unsigned char *at = out->bytes + out->end;
    out->end += WIRE_HEADER_SIZE + length;
    link->ack_requested = false;
    end_message(link);
    wire_header_write(at, (wire_header){WIRE_MESSAGE, length, header});
    opal__copy(at + WIRE_HEADER_SIZE, data, length);
    return OPAL_PENDING;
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

/* A correct peer finishes a transfer only after all the data that it requested has been sent. */
void opal__tcp_withdraw(opal_link *base, opal_transfer *transfer) {
    tcp_transfer *state = tcp_transfer_of(transfer);
    if (state->moved < state->wanted) {
        opal__list_remove(&state->node);
        opal__tcp_link_break(base->state, EPROTO);
    }
}
