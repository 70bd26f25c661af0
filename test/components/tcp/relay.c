#include "test/components/tcp/relay.h"

#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

enum { STREAM_MAX = 4 << 20 };

void relay_start(relay *self, party *caller, const party *listener) {
    int ends[] = {intercept(listener, caller), connect_to(listener->addrs[0])};
    for (int i = 0; i < DIRECTIONS; i++) {
        setsockopt(ends[i], IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
        self->streams[i] = (stream){
            .from = ends[i], .to = ends[1 - i], .bytes = malloc(STREAM_MAX), .limit = SIZE_MAX};
    }
}

void relay_end(relay *self) {
    for (int i = 0; i < DIRECTIONS; i++) {
        close(self->streams[i].from);
        free(self->streams[i].bytes);
    }
}

static void move(stream *self) {
    ssize_t got = recv(self->from, self->bytes + self->size, STREAM_MAX - self->size, MSG_DONTWAIT);
    self->size += got > 0 ? (size_t)got : 0;
    self->ended |= got == 0 || (got < 0 && errno != EAGAIN);
    size_t end = self->size < self->limit ? self->size : self->limit;
    if (self->passed < end) {
        ssize_t sent = send(self->to, self->bytes + self->passed, end - self->passed,
                            MSG_DONTWAIT | MSG_NOSIGNAL);
        self->passed += sent > 0 ? (size_t)sent : 0;
    }
    if (self->ended && self->passed == end)
        shutdown(self->to, SHUT_WR);
}

void relay_run(relay *self) {
    move(&self->streams[TO_LISTENER]);
    move(&self->streams[TO_CALLER]);
    run_all(0);
}

opal_status relay_complete(relay *self, opal_request *request) {
    opal_status status;
    while ((status = opal_request_test(request)) == OPAL_PENDING)
        relay_run(self);
    return status;
}

void stream_splice(stream *self, size_t at, size_t old_size, const void *bytes, size_t size) {
    ck_assert(at >= self->passed && at + old_size <= self->size && self->size + size < STREAM_MAX);
    void *copy = memcpy(malloc(size + 1), bytes, size);
    memmove(self->bytes + at + size, self->bytes + at + old_size, self->size - at - old_size);
    memcpy(self->bytes + at, copy, size);
    self->size += size - old_size;
    free(copy);
}

size_t stream_record_size(const stream *self, size_t at) {
    return TLS_HEADER_SIZE + ((size_t)self->bytes[at + 3] << 8 | self->bytes[at + 4]);
}
