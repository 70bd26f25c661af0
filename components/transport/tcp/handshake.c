/*
 * The exchange that opens a connection, on either side: the hello and the reply, preceded by the
 * TLS handshake if the connection is encrypted.
 *
 * TLS records are read one at a time, so that the frames after WIRE_WELCOME stay in the socket,
 * where a watch reports them. Everything written here is short, and always fits a new socket's
 * buffer.
 */
#include "components/transport/tcp/tcp.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Several times what either side sends. It bounds the work that a stranger can cause. */
enum { HANDSHAKE_MAX = 2048 };

/* The range of TLS record types. No hello, reply or other common protocol starts with one. */
enum { RECORD_TYPE_FIRST = 20, RECORD_TYPE_LAST = 23 };

/* ---- The endpoint ---- */

/* dlopen() sets no errno, so test for a free descriptor. Returns 0 or an errno value. */
static int lack_of_descriptors(void) {
    int fd = eventfd(0, EFD_CLOEXEC);
    if (fd < 0)
        return errno;
    close(fd);
    return 0;
}

const char *opal__tcp_encryption_start(tcp_endpoint *tcp) {
    if (!tcp->scratch && !(tcp->scratch = malloc(sizeof *tcp->scratch))) {
        errno = ENOMEM;
        return "there is no memory for encryption";
    }
    if (tcp->tls || opal__tcp_tls_context_create(tcp->base, &tcp->tls) == OPAL_OK)
        return NULL;
    free(tcp->tls_failure);
    if (asprintf(&tcp->tls_failure, "%s" TCP_OR_TRUST, opal_last_error()) < 0)
        tcp->tls_failure = NULL;
    errno = lack_of_descriptors();
    return tcp->tls_failure ? tcp->tls_failure : "there is no memory for encryption";
}

void opal__tcp_encryption_end(tcp_endpoint *tcp) {
    opal__tcp_tls_context_destroy(tcp->tls);
    free(tcp->scratch);
    free(tcp->tls_failure);
}

/* ---- Connections ---- */

bool opal__tcp_handshake_encrypt(tcp_endpoint *tcp, tcp_handshake *self,
                                 const unsigned char *secret, bool connects) {
    self->tls = opal__tcp_tls_create(tcp->tls, secret, connects);
    return self->tls != NULL;
}

void opal__tcp_handshake_end(tcp_handshake *self) {
    opal__tcp_tls_destroy(self->tls);
    *self = (tcp_handshake){0};
}

static int send_bytes(int fd, const void *bytes, size_t size) {
    ssize_t sent = send(fd, bytes, size, MSG_NOSIGNAL);
    return sent < 0 ? errno : (size_t)sent < size ? ENOBUFS : 0;
}

int opal__tcp_handshake_greet(tcp_handshake *self, int fd,
                              const unsigned char hello[WIRE_HELLO_SIZE]) {
    if (!self->tls)
        return send_bytes(fd, hello, WIRE_HELLO_SIZE);
    self->hello = hello;
    /*
     * TLS produces its first message only once, so first check with an empty write that the socket
     * is connected.
     */
    int error = send_bytes(fd, hello, 0);
    if (error)
        return error;
    unsigned char out[HANDSHAKE_MAX];
    tcp_tls_wire wire = {.out = out, .out_room = sizeof out};
    if (opal__tcp_tls_handshake(self->tls, &wire) != OPAL_PENDING)
        return ENOMEM; /* with no input yet, nothing else can go wrong */
    return send_bytes(fd, out, wire.out_size);
}

int opal__tcp_handshake_reply(tcp_handshake *self, int fd,
                              const unsigned char reply[WIRE_REPLY_SIZE]) {
    if (!self->secured)
        return send_bytes(fd, reply, WIRE_REPLY_SIZE);
    unsigned char out[HANDSHAKE_MAX];
    tcp_tls_wire wire = {.out = out, .out_room = sizeof out};
    if (!opal__tcp_tls_encrypt(self->tls, reply, WIRE_REPLY_SIZE, &wire))
        return ENOMEM;
    return send_bytes(fd, out, wire.out_size);
}

static ssize_t fail(int error) {
    errno = error;
    return -1;
}

/*
 * Reads a record's header into `head`. Returns its size once it is complete, and otherwise 0 or -1
 * as recv() does.
 */
static ssize_t read_head(tcp_handshake *self, int fd) {
    for (;;) {
        bool is_record = self->head_size == 0 ||
                         (self->head[0] >= RECORD_TYPE_FIRST && self->head[0] <= RECORD_TYPE_LAST);
        size_t size = is_record ? TLS_HEADER_SIZE : WIRE_OPENING_SIZE;
        if (self->head_size == size && is_record)
            return TLS_HEADER_SIZE;
        if (self->head_size == size) {
            self->stray = opal__tcp_opening_read(self->head);
            return fail(EPROTO);
        }
        ssize_t got = recv(fd, self->head + self->head_size, size - self->head_size, 0);
        if (got <= 0)
            return got;
        self->head_size += (size_t)got;
    }
}

/* Like recv(), but returns either a record's whole header or at most the rest of its body. */
static ssize_t read_part(tcp_handshake *self, int fd, unsigned char to[HANDSHAKE_MAX]) {
    if (self->body_left > 0) {
        ssize_t got = recv(fd, to, self->body_left, 0);
        self->body_left -= got > 0 ? (size_t)got : 0;
        return got;
    }
    ssize_t got = read_head(self, fd);
    if (got <= 0)
        return got;
    self->head_size = 0;
    self->body_left = (size_t)self->head[3] << 8 | self->head[4];
    self->total += TLS_HEADER_SIZE + self->body_left;
    if (self->total > HANDSHAKE_MAX)
        return fail(EBADMSG);
    memcpy(to, self->head, TLS_HEADER_SIZE);
    return got;
}

/* Gives TLS some bytes, sends what it answers, and returns how much plaintext there is. */
static size_t take_part(tcp_handshake *self, int fd, const unsigned char *in, size_t size,
                        void *plain, size_t room) {
    unsigned char out[HANDSHAKE_MAX];
    tcp_tls_wire wire = {.in = in, .in_size = size, .out = out, .out_room = sizeof out};
    size_t got = 0;
    if (self->secured) {
        got = opal__tcp_tls_decrypt(self->tls, &wire, plain, room);
    } else if (opal__tcp_tls_handshake(self->tls, &wire) == OPAL_OK) {
        self->secured = true;
        if (self->hello)
            opal__tcp_tls_encrypt(self->tls, self->hello, WIRE_HELLO_SIZE, &wire);
    }
    /* If the send fails, the next read reports it, after any reason that the other side sent. */
    int error = wire.out_size > 0 ? send_bytes(fd, out, wire.out_size) : 0;
    if (error && error != EPIPE && error != ECONNRESET)
        shutdown(fd, SHUT_RDWR);
    return got;
}

ssize_t opal__tcp_handshake_receive(tcp_handshake *self, int fd, void *to, size_t size) {
    if (!self->tls)
        return recv(fd, to, size, 0);
    unsigned char in[HANDSHAKE_MAX], plain[WIRE_HELLO_SIZE + 1];
    size_t got = 0;
    while (got == 0) {
        ssize_t arrived = read_part(self, fd, in);
        if (arrived <= 0)
            return arrived;
        got = take_part(self, fd, in, (size_t)arrived, plain, tcp_min(size + 1, sizeof plain));
        if (opal__tcp_tls_failure(self->tls))
            return fail(EBADMSG);
    }
    memcpy(to, plain, got);
    return (ssize_t)got;
}
