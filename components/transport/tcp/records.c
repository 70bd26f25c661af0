/*
 * TLS records: the layer between an encrypted link's frames and its socket.
 *
 * Positions in a link's stream count ciphertext bytes, so they can be compared with the kernel's
 * counters, and limit the peer's unread data, just as on an unencrypted link. The peer cannot
 * decrypt part of a record, so a message ends where its last record does.
 *
 * On input, every complete record is decrypted at once. TLS keeps only the start of a record, and
 * the socket's watch fires when the rest arrives.
 */
#include "components/transport/tcp/tcp.h"

/* A read has room for this much beyond the frame at hand. */
enum { READ_LEAST = 8 << 10 };

_Static_assert(WIRE_HEADER_SIZE + WIRE_MESSAGE_MAX + WIRE_TRAILER_SIZE + TLS_RECORD_MAX +
                       READ_LEAST <=
                   TCP_BUFFER_SIZE,
               "a buffer holds the longest frame and a read behind it");

/* Returns how much the socket took. */
static size_t send_records(tcp_link *link, const unsigned char *bytes, size_t size) {
    ssize_t taken = send(link->watch.fd, bytes, size, MSG_NOSIGNAL);
    link->blocked = taken < (ssize_t)size;
    if (taken < 0) {
        if (!tcp_would_block(errno))
            opal__tcp_link_break(link, errno);
        return 0;
    }
    link->unpadded_writes++;
    if (opal__list_empty(&link->unacked))
        opal__tcp_health_watch(link);
    return (size_t)taken;
}

bool opal__tcp_records_flush(tcp_link *link) {
    tcp_buffer *records = link->records;
    opal__tcp_wake_when_sent(link, false);
    size_t taken = send_records(link, records->bytes + records->start, tcp_buffered(records));
    records->start += taken;
    opal__tcp_buffer_release(link, &link->records);
    return taken > 0;
}

/*
 * Advances the positions past a chunk. Until the last message is encrypted, `messages_end` is
 * `written` plus the plaintext that remains up to that message's end.
 */
static void advance_positions(tcp_link *link, size_t plain, size_t cipher) {
    int64_t ahead = link->messages_end - link->written;
    link->written += (int64_t)cipher;
    if (ahead > 0)
        link->messages_end = link->written + (ahead > (int64_t)plain ? ahead - (int64_t)plain : 0);
}

/* Encrypts up to TCP_CHUNK bytes, and keeps what the socket does not take. False if the link has
 * broken. */
static bool send_chunk(tcp_link *link, const void *plain, size_t size) {
    tcp_scratch *scratch = link->tcp->scratch;
    tcp_tls_wire wire = {.out = scratch->cipher, .out_room = sizeof scratch->cipher};
    if (!opal__tcp_tls_encrypt(link->tls, plain, size, &wire)) {
        opal__tcp_link_break(link, EBADMSG);
        return false;
    }
    size_t taken = send_records(link, wire.out, wire.out_size), rest = wire.out_size - taken;
    if (rest > 0) {
        if (!opal__tcp_buffer_reserve(link, &link->records, rest))
            return false;
        memcpy(link->records->bytes, wire.out + taken, rest);
        link->records->end = rest;
    }
    advance_positions(link, size, wire.out_size);
    return true;
}

/* Returns a chunk of the parts as contiguous bytes, or NULL if it cannot be read. */
static const void *gather(tcp_link *link, opal_transfer *parts, size_t offset, size_t size) {
    if (!opal__tcp_probe_host(parts, offset, size, false))
        return NULL;
    opal_piece run = opal_transfer_at(parts, offset);
    if (run.length >= size)
        return run.data;
    opal__tcp_copy_probed(parts, offset, link->tcp->scratch->plain, size, false);
    return link->tcp->scratch->plain;
}

size_t opal__tcp_records_send(tcp_link *link, const struct iovec *parts, size_t count,
                              size_t total) {
    opal_piece pieces[TCP_VECTOR_MAX];
    for (size_t i = 0; i < count; i++)
        pieces[i] = (opal_piece){parts[i].iov_base, parts[i].iov_len};
    opal_transfer all = {.piece = pieces, .length = total};
    size_t done = 0;
    int error = EAGAIN;
    while (done < total && !link->records && link->phase == TCP_UP) {
        size_t size = tcp_min(total - done, TCP_CHUNK);
        const void *plain =
            count > 1 ? gather(link, &all, done, size) : (const char *)parts->iov_base + done;
        if (!plain) {
            error = EFAULT;
            break;
        }
        done += send_chunk(link, plain, size) ? size : 0;
    }
    link->blocked = done < total || link->records;
    errno = error;
    return done;
}

/* The input may finish a record that began earlier, so the buffer needs that much more room. */
ssize_t opal__tcp_records_receive(tcp_link *link, size_t wanted) {
    if (opal__tcp_tls_failure(link->tls)) {
        errno = EBADMSG;
        return -1;
    }
    if (!opal__tcp_buffer_reserve(link, &link->in, wanted + TLS_RECORD_MAX + READ_LEAST)) {
        errno = ENOMEM;
        return -1;
    }
    tcp_buffer *in = link->in;
    tcp_scratch *scratch = link->tcp->scratch;
    size_t room = TCP_BUFFER_SIZE - in->end;
    ssize_t got = recv(link->watch.fd, scratch->cipher,
                       tcp_min(room - TLS_RECORD_MAX, sizeof scratch->cipher), 0);
    if (got <= 0)
        return got;
    unsigned char alert[2 * TLS_OVERHEAD];
    tcp_tls_wire wire = {
        .in = scratch->cipher, .in_size = (size_t)got, .out = alert, .out_room = sizeof alert};
    in->end += opal__tcp_tls_decrypt(link->tls, &wire, in->bytes + in->end, room);
    if (opal__tcp_tls_failure(link->tls)) {
        if (wire.out_size > 0 && !link->records) /* so that the peer's error names the cause too */
            send(link->watch.fd, alert, wire.out_size, MSG_NOSIGNAL);
        opal__tcp_link_break(link, EBADMSG);
    }
    return got;
}
