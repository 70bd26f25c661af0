/* Remotes: opening one by the best path to a key's region, flushing, and closing. */
#include "mca/transport/core/link.h"
#include "mca/transport/core/shortage.h"
#include "mca/transport/rma/state.h"
#include "mca/transport/wait/wait.h"
#include "opal/util/os.h"

#include <stdlib.h>

static void free_remote(opal_remote *remote) {
    if (remote->own)
        opal__region_unref(remote->own);
    if (remote->peer)
        remote->peer->holds--;
    opal_segment_detach(remote->segment);
    opal__list_remove(&remote->in_remotes);
    free(remote->exposure.data);
    free(remote);
}

void opal__remote_free_if_unused(opal_remote *remote) {
    if (remote->closed && !remote->users && opal__list_empty(&remote->pending) &&
        !remote->lease.by_id.key)
        free_remote(remote);
}

void opal__remotes_free(opal__rma *rma) {
    OPAL_LIST_EACH (node, &rma->remotes)
        free_remote(OPAL_CONTAINER(node, opal_remote, in_remotes));
}

static void discard(opal_remote *remote) {
    remote->closed = true;
    opal__lease_end(remote);
    opal__remote_free_if_unused(remote);
}

typedef struct remote_wait {
    opal__wait wait;
    opal_remote *remote;
} remote_wait;

static void stop_using(opal__wait *wait) {
    opal_remote *remote = OPAL_CONTAINER(wait, remote_wait, wait)->remote;
    remote->users--;
    opal__remote_free_if_unused(remote);
}

opal_status opal__remote_wait(opal_remote *remote, opal_ready_fn *ready, void *arg,
                              int64_t timeout) {
    remote_wait self = {{.ready = ready, .arg = arg, .unwind = stop_using}, remote};
    return opal__wait_for(remote->worker, &self.wait, timeout);
}

/* ---- Opening ---- */

static opal_status open_own(opal_remote *remote) {
    opal_region *region = remote->own = opal__region_granted(remote->worker, &remote->grant);
    if (!region)
        return opal__rma_explain(remote->worker, remote->info.peer, OPAL_ERR_NOT_FOUND);
    region->holders++;
    remote->slot = region->place.slot;
    remote->address = (uintptr_t)region->address;
    remote->info.size = region->size;
    remote->info.pointer = region->address;
    remote->info.path = OPAL_REMOTE_MAPPED;
    return OPAL_OK;
}

bool opal__remote_reaches_owner(const opal_remote *remote) {
    unsigned char secret[OPAL_SECRET_SIZE];
    return !opal__os_copy_across(remote->process, remote->secret_at, secret, sizeof secret,
                                 false) &&
           opal__secret_equals(secret, remote->grant.secret);
}

/* Opens a region of another process on this machine with no help from it, or returns false. */
static bool open_nearby(opal_remote *remote, const opal__key *key) {
    const opal__peer *peer = remote->peer;
    const opal_transport_ops *ops = peer->state == OPAL__LINKED ? opal__peer_ops(peer) : NULL;
    bool may_copy = false;
    long process = ops && ops->process ? ops->process(&peer->link, &may_copy) : 0;
    opal__slot *slot =
        process ? opal__slot_attach(remote->worker, process, key, &remote->segment) : NULL;
    if (!slot)
        return false;
    uint64_t size = slot->size, address = slot->address, secrets_at = slot->secrets_at;
    if (!secrets_at && size <= key->slot_offset) {
        remote->info.pointer = opal_segment_address(remote->segment);
        remote->info.path = OPAL_REMOTE_MAPPED;
    } else {
        remote->process = process;
        remote->secret_at = secrets_at + (uint64_t)(key->grant.rights - 1) * OPAL_SECRET_SIZE;
        /* The owner must be able to tell when a copier has exited, so the two must share a PID
         * namespace. */
        if (may_copy && slot->process == process && opal__remote_reaches_owner(remote))
            remote->info.path = OPAL_REMOTE_DIRECT;
        else
            remote->process = 0;
    }
    remote->slot = slot;
    remote->address = address;
    remote->info.size = (size_t)size;
    return true;
}

static opal_status unfinished(const opal_remote *remote, opal_status status) {
    int id = remote->info.peer;
    return status == OPAL_ERR_INTERRUPTED
               ? opal__interrupted()
               : OPAL_FAIL(
                     status,
                     "%s %d has not answered in time; it does so only in a call on its worker",
                     opal__id_word(id), id);
}

/* Cleans up when an exception propagates out of an open. */
static void stop_opening(opal__wait *wait) {
    if (wait->request && wait->request->status == OPAL_PENDING)
        opal__origin_abandon(wait->request);
    discard(OPAL_CONTAINER(wait, remote_wait, wait)->remote);
}

static bool is_settled(void *peer) {
    opal__peer_state state = ((opal__peer *)peer)->state;
    return state == OPAL__LINKED || state == OPAL__GONE || state == OPAL__UNUSED;
}

static opal_status await_link(opal_remote *remote, int64_t deadline) {
    opal_worker *worker = remote->worker;
    opal__peer *peer;
    opal_status status = opal__peer_use(worker, remote->info.peer, &peer);
    if (status)
        return status;
    (remote->peer = peer)->holds++;
    remote_wait self = {{.ready = is_settled, .arg = peer, .unwind = stop_opening}, remote};
    if ((status = opal__wait_for(worker, &self.wait, opal__time_left(deadline))))
        return unfinished(remote, status);
    if (peer->state == OPAL__LINKED)
        return OPAL_OK;
    return opal__peer_explain(worker, peer->link.peer,
                              peer->state == OPAL__GONE ? peer->failure : OPAL_SHORTAGE);
}

static bool is_answered(void *request) {
    return ((opal__request *)request)->status != OPAL_PENDING;
}

static opal_status ask_owner(opal_remote *remote, int64_t deadline) {
    opal_request storage;
    opal__request *request =
        opal__request_begin(remote->worker, &storage, OPAL__RMA_PROTOCOL, NULL, 0);
    request->received = (opal_received){.envelope.peer = remote->info.peer};
    request->is.mode = OPAL__PROTOCOL_MODES + OPAL__OPEN;
    opal_status status = opal__origin_start(remote, &(opal__access){.kind = OPAL__OPEN}, request);
    if (status)
        return status;
    opal__run_deferred(remote->worker);
    remote_wait self = {
        {.ready = is_answered, .arg = request, .request = request, .unwind = stop_opening}, remote};
    if (!(status = opal__wait_for(remote->worker, &self.wait, opal__time_left(deadline))))
        return opal__request_result(request);
    opal__origin_cancel(request);
    if (request->status == OPAL_PENDING)
        opal__origin_abandon(request);
    return unfinished(remote, status);
}

static opal_status find_path(opal_remote *remote, const opal__key *key, int64_t deadline) {
    opal_status status = await_link(remote, deadline);
    if (status)
        return status;
    if (remote->peer->identity.instance != key->instance)
        return OPAL_FAIL(
            OPAL_ERR_NOT_FOUND,
            "the key is from another worker with the id %d, which is no peer or has gone",
            key->owner);
    if (opal__peer_is_self(remote->peer))
        return open_own(remote);
    if (open_nearby(remote, key) || (status = ask_owner(remote, deadline)))
        return status;
    /* Try again, since the transport may only now know the owner's pid. */
    if (!open_nearby(remote, key))
        opal__lease_map(remote);
    return OPAL_OK;
}

/* Prefers the link under the owner's id to one that opal_worker_connect() has made. */
static int owner_of(opal_worker *worker, const opal__key *key) {
    const opal__peer *named = opal__peer_find(worker, key->owner);
    const opal__peer *numbered = opal__peer_of_instance(worker, key->instance, OPAL_ANY_PEER);
    bool is_named =
        named && named->identity.instance == key->instance && named->state != OPAL__GONE;
    return numbered && !is_named ? numbered->link.peer : key->owner;
}

static opal_status open_key(opal_worker *worker, const opal__key *key, int64_t deadline,
                            opal_remote **opened) {
    opal__rma *rma = opal__rma_get(worker);
    opal_remote *remote = rma ? malloc(sizeof *remote) : NULL;
    if (!remote)
        return OPAL_FAIL_MEMORY();
    *remote = (opal_remote){.info = {.peer = owner_of(worker, key),
                                     .rights = key->grant.rights,
                                     .path = OPAL_REMOTE_SERVED},
                            .worker = worker,
                            .grant = key->grant};
    opal__list_init(&remote->lease.in_releasing);
    opal__list_init(&remote->pending);
    opal__list_append(&rma->remotes, &remote->in_remotes);
    opal_status status = find_path(remote, key, deadline);
    if (status)
        discard(remote);
    else
        *opened = remote;
    return status;
}

opal_status opal_remote_open(opal_worker *worker, const opal_key *bytes, int64_t timeout,
                             opal_remote **remote) {
    if (remote)
        *remote = NULL;
    if (!bytes || !remote)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the key, or the place for the remote, is NULL");
    opal__key key;
    opal_status status = opal__key_read(bytes, &key);
    if (status || (status = opal__enter(worker)))
        return status;
    return opal__leave(worker, open_key(worker, &key, opal__deadline(timeout), remote));
}

const opal_remote_info *opal_remote_describe(const opal_remote *remote) {
    return remote ? &remote->info : NULL;
}

/* ---- Flushing and closing ---- */

/* A flush waits only for the accesses that started before it, since other threads may keep starting
 * more. */
typedef struct flushing {
    const opal_remote *remote;
    uint64_t last;
} flushing;

static bool is_flushed(void *arg) {
    const flushing *flush = arg;
    return opal__origin_oldest(flush->remote) > flush->last;
}

static opal_status flush(opal_remote *remote, int64_t timeout) {
    flushing flush = {remote, opal__rma_of(remote->worker)->last_id};
    atomic_thread_fence(memory_order_seq_cst); /* for the stores of mapped puts */
    remote->users++;
    opal_status status = opal__remote_wait(remote, is_flushed, &flush, timeout);
    remote->users--;
    if (status)
        return unfinished(remote, status);
    if ((status = remote->failure))
        opal__rma_explain(remote->worker, remote->info.peer, status);
    if (!remote->users) { /* keep the failure while other flushes still have to report it */
        remote->failure = OPAL_OK;
        remote->failure_told = false;
    }
    return status;
}

opal_status opal_remote_flush(opal_remote *remote, int64_t timeout) {
    if (!remote)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the remote is NULL");
    opal_worker *worker = remote->worker;
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    status = flush(remote, timeout);
    opal__remote_free_if_unused(remote);
    return opal__leave(worker, status);
}

opal_status opal_remote_close(opal_remote *remote) {
    if (!remote)
        return OPAL_OK;
    opal_worker *worker = remote->worker;
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    status = flush(remote, OPAL_FOREVER);
    if (status != OPAL_ERR_INTERRUPTED)
        discard(remote);
    return opal__leave(worker, status);
}

/* A flush also waits for our replies, since a peer's access completes only with the reply. */
static bool is_idle(void *arg) {
    const opal__rma *rma = arg;
    return !rma->unflushed && !rma->unreplied;
}

opal_status opal__remotes_flush(opal_worker *worker, int64_t deadline) {
    opal__rma *rma = opal__rma_of(worker);
    opal_status status = rma ? opal__wait_for(worker, &(opal__wait){.ready = is_idle, .arg = rma},
                                              opal__time_left(deadline))
                             : OPAL_OK;
    if (status != OPAL_ERR_TIMEOUT)
        return status;
    return OPAL_FAIL(
        OPAL_ERR_TIMEOUT,
        "%zu one-sided accesses of this worker's, and %zu of its peers', have not ended "
        "in time; they wait for calls on those peers' workers",
        rma->unflushed, rma->unreplied);
}

/* Reports one remote's failure per call. The failure stays set, so that the remote's own flush
 * reports it too. */
opal_status opal__remotes_report_losses(opal_worker *worker, bool forget) {
    if (!opal__rma_of(worker))
        return OPAL_OK;
    OPAL_LIST_EACH (node, &opal__rma_of(worker)->remotes) {
        opal_remote *remote = OPAL_CONTAINER(node, opal_remote, in_remotes);
        if (remote->failure && !remote->failure_told && !remote->closed) {
            remote->failure_told = forget;
            return opal__rma_explain(worker, remote->info.peer, remote->failure);
        }
    }
    return OPAL_OK;
}
