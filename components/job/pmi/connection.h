/* The process's one connection to its PMI launcher, which lasts until the process exits. */
#ifndef OPAL_COMPONENTS_JOB_PMI_CONNECTION_H
#define OPAL_COMPONENTS_JOB_PMI_CONNECTION_H

#include "components/job/common.h"
#include "components/job/pmi/session.h"

/* Returns the session for a new join, starting it if necessary. */
opal_status opal__pmi_acquire(opal__launcher_id launcher, int64_t deadline,
                              opal__pmi_session **session);

/* Releases a join's reference. The last one ends the session, unless `keep` defers that until
 * exit(). */
void opal__pmi_release(bool keep);

/* Both return how many joins this rank has made, in any process. opal__pmi_next_join() then
 * increments the count. */
uint32_t opal__pmi_joins(void);
uint32_t opal__pmi_next_join(void);

/* Fails if the descriptor is no longer the launcher's socket. */
opal_status opal__pmi_check_socket(void);

#endif
