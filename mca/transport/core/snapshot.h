/* Collecting a snapshot. Each protocol adds its own operations in its `list` hook. */
#ifndef OPAL_MCA_TRANSPORT_CORE_SNAPSHOT_H
#define OPAL_MCA_TRANSPORT_CORE_SNAPSHOT_H

#include "mca/transport/core/request.h"

/* Adds an operation. If `request` is not NULL, the age and the `awaited` flag come from it. */
void opal__snapshot_add(opal__collector *collector, opal_pending pending,
                        const opal__request *request);

/* Adds a request with its own description, unless the library made it for its own use. */
void opal__snapshot_add_request(opal__collector *collector, const opal__request *request);

void opal__snapshot_add_unmatched(opal__collector *collector, opal_operation operation,
                                  opal_envelope envelope, size_t length);

/* Takes a snapshot in which each array of operations has at most `most` entries, plus any that a
 * thread is waiting for. `*listed` and `*unmatched` receive the arrays' lengths. The counts in the
 * snapshot are the full totals. */
opal_status opal__snapshot_take(opal_worker *worker, size_t most, opal_snapshot **taken,
                                size_t *listed, size_t *unmatched);

/* ---- top_posix.c or top_windows.c: the socket of opal/protocol/top.h ---- */

/* A worker can run without this socket, so a failure is only logged. */
void opal__top_listen(opal_worker *worker, const char *name);
void opal__top_close(opal_worker *worker);

#endif
