#include "mca/transport/core/callback.h"

#include "mca/transport/core/link.h"
#include "mca/transport/core/request.h"
#include "mca/transport/wait/wait.h"

#include <unwind.h>

static void call_done(opal_worker *worker, opal__request *request) {
    opal_done_fn *done = request->done;
    void *arg = request->arg;
    opal__list_remove(&request->node);
    request->is.reported = true;
    worker->callbacks.protocol = request->is.protocol;
    worker->callbacks.peer = request->received.envelope.peer;
    opal__leave(worker, opal__request_result(request));
    done((opal_request *)request, arg);
    opal__reenter(worker);
    worker->callbacks.protocol = -1;
}

static void call_gone(opal_worker *worker, opal__peer *peer) {
    opal_gone_fn *gone = worker->callbacks.on_gone;
    void *arg = worker->callbacks.on_gone_arg;
    opal__list_leave(&peer->in_state);
    peer->announced = gone != NULL;
    worker->callbacks.departing = peer;
    opal__leave(worker, OPAL_OK);
    if (gone) /* the id and the reason do not change, so they need no lock */
        gone(arg, peer->announced_id, opal__peer_reason(peer));
    opal__reenter(worker);
    worker->callbacks.departing = NULL;
}

/* A peer that goes during this run is reported in the next, so that its last messages are handled
 * first. */
static void run_others(opal_worker *worker) {
    opal__list *peers = &worker->callbacks.peers_now;
    worker->callbacks.others_due = false;
    if (OPAL_UNLIKELY(!opal__list_empty(&worker->callbacks.peers)))
        opal__list_move(peers, &worker->callbacks.peers);
    OPAL_EACH_PROTOCOL(run_callbacks, worker);
    while (!opal__list_empty(peers))
        call_gone(worker, OPAL_CONTAINER(peers->next, opal__peer, in_state));
}

OPAL_NOINLINE static void run_all(opal_worker *worker) {
    opal__callbacks *callbacks = &worker->callbacks;
    callbacks->running = opal__thread();
    worker->progress.activity++;
    /* Run only the callbacks that are due now, since callbacks could keep making others due for
     * ever. */
    bool more = !opal__list_empty(&callbacks->requests);
    for (const opal__list *last = callbacks->requests.prev; more;) {
        more = callbacks->requests.next != last;
        call_done(worker, opal__request_at(callbacks->requests.next));
    }
    if (callbacks->others_due)
        run_others(worker);
    callbacks->running = 0;
}

/* ---- Exceptions ----
 *
 * An unwinder calls the personality routine of each frame that an exception passes through. Ours
 * cleans up immediately, while the frames of the host's call are still intact. A cleanup attribute
 * would need libgcc_s, and would not work with a copy of the unwinder that the host has linked
 * in. */

typedef struct run {
    opal_worker *worker;
    opal__wait *wait;
    const struct run *outer; /* the enclosing run, which is on another worker */
} run;

static _Thread_local const run *innermost;

static void unwind(opal_worker *worker, opal__wait *wait) {
    opal__callbacks *callbacks = &worker->callbacks;
    opal__reenter(worker);
    opal__list_move(&callbacks->peers_now, &callbacks->peers);
    opal__list_move(&callbacks->peers, &callbacks->peers_now);
    callbacks->departing = NULL;
    callbacks->protocol = -1;
    callbacks->others_due = true;
    OPAL_EACH_PROTOCOL(unwind_callbacks, worker);
    if (wait)
        opal__wait_unwind(wait);
    callbacks->running = 0;
    opal__leave(worker, OPAL_OK);
}

/* The unwinder passes more arguments, which this routine does not need. */
__attribute__((used)) int opal__callbacks_personality(int version, _Unwind_Action actions);

int opal__callbacks_personality(int version, _Unwind_Action actions) {
    (void)version;
    if (actions & _UA_CLEANUP_PHASE) {
        const run *left = innermost;
        innermost = left->outer;
        unwind(left->worker, left->wait);
    }
    return _URC_CONTINUE_UNWIND;
}

/* 0x1b is DW_EH_PE_pcrel | DW_EH_PE_sdata4. Windows and 32-bit Arm unwind in other ways. */
#if defined __GCC_HAVE_DWARF2_CFI_ASM && defined __ELF__ && !defined __arm__
#define SET_PERSONALITY() __asm__(".cfi_personality 0x1b, opal__callbacks_personality")
#else
#define SET_PERSONALITY() ((void)0)
#endif

/* This function has no branch, so the compiler cannot split it into parts that lack the personality
 * routine. */
OPAL_NOINLINE void opal__callbacks_run(opal_worker *worker, opal__wait *wait) {
    SET_PERSONALITY();
    run self = {worker, wait, innermost};
    innermost = &self;
    run_all(worker);
    innermost = self.outer;
}

/* ---- The host's calls ---- */

void opal_request_on_done(opal_request *public, opal_done_fn *done, void *arg) {
    opal__request *request = (opal__request *)public;
    opal_worker *worker = request && done ? request->worker : NULL;
    if (!worker || opal__enter(worker))
        return;
    if (opal__completion_queue_has(request)) {
        opal_log(&worker->framework->base, OPAL_LOG_WARNING,
                 "a request that is in a queue gets no callback, and stays in the queue");
        opal__leave(worker, OPAL_OK);
        return;
    }
    request->done = done;
    request->arg = arg;
    if (!(request->is.notify & OPAL__NOTIFY_CALLBACK) && request->status != OPAL_PENDING)
        opal__list_append(&worker->callbacks.requests, &request->node);
    request->is.notify |= OPAL__NOTIFY_CALLBACK;
    opal__leave(worker, OPAL_OK);
}

void opal__callbacks_announce(opal__peer *peer) {
    opal__callbacks *callbacks = &peer->worker->callbacks;
    if (!callbacks->on_gone || peer->announced || opal__peer_is_self(peer))
        return;
    opal__list_append(&callbacks->peers, &peer->in_state);
    peer->announced_id = peer->link.peer;
    peer->announced = callbacks->others_due = true;
}

bool opal__callbacks_announcing(const opal__peer *peer) {
    return !opal__list_empty(&peer->in_state) || peer->worker->callbacks.departing == peer;
}

static opal_status watch(opal_worker *worker, int id) {
    opal__peer *peer;
    opal_status status = id == worker->options.id ? OPAL_OK : opal__peer_use(worker, id, &peer);
    if (!status && id != worker->options.id && peer->state == OPAL__GONE)
        opal__callbacks_announce(peer);
    return status;
}

opal_status opal_worker_on_peer_gone(opal_worker *worker, opal_gone_fn *gone, void *arg) {
    opal_status status = opal__enter(worker);
    if (status)
        return status;
    worker->callbacks.on_gone = gone;
    worker->callbacks.on_gone_arg = arg;
    for (int id = 0; gone && !status && id < worker->options.peers; id++)
        status = watch(worker, id);
    OPAL_LIST_EACH (node, &worker->peers.all)
        if (gone && !status)
            status = watch(worker, opal__peer_at(node)->link.peer);
    return opal__leave(worker, status);
}
