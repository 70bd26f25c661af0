/* A process that has run out of descriptors can neither connect nor accept. That is no peer's end,
 * so the requests that it holds up fail with its own cause, and later ones may work. */
#ifndef OPAL_MCA_TRANSPORT_CORE_SHORTAGE_H
#define OPAL_MCA_TRANSPORT_CORE_SHORTAGE_H

#include "mca/transport/core/worker.h"

/* The status of those requests. */
#define OPAL_SHORTAGE OPAL_ERR_SYSTEM

/* Keeps opal_last_error() as the cause. */
void opal__shortage_note(opal_worker *worker);

/* The deferred work for `unreported`. */
void opal__shortage_report(opal_worker *worker);

#endif
