/* What wait/ keeps in a worker. progress.h, wait.h and threads.h describe its use. */
#ifndef OPAL_MCA_TRANSPORT_WAIT_STATE_H
#define OPAL_MCA_TRANSPORT_WAIT_STATE_H

#include "mca/transport/core/address.h"
#include "mca/transport/wait/lock.h"
#include "mca/transport/wait/poller.h"
#include "mca/transport/wait/spin.h"
#include "opal/util/list.h"

typedef struct opal__progress {
    bool new_work;        /* work has been deferred since the last run */
    unsigned arrivals;    /* messages since the last opal__catch_up() */
    uint8_t catch_ups;    /* counts calls of opal__catch_up(), and wraps */
    int64_t tick;         /* opal__tick() at the last epoll */
    uint64_t activity;    /* rises whenever anything happens */
    opal__list scheduled; /* peers with deferred work */
    opal__list deferred;  /* opal__task */
    size_t polled_count;
    struct opal__endpoint *polled[OPAL_ROUTES_MAX];
    int64_t next_epoll, epoll_gap; /* when a spinning worker next checks its descriptors */
    opal__list postponed;          /* opal__task */
    int64_t postponed_until;
    opal__poller *poller;
    atomic_bool woken; /* by opal_worker_wake() */
    atomic_bool interrupted;
    bool ignores_interrupts; /* set while the worker is being destroyed */
    /* A count, so that a quick resume cannot hide an interrupt from a wait. */
    atomic_uint interrupts;
    unsigned interrupts_passed_on; /* `interrupts` when the followers were last woken for one */
    uint64_t activity_noted;
    int64_t active_tick; /* the tick in which `activity` was last seen to rise */
    bool armed;          /* opal__arm() has succeeded since the last epoll */
    bool moved_unseen;   /* the current opal_workers_wait_fd() has made progress on this worker */
} opal__progress;

typedef struct opal__idle {
    opal__spin spin;
    uint64_t activity;    /* the worker's `activity` when `spin` began to count idle time */
    int64_t timed_out_at; /* when the last long wait ended, if it timed out; else 0 */
    opal__list waits;     /* long ones that are under way */
    unsigned empty_polls; /* fruitless polls by calls that do not wait */
} opal__idle;

/* For a thread-safe worker, the descriptor that the host's event loop sleeps on belongs to a second
 * poller. That poller has its own kicks, which waiting threads cannot consume. */
typedef struct opal__host_loop {
    opal__poller *poller;
    opal_watch watch; /* watches the worker's main poller */
    bool asleep, kicked;
    pthread_t thread;
    uint64_t activity; /* the worker's `activity` when the host armed it */
} opal__host_loop;

typedef struct opal__threads {
    opal__lock lock;
    unsigned calls;                  /* counts the calls that have entered the worker */
    const struct opal__wait *leader; /* the polling wait, while it has released the lock */
    bool asleep, kicked;             /* a leader sleeps on the poller; it has been kicked */
    struct opal__follower *standby;  /* the follower that checks whether any thread still polls */
    int stepped_out; /* counts the current and former leaders that have released the lock */
    int waking;      /* followers that have been woken, and do not have the lock yet */
    opal__list followers;
    opal__list tested; /* followers that nothing wakes directly, so their `ready` must be tested */
    opal__host_loop host;
} opal__threads;

#endif
