/* A relay between two workers of one process, which keeps what passes and can change it. */
#ifndef OPAL_TEST_TCP_RELAY_H
#define OPAL_TEST_TCP_RELAY_H

#include "test/components/tcp/support.h"

enum { TO_LISTENER, TO_CALLER, DIRECTIONS };

typedef struct stream {
    int from, to;
    unsigned char *bytes; /* all that has come, with the test's changes */
    size_t size, passed;
    size_t limit; /* nothing from here on is passed, for now */
    bool ended;
} stream;

typedef struct relay {
    stream streams[DIRECTIONS];
} relay;

/* Takes the connection that `caller` has begun, and makes one of its own to the listener. */
void relay_start(relay *self, party *caller, const party *listener);
void relay_end(relay *self);

/* Moves what can be moved, the end of a stream too, and runs all parties once. */
void relay_run(relay *self);

/* Does so until the request is complete, and returns its status. */
opal_status relay_complete(relay *self, opal_request *request);

/* Replaces `old_size` bytes that have not been passed. `bytes` may be the stream's own. */
void stream_splice(stream *self, size_t at, size_t old_size, const void *bytes, size_t size);

/* The size of the TLS record that begins there. */
size_t stream_record_size(const stream *self, size_t at);

#endif
