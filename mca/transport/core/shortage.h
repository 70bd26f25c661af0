/* Shortages. A process that has run out of file descriptors can neither connect nor accept. No peer
 * has gone in that case, so the affected requests fail with the shortage as their cause, and later
 * requests may succeed. */
#ifndef OPAL_MCA_TRANSPORT_CORE_SHORTAGE_H
#define OPAL_MCA_TRANSPORT_CORE_SHORTAGE_H

#include "mca/transport/core/worker.h"

/* The status of a request that fails because of a shortage. */
#define OPAL_SHORTAGE OPAL_ERR_SYSTEM

/* Counts a shortage, and saves opal_last_error() as its cause. */
void opal__shortage_note(opal_worker *worker);

/* Deferred work for `unreported`: fails the requests that the shortage may be blocking. */
void opal__shortage_report(opal_worker *worker);

#endif
