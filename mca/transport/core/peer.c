/* Learning of peers, from their addresses and their greetings. */
#include "mca/transport/core/peer.h"

#include "mca/transport/core/link.h"
#include "mca/transport/wait/threads.h"
#include "mca/transport/wire/credit.h"

#include <stdlib.h>

static void identify(opal__peer *peer, const opal__identity *identity) {
    peer->identity = *identity;
    opal__credit_start(peer);
    if (opal__id_is_number(peer->link.peer))
        opal__map_add(&peer->worker->peers.by_instance, &peer->by_instance, identity->instance);
}

static opal_status meet_client(opal_worker *worker, const opal__identity *identity,
                               opal__peer **met) {
    if ((*met = opal__peer_of_instance(worker, identity->instance, identity->id)))
        return OPAL_OK;
    opal_status status = opal__peer_make(worker, OPAL__NEW_NUMBER, met);
    if (!status)
        identify(*met, identity);
    return status;
}

static bool has_other_worker(const opal_worker *worker, const opal__identity *identity) {
    const opal__peer *peer = opal__peer_find(worker, identity->id);
    return peer && peer->identity.window && peer->identity.instance != identity->instance;
}

opal_status opal__peer_meet(opal_worker *worker, const opal__identity *identity, opal__peer **met) {
    if (opal__id_is_number(identity->id))
        return meet_client(worker, identity, met);
    opal_status status =
        has_other_worker(worker, identity) ? opal__succession_try(worker, identity->id) : OPAL_OK;
    if (!status && !(*met = opal__peer_find(worker, identity->id)))
        status = opal__peer_make(worker, identity->id, met);
    if (!status && (*met)->identity.window == 0)
        identify(*met, identity);
    return status;
}

/* Stores a copy of an address in its peer. The address must have the id `wanted`, unless that is
 * OPAL_ANY_PEER. */
static opal_status learn(opal_worker *worker, int wanted, const void *bytes, size_t length,
                         opal__peer **peer) {
    opal__address address;
    opal_piece copy;
    opal_status status;
    while (!(status = opal__address_import(bytes, length, &copy, &address)) &&
           wanted == OPAL_ANY_PEER && has_other_worker(worker, &address.identity)) {
        free(copy.data); /* free it first, since an exception may end the wait */
        if ((status = opal__succession_await(worker, address.identity.id)))
            break;
    }
    if (status)
        return status;
    if (wanted != OPAL_ANY_PEER && wanted != address.identity.id)
        status =
            OPAL_FAIL(OPAL_ERR_DAMAGED, "the lookup gave that of worker %d", address.identity.id);
    if (status || (status = opal__peer_meet(worker, &address.identity, peer)) ||
        (*peer)->dialing.address) {
        free(copy.data);
        return status;
    }
    (*peer)->dialing.address = copy.data;
    (*peer)->dialing.address_length = copy.length;
    return OPAL_OK;
}

opal_status opal__peer_address(opal__peer *peer, opal__address *address) {
    opal_worker *worker = peer->worker;
    int id = peer->link.peer;
    if (!peer->dialing.address) {
        const void *bytes = NULL;
        size_t length = 0;
        if (!opal__is_rank_or_self(worker, id))
            return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "its address has not been added");
        opal_last_error_set("the lookup failed");
        opal_status status =
            worker->options.lookup(worker->options.lookup_arg, id, &bytes, &length);
        if (status == OPAL_PENDING)
            return status;
        if (status || (status = learn(worker, id, bytes, length, &peer)))
            return OPAL_FAIL(status, "its address cannot be had: %s", opal_last_error());
    }
    return opal__address_read(peer->dialing.address, peer->dialing.address_length, address);
}

opal_status opal_worker_add_peer(opal_worker *worker, const void *address, size_t length, int *id) {
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    opal__peer *peer = NULL;
    if ((status = learn(worker, OPAL_ANY_PEER, address, length, &peer)))
        return opal__leave(worker, status);
    if (id)
        *id = peer->link.peer;
    if (peer->link.peer >= worker->peers.added)
        worker->peers.added = peer->link.peer + 1;
    if (worker->callbacks.on_gone)
        status = opal__peer_use(worker, peer->link.peer, &peer);
    opal__peers_recheck(worker);
    return opal__leave(worker, status);
}

static opal_status connect_to(opal_worker *worker, const char *text, int *id) {
    opal__address address;
    opal_piece copy;
    opal__peer *peer;
    opal_status status = opal__address_import(text, text ? strlen(text) : 0, &copy, &address);
    if (status)
        return status;
    if (address.identity.instance == worker->self.identity.instance)
        status =
            OPAL_FAIL(OPAL_ERR_ARGUMENT, "the address is this worker's own; send to its id, %d",
                      worker->options.id);
    if (status || (status = opal__peer_make(worker, OPAL__NEW_NUMBER, &peer))) {
        free(copy.data);
        return status;
    }
    peer->link.leads = true;
    peer->dialing.address = copy.data;
    peer->dialing.address_length = copy.length;
    identify(peer, &address.identity);
    if ((status = opal__peer_use(worker, peer->link.peer, &peer)))
        opal__peer_forget(peer);
    else
        *id = peer->link.peer;
    return status;
}

opal_status opal_worker_connect(opal_worker *worker, const char *address, int *peer) {
    if (!peer)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_worker_connect needs a place for the peer");
    *peer = OPAL_NULL_PEER;
    opal_status status = opal__enter(worker);
    return status ? status : opal__leave(worker, connect_to(worker, address, peer));
}
