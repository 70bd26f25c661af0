/* The process's one connection to its PMI launcher, which lasts until the process exits. */
#ifndef OPAL_COMPONENTS_JOB_PMI_CONNECTION_H
#define OPAL_COMPONENTS_JOB_PMI_CONNECTION_H

#include "components/job/common.h"
#include "components/job/pmi/session.h"

/* Gives the session for one more join, and starts it if need be. */
opal_status opal__pmi_acquire(opal__launcher_id launcher, int64_t deadline,
                              opal__pmi_session **session);

/* Ends one join's use. The session ends with the last, unless it is to be kept until exit(). */
void opal__pmi_release(bool keep);

/* How many joins this rank has made, in any process. The second returns that, and counts one more.
 */
uint32_t opal__pmi_joins(void);
uint32_t opal__pmi_next_join(void);

/* Fails if the descriptor is no longer the launcher's socket. */
opal_status opal__pmi_check_socket(void);

#endif
