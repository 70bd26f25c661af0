/* The list of the process's workers, for opal_workers_wait_fd(). Neither call needs the lock. */
#ifndef OPAL_MCA_TRANSPORT_WAIT_ALL_WORKERS_H
#define OPAL_MCA_TRANSPORT_WAIT_ALL_WORKERS_H

#include "mca/transport/core/worker.h"

void opal__all_workers_add(opal_worker *worker);

/* Once this has returned, no other thread is polling the worker. */
void opal__all_workers_remove(opal_worker *worker);

#endif
