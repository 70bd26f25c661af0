#include "mca/transport/core/shortage.h"

#include "mca/transport/core/link.h"
#include "mca/transport/wire/queue.h"

void opal__shortage_note(opal_worker *worker) {
    opal__shortage *shortage = &worker->shortage;
    opal_count(&worker->counters->shortages, 1);
    *shortage->cause = '\0';
    opal__append(shortage->cause, sizeof shortage->cause, "%s", opal_last_error());
}

void opal_endpoint_starved(opal_endpoint *endpoint) {
    opal_worker *worker = ((opal__endpoint *)endpoint)->worker;
    opal__shortage_note(worker);
    worker->shortage.starved = worker->shortage.unreported = worker->progress.new_work = true;
    if (!worker->shortage.warned)
        opal_log(endpoint->module->component, OPAL_LOG_WARNING,
                 "%s; the peer's messages wait until it can be accepted", worker->shortage.cause);
    worker->shortage.warned = true;
}

/* We cannot tell whose connection is waiting to be accepted, so receives from every peer that has
 * sent nothing yet fail. Sends fail too where the peer's connection would win over ours, because
 * that peer answers ours only if its own fails. A server that has clients keeps its wildcard
 * receives, since departing clients will free descriptors. */
void opal__shortage_report(opal_worker *worker) {
    worker->shortage.unreported = false;
    if (!opal__is_server(worker) || !worker->peers.live)
        OPAL_EACH_PROTOCOL(no_sender, worker, OPAL_ANY_PEER, OPAL_SHORTAGE);
    OPAL_LIST_EACH (node, &worker->peers.all) {
        opal__peer *peer = opal__peer_at(node);
        if (peer->state == OPAL__CONNECT_FAILED)
            opal__peer_fail_requests(peer, OPAL_SHORTAGE);
        else if (peer->messages_received == 0 && !opal__peer_is_self(peer) &&
                 !opal__id_is_number(peer->link.peer))
            OPAL_EACH_PROTOCOL(no_sender, worker, peer->link.peer, OPAL_SHORTAGE);
        if (opal__link_may_lose(peer))
            opal__queue_fail_unbuffered(peer, OPAL_SHORTAGE);
    }
}
