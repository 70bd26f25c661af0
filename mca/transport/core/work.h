/* Deferred work. A transport calls the front end from its `progress` or from a watch, which is
 * called an upcall. The front end must not call back into the transport during an upcall, so it
 * queues the work on the peer and runs it once the transport has returned. */
#ifndef OPAL_MCA_TRANSPORT_CORE_WORK_H
#define OPAL_MCA_TRANSPORT_CORE_WORK_H

#include "mca/transport/core/protocol.h"
#include "opal/util/list.h"

typedef struct opal__work opal__work;

/* Runs only while the peer is linked. Returns false if the transport had no room; it then runs
 * again after each poll. */
typedef bool opal__work_fn(opal__peer *peer, opal__work *work);

struct opal__work {
    opal__list node;
    opal__work_fn *run;
};

static inline void opal__work_init(opal__work *work, opal__work_fn *run) {
    opal__list_init(&work->node);
    work->run = run;
}

/* Deferred work that belongs to no one peer: see opal__task_defer(). */
typedef struct opal__task {
    opal__list node; /* the creator must initialise this */
    void (*run)(struct opal__task *task);
} opal__task;

#endif
