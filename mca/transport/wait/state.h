/* What wait/ keeps in a worker. progress.h, wait.h and threads.h describe its use. */
#ifndef OPAL_MCA_TRANSPORT_WAIT_STATE_H
#define OPAL_MCA_TRANSPORT_WAIT_STATE_H

#include "mca/transport/core/address.h"
#include "mca/transport/wait/lock.h"
#include "mca/transport/wait/poller.h"
#include "mca/transport/wait/spin.h"
#include "opal/util/list.h"

typedef struct opal__progress {
    bool new_work;        /* some has been deferred since the last run */
    unsigned arrivals;    /* of messages, since the last call of opal__catch_up() */
    uint8_t catch_ups;    /* counts those calls, and wraps */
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
    bool ignores_interrupts;       /* since it is being destroyed */
    atomic_uint interrupts;        /* counts them, so that a quick resume hides none from a wait */
    unsigned interrupts_passed_on; /* to the followers */
    uint64_t activity_noted;
    int64_t active_tick; /* when that was last found to have risen */
    bool armed;          /* since the last epoll */
    bool moved_unseen;   /* in the opal_workers_wait_fd() that is under way */
} opal__progress;

typedef struct opal__idle {
    opal__spin spin;
    uint64_t activity;    /* the worker's, when `spin` began to count idle time */
    int64_t timed_out_at; /* when the last long wait ended, if it timed out; else 0 */
    opal__list waits;     /* long ones that are under way */
    unsigned empty_polls; /* by calls that do not wait */
} opal__idle;

/* A thread-safe worker's descriptor has kicks of its own, which no waiting thread takes away. */
typedef struct opal__host_loop {
    opal__poller *poller;
    opal_watch watch; /* of the worker's poller */
    bool asleep, kicked;
    pthread_t thread;
    uint64_t activity; /* the worker's, when the host armed it */
} opal__host_loop;

typedef struct opal__threads {
    opal__lock lock;
    unsigned calls;                  /* that have entered the worker */
    const struct opal__wait *leader; /* the wait that polls, while it has released the lock */
    bool asleep, kicked;             /* a leader sleeps on the poller; and is about to wake */
    struct opal__follower *standby;  /* the follower that is to see whether anyone still polls */
    int stepped_out;                 /* the leader, and earlier ones that are not back yet */
    int waking; /* followers that have been woken, and do not have the lock yet */
    opal__list followers;
    opal__list tested; /* those followers that nothing wakes directly */
    opal__host_loop host;
} opal__threads;

#endif
