/* One end of a tcp link with a stand-in for the front end, so that tests and the fuzzer can put
 * any bytes on its socket and choose how few pass at a time. */
#ifndef OPAL_TEST_TCP_RIG_H
#define OPAL_TEST_TCP_RIG_H

#include "components/transport/tcp/tcp.h"

enum { RIG_TRANSFERS = 8 };

typedef struct rig {
    opal_endpoint endpoint;
    opal_link link;
    tcp_endpoint tcp;
    tcp_config config;
    tcp_counters counters;

    opal_transfer offered[RIG_TRANSFERS]; /* those with data are available for a rendezvous */
    /* Optional; its result is that of opal_link_deliver(). */
    bool (*deliver)(struct rig *self, uint64_t header, const void *data, size_t length);
    size_t delivered, done, drained; /* counts of the calls to the front end */
    opal_transfer_outcome outcome;   /* of the last transfer */
    bool down;
    char reason[256];
} rig;

/* Takes over a connected, non-blocking stream socket. */
void rig_start(rig *self, int fd);
void rig_end(rig *self);

/* Encrypts the two ends of a link that has carried nothing yet. Their handshake is in memory. */
void rig_encrypt(rig *one, rig *other);

/* One poll of a worker: `progress`, or with `sleep` the arming and the watch. Never waits. Returns
 * whether there was work. */
bool rig_poll(rig *self, bool sleep);

#endif
