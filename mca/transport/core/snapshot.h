/* Collecting a snapshot. Each protocol adds its own operations, through its `list`. */
#ifndef OPAL_MCA_TRANSPORT_CORE_SNAPSHOT_H
#define OPAL_MCA_TRANSPORT_CORE_SNAPSHOT_H

#include "mca/transport/core/request.h"

/* Adds an operation, with the age of `request` and whether that is awaited, unless it is NULL. */
void opal__snapshot_add(opal__collector *collector, opal_pending pending,
                        const opal__request *request);

/* The same with the request's own description, unless the library has made it for its own use. */
void opal__snapshot_add_request(opal__collector *collector, const opal__request *request);

void opal__snapshot_add_unmatched(opal__collector *collector, opal_operation operation,
                                  opal_envelope envelope, size_t length);

/* A snapshot whose arrays of operations hold little more than `most` each; `*listed` and
 * `*unmatched` tell how many. Its counts are the whole ones. */
opal_status opal__snapshot_take(opal_worker *worker, size_t most, opal_snapshot **taken,
                                size_t *listed, size_t *unmatched);

/* ---- top_posix.c or top_windows.c: the socket of opal/protocol/top.h ---- */

/* A worker works without it, so a failure is only logged. */
void opal__top_listen(opal_worker *worker, const char *name);
void opal__top_close(opal_worker *worker);

#endif
