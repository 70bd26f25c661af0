/*
 * Reading frames from a link's socket. One read can take in many messages, while bulk data goes
 * straight to the receive buffer. Nothing that the peer wrote is trusted.
 */
#include "components/transport/tcp/tcp.h"

/*
 * While bulk data is expected, a read takes at most this much beyond the current frame, since data
 * that lands in the link's buffer costs an extra copy.
 */
enum { READ_AHEAD = 2048 };

/* Fails the link for a protocol violation. Returns false, for its callers to pass on. */
static bool reject(tcp_link *link, const char *what) {
    tcp_text far = opal__tcp_text(link->remote);
    opal_last_error_set("%s broke the tcp protocol: it sent %s", far.text, what);
    opal__tcp_link_fail(link);
    return false;
}

static void report_end(tcp_link *link, int error) {
    tcp_text far = opal__tcp_text(link->remote);
    errno = link->error ? link->error : error;
    bool silent = errno == ETIMEDOUT || errno == EHOSTUNREACH || errno == ENETUNREACH;
    opal_count(&link->tcp->counters->partitions, silent);
    if (link->tls && opal__tcp_tls_failure(link->tls))
        opal_last_error_set(
            "TLS failed on the connection to %s (%s); its bytes may have been changed on the way",
            far.text, opal__tcp_tls_failure(link->tls));
    else if (errno == ECONNRESET && !opal__tcp_is_loopback(&link->remote.ip))
        opal_last_error_set(
            "%s reset the connection; if its process was killed, its last messages may be lost",
            far.text);
    else if (errno == 0 || errno == EPIPE || errno == ECONNRESET)
        opal_last_error_set("%s closed the connection", far.text);
    else if (silent)
        opal_last_error_set_errno("%s stayed silent for transport_tcp_partition_timeout, so its "
                                  "machine or the network is down",
                                  far.text);
    else
        opal_last_error_set_errno("the connection to %s failed", far.text);
    opal__tcp_link_fail(link);
}

/* ---- Bulk data ---- */

/* The transfer that the next WIRE_DATA frame is for. */
static tcp_transfer *receiving(const tcp_link *link) {
    return tcp_transfer_of(tcp_first_transfer(&link->fetching));
}

static void data_arrived(tcp_link *link, size_t size) {
    link->in_data -= size;
    receiving(link)->moved += size;
}

static bool begin_data(tcp_link *link, wire_header head) {
    if (opal__list_empty(&link->fetching) || tcp_first_transfer(&link->fetching)->id != head.word)
        return reject(link, "data that was not asked for");
    if (head.length > receiving(link)->wanted - receiving(link)->moved)
        return reject(link, "more data than was asked for");
    link->in->start += WIRE_HEADER_SIZE;
    link->in_transfer = link->expects_data = true;
    link->in_data = head.length;
    return true;
}

static bool copy_data(tcp_link *link, opal_transfer *to, size_t offset, size_t size) {
    unsigned char *from = link->in->bytes + link->in->start;
    if (!link->tls)
        return opal__tcp_copy_to_host(to, offset, from, size);
    if (!opal__tcp_probe_host(to, offset, size, true))
        return false;
    opal__tcp_copy_probed(to, offset, from, size, true);
    return true;
}

/*
 * Consumes the buffered part of the current WIRE_DATA frame, and returns whether the frame is
 * complete. Data for an unwritable receive buffer is discarded.
 */
static bool take_data(tcp_link *link) {
    tcp_buffer *in = link->in;
    opal_transfer *transfer = tcp_first_transfer(&link->fetching);
    tcp_transfer *state = tcp_transfer_of(transfer);
    size_t here = tcp_min(link->in_data, tcp_buffered(in));
    if (here && state->outcome == OPAL_TRANSFER_WHOLE &&
        !copy_data(link, transfer, state->moved, here))
        state->outcome = OPAL_TRANSFER_BAD_TARGET;
    in->start += here;
    data_arrived(link, here);
    if (tcp_buffered(in) == 0)
        return false;

    link->in_transfer = false;
    if (in->bytes[in->start++] != WIRE_VALID)
        state->outcome = OPAL_TRANSFER_BAD_SOURCE;
    if (state->moved == state->wanted || state->outcome == OPAL_TRANSFER_BAD_SOURCE) {
        opal__list_remove(&state->node);
        opal_transfer_done(link->base, transfer, state->outcome);
    }
    return true;
}

static bool take_fetch(tcp_link *link, uint64_t id, uint64_t wanted) {
    opal_transfer *transfer = opal_link_offered(link->base, id);
    if (!transfer || tcp_transfer_of(transfer)->wanted || wanted == 0 || wanted > transfer->length)
        return reject(link, "a request for data that is not on offer");
    tcp_transfer *state = tcp_transfer_of(transfer);
    state->wanted = (size_t)wanted;
    opal__list_append(&link->serving, &state->node);
    return true;
}

/* ---- Frames ---- */

static bool take_report(tcp_link *link, uint64_t received) {
    if (received > (uint64_t)link->written)
        return reject(link, "a report of more bytes than were sent");
    link->peer_received = (int64_t)received;
    return true;
}

/* Handles the first frame in the buffer, if enough of it is there. Returns whether to continue. */
static bool take_frame(tcp_link *link) {
    tcp_buffer *in = link->in;
    wire_header head;
    if (link->in_transfer)
        return take_data(link);
    if (tcp_buffered(in) < WIRE_HEADER_SIZE)
        return false;
    if (!wire_header_read(in->bytes + in->start, &head))
        return reject(link, "a frame of an unknown kind or an impossible length");
    if (head.kind == WIRE_DATA)
        return begin_data(link, head);
    if (tcp_buffered(in) < wire_frame_size(head))
        return false;
    const unsigned char *body = in->bytes + in->start + WIRE_HEADER_SIZE;
    in->start += wire_frame_size(head);

    if (head.kind == WIRE_FETCH)
        return take_fetch(link, head.word, opal__get64(body));
    if (head.kind == WIRE_PADDING)
        return take_report(link, head.word);
    if (head.kind == WIRE_ACK_REQUEST) {
        opal__tcp_acknowledge(link->watch.fd);
        return true;
    }
    link->owes_report |= link->received - link->reported >= WIRE_UNREAD_MAX / 2;
    link->expects_data = false;
    bool is_long = head.kind == WIRE_LONG_MESSAGE;
    link->long_streak = is_long ? link->long_streak + 1 : 0;
    if ((!is_long || body[head.length] == WIRE_VALID) &&
        !opal_link_deliver(link->base, head.word, body, head.length))
        link->in_paused = tcp_buffered(in) >= WIRE_HEADER_SIZE;
    return !link->in_paused;
}

/* How many bytes the first frame in the buffer lacks. take_frame() has checked its header. */
static size_t missing(const tcp_buffer *in) {
    wire_header head = {0};
    if (tcp_buffered(in) >= WIRE_HEADER_SIZE)
        wire_header_read(in->bytes + in->start, &head);
    return wire_frame_size(head) - tcp_buffered(in);
}

/* How much a read puts in the link's buffer. Where bulk data is expected next, it stops just before
 * it: that spares a checked copy, which adds 8% to a transfer of 128 KiB. */
static size_t room_to_read(const tcp_link *link) {
    const tcp_buffer *in = link->in;
    if (opal__list_empty(&link->fetching) ||
        (link->in_data && receiving(link)->outcome != OPAL_TRANSFER_WHOLE))
        return TCP_BUFFER_SIZE - in->end;
    if (link->in_transfer)
        return WIRE_TRAILER_SIZE + TCP_PREFIX;
    return link->expects_data && tcp_buffered(in) == 0 ? TCP_PREFIX : missing(in) + READ_AHEAD;
}

/* Reads into the current frame's transfer, and up to `room` bytes behind it into the buffer. */
static ssize_t receive_data(tcp_link *link, size_t room) {
    tcp_buffer *in = link->in;
    tcp_vector vector;
    vector.count = 0;
    if (opal__tcp_vector_add_host(&vector, tcp_first_transfer(&link->fetching),
                                  receiving(link)->moved, link->in_data) == link->in_data)
        tcp_vector_add(&vector, in->bytes + in->end, room);
    struct msghdr message = {.msg_iov = vector.parts, .msg_iovlen = (uint16_t)vector.count};
    ssize_t got = recvmsg(link->watch.fd, &message, 0);
    if (got > 0) {
        size_t data = tcp_min((size_t)got, link->in_data);
        in->end += (size_t)got - data;
        data_arrived(link, data);
    }
    return got;
}

/* Returns what recv() does. */
static ssize_t receive(tcp_link *link) {
    if (link->tls)
        return opal__tcp_records_receive(link, missing(link->in));
    if (!opal__tcp_buffer_reserve(link, &link->in, missing(link->in) + READ_AHEAD)) {
        errno = ENOMEM;
        return -1;
    }
    tcp_buffer *in = link->in;
    size_t room = room_to_read(link);
    if (link->in_data && receiving(link)->outcome == OPAL_TRANSFER_WHOLE) {
        ssize_t got = receive_data(link, room);
        if (got >= 0 || errno != EFAULT)
            return got;
        receiving(link)->outcome = OPAL_TRANSFER_BAD_TARGET; /* the bytes are still in the socket */
    }

    ssize_t got = recv(link->watch.fd, in->bytes + in->end, room, 0);
    in->end += got > 0 ? (size_t)got : 0;
    return got;
}

bool opal__tcp_read(tcp_link *link) {
    if (!link->in_paused) {
        ssize_t got = receive(link);
        if (got <= 0) {
            int error = got < 0 ? errno : 0;
            bool ended = !tcp_would_block(error) || link->phase == TCP_BROKEN;
            opal__tcp_buffer_release(link, &link->in);
            if (ended)
                report_end(link, error);
            return ended;
        }
        link->received += got;
    }
    link->in_paused = false;
    while (take_frame(link))
        continue;
    opal__tcp_buffer_release(link, &link->in);
    return true;
}
