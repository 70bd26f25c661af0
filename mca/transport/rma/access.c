/* Puts, gets and atomics: their checks, and the paths that need no help from the owner. */
#include "mca/transport/rma/state.h"
#include "mca/transport/wait/wait.h"
#include "opal/util/os.h"

enum {
    UNFLUSHED_MOST = 1000,
    /* A rank that spins on a mapped word must still serve its own peers, so every 64th access
     * polls. */
    CALLS_PER_POLL = 64
};

/* ---- Checks ---- */

OPAL_INLINE unsigned flags_allowed(opal__access_kind kind, const opal_request *request) {
    return (request ? 0 : OPAL_RMA_UNTIL_FLUSH) | (kind == OPAL__GET ? 0 : OPAL_RMA_SIGNAL) |
           (kind == OPAL__ATOMIC ? OPAL_RMA_32_BITS : 0);
}

OPAL_INLINE opal_status check(const opal_remote *remote, const opal__access *access,
                              const opal_request *request) {
    const opal_remote_info *info = &remote->info;
    if (OPAL_UNLIKELY(access->flags & ~flags_allowed(access->kind, request)))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "this access%s cannot have the flags 0x%x",
                         request ? ", with its request," : "", access->flags);
    if (OPAL_UNLIKELY((unsigned)access->op > OPAL_ATOMIC_XOR))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "there is no atomic operation %d", access->op);
    if (OPAL_UNLIKELY(access->kind != OPAL__ATOMIC && access->length && !access->buffer))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the buffer is NULL, and its length %zu",
                         access->length);
    if (OPAL_UNLIKELY(opal__access_rights(access->kind) & ~info->rights))
        return OPAL_FAIL(OPAL_ERR_PERMISSION, "the key for the region of rank %d allows only %s",
                         info->peer, info->rights == OPAL_KEY_READ ? "gets" : "puts");
    if (OPAL_UNLIKELY(!opal__access_fits(access, info->size)))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "%zu bytes at offset %zu lie outside the region of rank %d, which has %zu",
                         access->length, access->offset, info->peer, info->size);
    if (OPAL_UNLIKELY(!opal__access_is_aligned(access, remote->address)))
        return OPAL_FAIL(
            OPAL_ERR_ARGUMENT,
            "the word at offset %zu in the region of rank %d is not aligned to %zu bytes",
            access->offset, info->peer, access->length);
    return OPAL_OK;
}

OPAL_INLINE bool slot_is_stale(const opal_remote *remote) {
    return atomic_load(&remote->slot->region) != remote->grant.region;
}

/* ---- On one machine ---- */

/* The fences order an access with the caller's earlier and later ones, as its completion promises.
 * The worker's own region may overlap the buffer. */
OPAL_INLINE void apply(const opal_remote *remote, const opal__access *access) {
    if (!access->length)
        return;
    void *there = (char *)remote->info.pointer + access->offset;
    if (access->kind == OPAL__ATOMIC) {
        uint64_t before = opal__access_update(access, there);
        if (access->buffer)
            *(uint64_t *)access->buffer = before;
        return;
    }
    void *to = access->kind == OPAL__PUT ? there : access->buffer;
    const void *from = access->kind == OPAL__PUT ? access->buffer : there;
    atomic_thread_fence(memory_order_release);
    if (OPAL_UNLIKELY(remote->own))
        memmove(to, from, access->length);
    else
        opal__copy(to, from, access->length);
    if (access->kind == OPAL__GET)
        atomic_thread_fence(memory_order_acquire);
    else if (!(access->flags & (OPAL_RMA_UNTIL_FLUSH | OPAL_RMA_SIGNAL)))
        atomic_thread_fence(memory_order_seq_cst);
}

/* The increment and the load pair with those in opal__signals_arm(). If the transport has no room
 * for the notice, the unread messages wake the owner anyway. */
static void signal_owner(opal_remote *remote) {
    if (remote->own) {
        opal__region_signal(remote->own);
        return;
    }
    opal__slot *slot = remote->slot;
    atomic_fetch_add(&slot->signals, 1);
    uint64_t sleeps = atomic_load(&slot->sleeps);
    if (sleeps == remote->sleeps)
        return;
    remote->sleeps = sleeps;
    if (remote->peer->state == OPAL__LINKED)
        opal__control_send(remote->peer, opal__notice_header(OPAL__WAKE), 0);
}

/* Releases the lock for a long copy, so that other threads can use the worker, and returns whether
 * it did. For the worker's own region the lock is kept, because it keeps the region from being
 * destroyed. */
static bool unlock_for(const opal_remote *remote, const opal__access *access) {
    if (!remote->worker->thread_safe || remote->own || access->length <= OPAL_WIDE_MOST)
        return false;
    opal__leave(remote->worker, OPAL_OK);
    return true;
}

/* Has the kernel copy to or from the owner's process. Returns OPAL_AGAIN if the owner must serve
 * the access instead. That process may have exited or called exec() unnoticed, so a put checks
 * beforehand that the secret is still there, and a get checks afterwards. */
static opal_status copy_across(opal_remote *remote, const opal__access *access) {
    bool put = access->kind == OPAL__PUT;
    _Atomic uint64_t *mark = opal__slot_mark(remote->slot, remote->worker);
    if (!mark)
        return OPAL_AGAIN;
    opal_status status = slot_is_stale(remote) ? OPAL_ERR_NOT_FOUND : OPAL_AGAIN;
    bool unlocked = unlock_for(remote, access);
    if (status == OPAL_AGAIN && (!put || opal__remote_reaches_owner(remote))) {
        int error = opal__os_copy_across(remote->process, remote->address + access->offset,
                                         access->buffer, access->length, put);
        if ((put && !error) || ((!error || error == EFAULT) && opal__remote_reaches_owner(remote)))
            status = error ? OPAL_ERR_ARGUMENT : OPAL_OK;
    }
    if (unlocked)
        opal__reenter(remote->worker);
    if (!status && access->flags & OPAL_RMA_SIGNAL)
        signal_owner(remote);
    atomic_store(mark, 0);
    return status && status != OPAL_AGAIN
               ? opal__rma_explain(remote->worker, remote->info.peer, status)
               : status;
}

/* Makes the access if it needs no message, and otherwise returns OPAL_AGAIN. */
static opal_status try_nearby(opal_remote *remote, const opal__access *access) {
    if (remote->info.path != OPAL_REMOTE_MAPPED)
        return remote->process && access->kind != OPAL__ATOMIC ? copy_across(remote, access)
                                                               : OPAL_AGAIN;
    bool unlocked = unlock_for(remote, access);
    apply(remote, access);
    if (unlocked)
        opal__reenter(remote->worker);
    if (access->flags & OPAL_RMA_SIGNAL)
        signal_owner(remote);
    return OPAL_OK;
}

/* ---- Any access ---- */

static bool has_room(void *remote) {
    return ((opal_remote *)remote)->unflushed < UNFLUSHED_MOST;
}

/* Makes progress on the worker, and fails if the region can no longer be reached. */
static opal_status prepare(opal_remote *remote, const opal__access *access) {
    opal_worker *worker = remote->worker;
    opal__peer *peer = remote->peer;
    opal__epoll_if_stale(worker);
    if (remote->calls++ % CALLS_PER_POLL == 0 || opal__threads_need_poll(worker))
        opal__needs_epolls(worker) ? opal__epoll(worker, 0) : opal__poll(worker);
    if (access->flags & OPAL_RMA_UNTIL_FLUSH && !has_room(remote) &&
        opal__remote_wait(remote, has_room, remote, OPAL_FOREVER))
        return opal__interrupted();
    if (remote->closed)
        return OPAL_FAIL(OPAL_ERR_STATE, "a callback has closed the remote during the call");
    if (peer->state == OPAL__BROKEN)
        opal__run_deferred(worker);
    if (peer->state != OPAL__LINKED)
        return opal__peer_explain(worker, peer->link.peer, peer->failure);
    if (remote->stale || (remote->slot && slot_is_stale(remote)))
        return opal__rma_explain(worker, peer->link.peer, OPAL_ERR_NOT_FOUND);
    return OPAL_OK;
}

OPAL_INLINE opal__request *begin(const opal_remote *remote, const opal__access *access,
                                 opal_request *public) {
    opal__request *request = opal__request_begin(remote->worker, public, OPAL__RMA_PROTOCOL,
                                                 access->buffer, access->length);
    request->received = (opal_received){{.peer = remote->info.peer}, access->length};
    request->is.mode = (uint8_t)(OPAL__PROTOCOL_MODES + access->kind);
    return request;
}

/* A failure leaves the request pending. */
static opal_status start(opal_remote *remote, const opal__access *access, opal__request *request) {
    opal_status status = prepare(remote, access);
    if (status || (status = try_nearby(remote, access)) != OPAL_AGAIN) {
        if (!status)
            opal__request_complete(request, OPAL_OK);
        return status;
    }
    if (remote->peer->state != OPAL__LINKED) /* it has gone while the lock was released */
        return prepare(remote, access);
    return opal__origin_start(remote, access,
                              access->flags & OPAL_RMA_UNTIL_FLUSH ? NULL : request);
}

OPAL_NOINLINE static opal_status access_slowly(opal_remote *remote, opal__access access,
                                               opal_request *public) {
    opal_request storage;
    opal_request *place = public ? public : &storage;
    if (!remote)
        return opal__request_reject(place, OPAL_FAIL(OPAL_ERR_ARGUMENT, "the remote is NULL"));
    opal_worker *worker = remote->worker;
    opal_status status = opal__request_enter_worker(worker, place);
    if (status)
        return status;
    opal__request *request = begin(remote, &access, place);
    remote->users++;
    status = check(remote, &access, public);
    status = status ? status : start(remote, &access, request);
    remote->users--;
    opal__remote_free_if_unused(remote);
    if (status)
        return opal__leave(worker, opal__request_refuse(request, status));
    if (!public && !(access.flags & OPAL_RMA_UNTIL_FLUSH)) {
        if (request->status)
            opal__run_deferred(worker);
        status = opal__request_finish_after_callbacks(request);
    }
    return opal__leave(worker, status);
}

/* Whether the fast path applies: this thread owns the worker, no poll is due, and the region is
 * mapped and reachable. */
OPAL_INLINE bool is_plain(const opal_remote *remote) {
    return remote && remote->info.path == OPAL_REMOTE_MAPPED && opal__is_owner(remote->worker) &&
           remote->calls % CALLS_PER_POLL && remote->peer->state == OPAL__LINKED &&
           opal__is_up_to_date(remote->worker) && !slot_is_stale(remote);
}

OPAL_INLINE opal_status make_access(opal_remote *remote, opal__access access,
                                    opal_request *public) {
    if (OPAL_UNLIKELY(!is_plain(remote) || check(remote, &access, public)))
        return access_slowly(remote, access, public);
    apply(remote, &access);
    if (access.flags & OPAL_RMA_SIGNAL)
        signal_owner(remote);
    remote->calls++;
    if (public)
        opal__request_complete(begin(remote, &access, public), OPAL_OK);
    return OPAL_OK;
}

opal_status opal_put(opal_remote *remote, size_t offset, const void *data, size_t length,
                     unsigned flags, opal_request *request) {
    return make_access(remote,
                       (opal__access){.kind = OPAL__PUT,
                                      .flags = flags,
                                      .offset = offset,
                                      .length = length,
                                      .buffer = (void *)data},
                       request);
}

opal_status opal_get(opal_remote *remote, size_t offset, void *buffer, size_t length,
                     unsigned flags, opal_request *request) {
    return make_access(remote,
                       (opal__access){.kind = OPAL__GET,
                                      .flags = flags,
                                      .offset = offset,
                                      .length = length,
                                      .buffer = buffer},
                       request);
}

opal_status opal_atomic(opal_remote *remote, size_t offset, opal_atomic_op op, uint64_t operand,
                        uint64_t expected, uint64_t *before, unsigned flags,
                        opal_request *request) {
    return make_access(remote,
                       (opal__access){.kind = OPAL__ATOMIC,
                                      .op = op,
                                      .flags = flags,
                                      .offset = offset,
                                      .length = flags & OPAL_RMA_32_BITS ? 4 : 8,
                                      .buffer = before,
                                      .operand = operand,
                                      .expected = expected},
                       request);
}
