/* The state of one-sided calls, allocated on first use, and the functions that rma/'s files share.
 * A remote is a peer's handle on a region. A region is stale once its destruction has begun.
 *
 *     the owner     region.c  regions       target.c  serving asks     signal.c  signal waits
 *     its peers     remote.c  opening keys  origin.c  asks under way   access.c  put, get, atomic
 *     both          lease.c   a transport's own puts and gets          slot.h    shared slots */
#ifndef OPAL_MCA_TRANSPORT_RMA_STATE_H
#define OPAL_MCA_TRANSPORT_RMA_STATE_H

#include "mca/transport/core/peer.h"
#include "mca/transport/core/request.h"
#include "mca/transport/rma/messages.h"
#include "mca/transport/rma/slot.h"
#include "mca/transport/wire/rendezvous.h"

typedef struct opal__rma {
    opal__map by_id;    /* regions that are not stale */
    opal__list regions; /* all regions */
    opal__list watched; /* regions whose signals have been waited for */
    opal__list waits;   /* signal.c's current waits */
    opal__list remotes;
    opal__slots slots;
    uint64_t last_id; /* the last id given to a region or an access */
    size_t unflushed; /* accesses with OPAL_RMA_UNTIL_FLUSH that are pending */
    size_t unreplied; /* peers' asks that we have not replied to */
} opal__rma;

typedef struct opal__rma_peer {
    opal__peer *peer;
    opal__list accesses; /* our pending accesses to its regions */
    opal__map awaiting;  /* the `accesses` that await a reply */
    opal__list asks;     /* its asks whose reply is due */
    opal__list moving;   /* its asks whose data a rendezvous is moving */
    opal__work reply;

    opal__map granted, held;        /* leases on our regions, and our leases on its regions */
    opal__list revoking, releasing; /* granted and held leases whose notice is due */
    opal__work notify;
} opal__rma_peer;

struct opal_region {
    opal_worker *worker;
    unsigned char *address;
    size_t size;
    unsigned char secrets[OPAL_KEY_ALL][OPAL_SECRET_SIZE];
    opal__map_node by_id;
    opal__list in_regions, in_watched;
    opal__memory memory; /* only for a region from opal_region_create() */
    opal__slot_place place;
    bool stale;
    size_t holders;   /* references by the host, its waits, and this worker's remotes */
    size_t moving;    /* asks whose data a rendezvous is moving */
    uint64_t noticed; /* the signal count when the worker last tried to sleep */
    opal__list leases;
    struct opal__exposed *exposed;
};

/* A lease, as its holder sees it. */
typedef struct opal__held {
    opal__map_node by_id; /* its key is 0 if no lease is held */
    opal__list in_releasing;
    void *mapping;
    size_t moving; /* accesses that are using `mapping` */
    bool ending;
} opal__held;

struct opal_remote {
    opal_remote_info info;
    opal_worker *worker;
    opal__peer *peer;
    opal__slot *slot; /* NULL unless the owner is on this machine */
    unsigned calls;
    uint64_t sleeps; /* the slot's `sleeps` at our last signal */
    opal__grant grant;
    uint64_t address; /* the region's address at its owner; without a `slot`, only the low bits */
    opal_region *own; /* the region, if this worker owns it */
    opal_segment *segment;
    long process;       /* the owner's pid, if the kernel can copy to and from it; else 0 */
    uint64_t secret_at; /* the address of the grant's secret in that process */
    opal__held lease;
    opal_piece exposure; /* the transport's key, until it has been mapped */
    bool stale, closed;
    size_t users;        /* active calls, during which a callback may close the remote */
    bool failure_told;   /* a flush of the worker has reported `failure` */
    opal__list pending;  /* accesses, oldest first */
    size_t unflushed;    /* pending accesses with OPAL_RMA_UNTIL_FLUSH */
    opal_status failure; /* the first failure of such an access */
    opal__list in_remotes;
};

OPAL_INLINE opal__rma *opal__rma_of(const opal_worker *worker) {
    return worker->protocols[OPAL__RMA_PROTOCOL];
}

OPAL_INLINE opal__rma_peer *opal__rma_peer_of(const opal__peer *peer) {
    return peer->protocols[OPAL__RMA_PROTOCOL];
}

/* ---- rma.c ---- */

/* These allocate the state if necessary. Creating a peer's state also creates the worker's. They
 * return NULL if there is no memory. */
opal__rma *opal__rma_get(opal_worker *worker);
opal__rma_peer *opal__rma_peer_get(opal__peer *peer);

/* Sets the error for an access to that peer's region that has started and then failed. */
opal_status opal__rma_explain(const opal_worker *worker, int id, opal_status failure);

/* ---- region.c ---- */

/* Returns the region that a grant is valid for, or NULL. */
opal_region *opal__region_granted(const opal_worker *worker, const opal__grant *grant);

void opal__region_unref(opal_region *region);
opal_status opal__regions_close(opal_worker *worker);
void opal__regions_free(opal__rma *rma);

/* ---- signal.c ---- */

/* Counts a signal in one of this worker's own regions. */
void opal__region_signal(opal_region *region);

bool opal__signals_arm(opal_worker *worker);
bool opal__signals_await_any(opal_worker *worker);
void opal__signals_fail(opal_worker *worker, int id, opal_status failure);

/* ---- target.c ---- */

opal__work_fn opal__asks_reply;

/* Drops the asks whose reply is due. */
void opal__asks_drop(opal__rma_peer *own);

/* A peer whose data a rendezvous is moving to or from the region, or -1. */
int opal__asks_mover(const opal_region *region);

/* ---- remote.c ---- */

/* Whether the kernel can read the owner's process, and that process still holds the grant's
 * secret. */
bool opal__remote_reaches_owner(const opal_remote *remote);

/* opal__wait_for() in a call that counts among the remote's `users`. */
opal_status opal__remote_wait(opal_remote *remote, opal_ready_fn *ready, void *arg,
                              int64_t timeout);

/* Frees a remote that the host has closed, once nothing else uses it. */
void opal__remote_free_if_unused(opal_remote *remote);
void opal__remotes_free(opal__rma *rma);

opal_status opal__remotes_flush(opal_worker *worker, int64_t deadline);
opal_status opal__remotes_report_losses(opal_worker *worker, bool forget);

/* ---- origin.c ---- */

/* Starts an access through the transport or the owner. `request` has been begun, or is NULL if the
 * next flush reports the result. It fails only for lack of memory. */
opal_status opal__origin_start(opal_remote *remote, const opal__access *access,
                               opal__request *request);

/* The id of the remote's oldest pending access, or UINT64_MAX. */
uint64_t opal__origin_oldest(const opal_remote *remote);

/* Completes a pending request as cancelled. Its access continues without it. */
void opal__origin_abandon(opal__request *request);

/* Adds the accesses to a peer's regions to a snapshot. */
void opal__origin_list(const opal__rma_peer *own, opal__collector *collector);

void opal__origin_cancel(opal__request *request);
bool opal__origin_offer_arrived(opal__peer *peer, const opal__offer *offer);
void opal__origin_fail(opal__rma_peer *own, opal_status failure);

/* ---- lease.c ---- */

/* The owner's side. opal__lease_expose() returns the key that a peer's transport needs, or NULL if
 * there is none. */
const opal_exposure *opal__lease_expose(opal_region *region, const opal__peer *peer,
                                        unsigned rights);
bool opal__lease_grant(opal_region *region, opal__peer *peer, uint64_t id);
opal_status opal__lease_released(opal__rma_peer *own, uint64_t id);
void opal__leases_revoke(opal_region *region);
int opal__lease_holder(const opal_region *region); /* a holder's id, or -1 */
void opal__lease_conceal(opal_region *region);

/* The holder's side. opal__lease_end() releases a lease once no access uses it. */
void opal__lease_hold(opal_remote *remote, uint64_t id);
void opal__lease_map(opal_remote *remote);
void opal__lease_revoked(opal__rma_peer *own, uint64_t id);
void opal__lease_end(opal_remote *remote);

opal__work_fn opal__leases_notify;

/* The link has ended, and with it the leases of both sides. */
void opal__leases_drop(opal__rma_peer *own);

#endif
