/* Frames from a link's socket. One read takes in many messages; bulk data goes straight to its
 * buffer. Nothing that the peer wrote is trusted. */
#include "components/transport/tcp/tcp.h"

#include "opal/util/fast.h"

#include <sys/uio.h>

/* While bulk data is due, a read takes no more than this beyond the frame at hand, since data that
 * lands in the link's buffer has to be copied once more. */
enum { READ_AHEAD = 2048 };

enum { READ_AHEAD_ROUNDS = 4 };

/* Returns false, for its callers to pass on. */
static bool reject(tcp_link *link, const char *what) {
    tcp_text far = opal__tcp_text(link->remote);
    opal_last_error_set("%s broke the tcp protocol: it sent %s", far.text, what);
    opal__tcp_link_fail(link);
    return false;
}

static void report_end(tcp_link *link, int error) {
    tcp_text far = opal__tcp_text(link->remote);
    errno = link->error ? link->error : error;
    if (errno == 0 || errno == EPIPE || errno == ECONNRESET)
        opal_last_error_set("%s closed the connection", far.text);
    else if (errno == ETIMEDOUT || errno == EHOSTUNREACH || errno == ENETUNREACH)
        opal_last_error_set_errno("%s stayed silent for transport_tcp_partition_timeout, so its "
                                  "host or the network is down",
                                  far.text);
    else
        opal_last_error_set_errno("the connection to %s failed", far.text);
    opal__tcp_link_fail(link);
}

/* ---- Bulk data ---- */

static unsigned char *data_target(const tcp_link *link) {
    opal_transfer *transfer = tcp_first_transfer(&link->fetching);
    return (unsigned char *)transfer->data + tcp_transfer_of(transfer)->moved;
}

static void data_arrived(tcp_link *link, size_t size) {
    opal_transfer *transfer = tcp_first_transfer(&link->fetching);
    tcp_transfer *state = tcp_transfer_of(transfer);
    link->in_data -= size;
    state->moved += size;
    if (state->moved == state->wanted) {
        opal__list_remove(&state->node);
        opal_transfer_done(link->base, transfer, OPAL_TRANSFER_WHOLE);
    }
}

static bool take_data(tcp_link *link, wire_header head) {
    if (opal__list_empty(&link->fetching) || tcp_first_transfer(&link->fetching)->id != head.word)
        return reject(link, "data that was not asked for");
    const tcp_transfer *state = tcp_transfer_of(tcp_first_transfer(&link->fetching));
    if (head.length > state->wanted - state->moved)
        return reject(link, "more data than was asked for");
    tcp_buffer *in = link->in;
    size_t here = tcp_min(head.length, tcp_buffered(in));
    opal__copy(data_target(link), in->bytes + in->start, here);
    in->start += here;
    link->in_data = head.length;
    data_arrived(link, here);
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

/* Acts on the first frame in the buffer, if enough of it is there. Returns whether to go on. */
static bool take_frame(tcp_link *link) {
    tcp_buffer *in = link->in;
    wire_header head;
    if (tcp_buffered(in) < WIRE_HEADER_SIZE)
        return false;
    if (!wire_header_read(in->bytes + in->start, &head))
        return reject(link, "a frame of an unknown kind or an impossible length");
    if (head.kind == WIRE_DATA) {
        in->start += WIRE_HEADER_SIZE;
        return take_data(link, head);
    }
    if (tcp_buffered(in) < WIRE_HEADER_SIZE + head.length)
        return false;
    const unsigned char *body = in->bytes + in->start + WIRE_HEADER_SIZE;
    in->start += WIRE_HEADER_SIZE + head.length;

    if (head.kind == WIRE_FETCH)
        return take_fetch(link, head.word, opal__get64(body));
    if (head.kind == WIRE_ACK_REQUEST)
        opal__tcp_acknowledge(link->watch.fd);
    else if (head.kind == WIRE_MESSAGE &&
             !opal_link_deliver(link->base, head.word, body, head.length))
        link->in_paused = tcp_buffered(in) >= WIRE_HEADER_SIZE;
    return !link->in_paused;
}

/* What is missing of the frame whose start is in the buffer; take_frame() has checked its head. */
static size_t missing(const tcp_buffer *in) {
    wire_header head = {0};
    if (tcp_buffered(in) >= WIRE_HEADER_SIZE)
        wire_header_read(in->bytes + in->start, &head);
    return WIRE_HEADER_SIZE + head.length - tcp_buffered(in);
}

/* Returns what recv() does. */
static ssize_t receive(tcp_link *link) {
    size_t room = missing(link->in) + READ_AHEAD;
    if (!opal__tcp_buffer_reserve(link, &link->in, room)) {
        errno = ENOMEM;
        return -1;
    }
    tcp_buffer *in = link->in;
    if (opal__list_empty(&link->fetching))
        room = TCP_BUFFER_SIZE - in->end;

    ssize_t got;
    if (link->in_data) {
        struct iovec parts[] = {{data_target(link), link->in_data}, {in->bytes + in->end, room}};
        got = recvmsg(link->watch.fd, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, 0);
    } else {
        got = recv(link->watch.fd, in->bytes + in->end, room, 0);
    }
    if (got > 0) {
        size_t data = tcp_min((size_t)got, link->in_data);
        in->end += (size_t)got - data;
        if (data)
            data_arrived(link, data);
    }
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
    }
    link->in_paused = false;
    while (take_frame(link))
        continue;
    opal__tcp_buffer_release(link, &link->in);
    return true;
}

/* The peer may have died since this side last looked, with its last messages still in its kernel,
 * waiting for an acknowledgement that this kernel delays. That kernel would answer a write with a
 * reset, and drop them. An acknowledgement lets them out first, and is sent at once only when
 * nothing is left to read. */
void opal__tcp_read_ahead(tcp_link *link) {
    if (!opal__list_empty(&link->fetching) || !opal__tcp_buffer_reserve(link, &link->in, 0))
        return;
    tcp_buffer *in = link->in;
    for (int round = 0; round < READ_AHEAD_ROUNDS && in->end < TCP_BUFFER_SIZE; round++) {
        ssize_t got = recv(link->watch.fd, in->bytes + in->end, TCP_BUFFER_SIZE - in->end, 0);
        if (got < 0 && !tcp_would_block(errno))
            opal__tcp_link_break(link, errno);
        if (got <= 0)
            break;
        in->end += (size_t)got;
        link->in_paused = true;
        opal__tcp_acknowledge(link->watch.fd);
    }
    opal__tcp_buffer_release(link, &link->in);
}
