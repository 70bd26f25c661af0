/* The state of active messages in each worker and peer, allocated on first use.
 *
 * All active messages use one channel, so each sender's messages stay in order. The tag holds the
 * handler id and the header's length. The header travels as the prefix of an eager message or an
 * offer. A transport must not be called from its own upcall, so an arriving message is copied to
 * the worker's inbox, and its handler runs after the poll. The message occupies its part of the
 * window until it has been handled. */
#ifndef OPAL_MCA_TRANSPORT_AM_STATE_H
#define OPAL_MCA_TRANSPORT_AM_STATE_H

#include "mca/transport/core/peer.h"
#include "mca/transport/core/request.h"
#include "mca/transport/protocols.h"

#include <opal/am.h>

enum { OPAL_AM_CHANNEL = OPAL_CHANNEL_OF(OPAL__AM_PROTOCOL, 0), OPAL_AM_ID_BITS = 16 };

_Static_assert(OPAL_AM_HEADER_MAX + OPAL_AM_SHORT_MAX <= OPAL_SEND_LEAST,
               "a short message is eager on every transport");

typedef struct opal__am_handler {
    opal_am_fn *run;
    void *arg;
} opal__am_handler;

typedef struct opal__am_inbox {
    unsigned char *bytes;
    size_t used, capacity;
} opal__am_inbox;

typedef struct opal__am {
    opal__am_handler *handlers; /* by id */
    size_t handler_count;
    opal__am_inbox inbox, batch; /* new arrivals, and the arrivals that are being handled */
    opal__list due, unhandled;   /* senders whose waiting messages can run, or lack a handler */
    opal__list running;          /* the senders that were `due` when the current run began */
    opal__list kept;             /* long bodies that the host holds */
    opal_am_body *current;       /* the message whose handler is running, or NULL */
    size_t batch_rest;           /* where `batch` resumes, unless `current` is in it */
    size_t copies, lost;         /* how many copies backlog.c holds, and has lost */
    int last_lost;               /* the receiver of the last lost copy; `loss` is the cause */
    opal_status loss;
    uint64_t handled; /* counts the handlers that have returned */
    bool closing, warned_of_pause;
    uint64_t clock; /* the logical clock for pause labels: see backlog.c */
} opal__am;

typedef struct opal__am_peer {
    opal__peer *peer;
    opal__list waiting; /* messages that could not be handled on arrival, oldest first */
    bool has_gap; /* drop further messages: one was lost for lack of memory, or it is forgotten */
    opal__list in_state; /* in one of the worker's lists, in a receiver's `paused`, or in none */
    opal__list declined; /* long bodies whose sender is yet to be told */
    opal__work decline;
    bool warned; /* we have warned that a message has no handler */

    /* Used by backlog.c. */
    opal__list copies; /* copied messages to this peer */
    size_t backlog;    /* their bytes */
    opal__list paused; /* senders that are paused until this backlog shrinks */
    bool is_paused;
    uint64_t label;      /* the label of this peer's current pause */
    uint64_t told_label; /* the highest label sent during the pause; its backlog size follows */
    int told_kilobytes;
    size_t allowance; /* bytes that it may add without being paused, after a cycle */
    opal__work tell;
} opal__am_peer;

OPAL_INLINE opal__am *opal__am_of(const opal_worker *worker) {
    return worker->protocols[OPAL__AM_PROTOCOL];
}

/* ---- am.c ---- */

/* These allocate the state if necessary. Creating a peer's state also creates the worker's. They
 * return NULL if there is no memory. */
opal__am *opal__am_get(opal_worker *worker);
opal__am_peer *opal__am_peer_make(opal__peer *peer);

OPAL_INLINE opal__am_peer *opal__am_peer_get(opal__peer *peer) {
    opal__am_peer *own = peer->protocols[OPAL__AM_PROTOCOL];
    return OPAL_LIKELY(own) ? own : opal__am_peer_make(peer);
}

OPAL_INLINE opal_status opal__am_check_id(int id) {
    if (OPAL_UNLIKELY(id < 0 || id > OPAL_AM_ID_MAX))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a handler's id is 0 to %d, not %d", OPAL_AM_ID_MAX,
                         id);
    return OPAL_OK;
}

/* ---- receive.c ---- */

/* Schedules the handlers of a sender's waiting messages. */
OPAL_INLINE void opal__am_make_due(opal__am_peer *sender) {
    opal_worker *worker = sender->peer->worker;
    opal__list_remove(&sender->in_state);
    opal__list_append(&opal__am_of(worker)->due, &sender->in_state);
    worker->callbacks.others_due = true;
}

void opal__am_run_handlers(opal_worker *worker);
opal__work_fn opal__am_send_declines;

/* The sender of the message whose handler is running, or NULL. */
opal__am_peer *opal__am_current_sender(const opal__am *am);

/* Drops the unsent declines to a sender that has gone. */
void opal__am_drop_declines(opal__am_peer *sender);

/* The protocol's `peer_forget`, `unwind_callbacks` and `list`. */
void opal__am_drop_messages(opal__peer *peer);
void opal__am_unwind_handlers(opal_worker *worker);
void opal__am_list_unhandled(opal_worker *worker, opal__collector *collector);

/* Declines every long body that has not been received. A closing worker calls this. */
void opal__am_decline_all(opal_worker *worker);

/* Warns, once, of the messages that still wait for a handler. */
void opal__am_warn_unhandled(opal__am_peer *sender);

/* ---- backlog.c ---- */

/* Queues a copy of a request's message. The request must be in no list, and have its header in
 * `block`. */
opal_status opal__am_backlog_add(opal__peer *peer, const opal__request *original);

void opal__am_resume(opal__am_peer *sender);
opal__work_fn opal__am_send_label;
opal_status opal__am_backlog_flush(opal_worker *worker, int64_t deadline);
opal_status opal__am_backlog_report_losses(opal_worker *worker, bool forget);

#endif
