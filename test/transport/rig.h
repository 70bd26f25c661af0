/* Workers that all live in this process, so that a test can inspect each and poll them in turn. */
#ifndef OPAL_TEST_WORKER_RIG_H
#define OPAL_TEST_WORKER_RIG_H

#include "test/support/harness.h"

#include "components/transport/sm/sm.h"
#include "mca/transport/core/peer.h"
#include "opal/util/clock.h"

enum { WORKERS_MOST = 17 };

extern opal_context *context;
extern opal_worker *workers[WORKERS_MOST];

/* Makes `count` workers that have one transport, and one shmem component. */
void rig_open(int count, const char *transport, const char *sharer);

/* The same with any one setting. */
void rig_open_with(int count, const char *transport, const char *setting, const char *value);
void rig_close(void);

/* Makes two workers peers, and brings their link up. rig_share() also waits for sm's rings. */
void rig_link(int one, int other);
void rig_share(int one, int other);

void progress_all(void);

/* Moves all workers until the request has ended. */
opal_status finish(opal_request *request);

/* An empty message, from its send to its receive. */
opal_status pass(int from, int to);

/* Worker `id`'s end of an sm link. */
sm_link *link_of(int id, int peer);

#endif
