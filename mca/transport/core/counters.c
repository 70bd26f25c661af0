#include "mca/transport/core/counters.h"

#include "mca/transport/core/peer.h"

/* Publishing is spaced so that it visits about this many peers per tick, on average. */
enum { PEERS_PER_TICK = 64 };

static void publish(opal_counter *counter, uint64_t *published, uint64_t sum) {
    if (sum != *published)
        opal_count(counter, (int64_t)(sum - *published));
    *published = sum;
}

void opal__traffic_publish(opal_worker *worker) {
    opal__published sum = {0}, *done = &worker->published;
    OPAL_LIST_EACH (node, &worker->peers.all) {
        const opal__peer *peer = opal__peer_at(node);
        sum.messages_sent += peer->messages_sent;
        sum.bytes_sent += peer->bytes_sent;
        sum.messages_received += peer->messages_received;
        sum.bytes_received += peer->bytes_received;
    }
    opal__worker_counters *counters = worker->counters;
    publish(&counters->messages_sent, &done->messages_sent, sum.messages_sent);
    publish(&counters->bytes_sent, &done->bytes_sent, sum.bytes_sent);
    publish(&counters->messages_received, &done->messages_received, sum.messages_received);
    publish(&counters->bytes_received, &done->bytes_received, sum.bytes_received);
}

void opal__traffic_publish_if_due(opal_worker *worker, int64_t tick) {
    if (tick - worker->published.tick < (int64_t)(worker->peers.count / PEERS_PER_TICK))
        return;
    worker->published.tick = tick;
    opal__traffic_publish(worker);
}

void opal__traffic_retire(const opal__peer *peer) {
    opal__published *done = &peer->worker->published;
    done->messages_sent -= peer->messages_sent;
    done->bytes_sent -= peer->bytes_sent;
    done->messages_received -= peer->messages_received;
    done->bytes_received -= peer->bytes_received;
}
