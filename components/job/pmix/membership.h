/* job/pmix: ranks that a PMIx launcher started, such as mpirun or srun.
 *
 * A join publishes the worker's address under a key with the join's number, and waits in a fence
 * that collects the addresses on every machine. A worker fetches one when it first needs it. */
#ifndef OPAL_COMPONENTS_JOB_PMIX_MEMBERSHIP_H
#define OPAL_COMPONENTS_JOB_PMIX_MEMBERSHIP_H

#include "components/job/common.h"
#include "opal/util/map.h"

#include <pmix.h>

/* A member's state. */
typedef struct membership {
    pmix_proc_t self;
    char job[PMIX_MAX_NSLEN + 256]; /* unique to the job on this machine */
    uint32_t join;                  /* this rank's earlier joins, in any process */
    pmix_key_t key;                 /* the key of this join's addresses */
    pmix_proc_t *neighbours;        /* the ranks on this machine */
    opal__map fetches;              /* outstanding lookups, by rank */
    void *address;                  /* the result of the last lookup */
} membership;

#define FAIL_PMIX(status, code, format, ...) \
    OPAL_FAIL(status, format ": PMIx says %s", __VA_ARGS__, PMIx_Error_string(code))

static inline pmix_info_t opal__pmix_flag(const char *key) {
    pmix_info_t flag = {.value = {.type = PMIX_BOOL, .data.flag = true}};
    opal__append(flag.key, sizeof flag.key, "%s", key);
    return flag;
}

/* ---- session.c ---- */

/* Takes a reference to the PMIx session that lasts until exit(). */
opal_status opal__pmix_keep_session(void);

/* Calls PMIx_Finalize() for what may be the last reference. */
void opal__pmix_end_session(void);

/* ---- history.c ---- */

/* As opal__job_check_descent(). It needs no session. */
opal_status opal__pmix_check_descent(int rank);

/* opal__pmix_count_joins() returns the number of this rank's earlier joins, and
 * opal__pmix_note_join() records the current one. */
uint32_t opal__pmix_count_joins(const opal_member *member);
pmix_status_t opal__pmix_note_join(const opal_member *member);

/* ---- neighbours.c ---- */

/* Sets the membership's `neighbours`, and the member's local rank and size. */
opal_status opal__pmix_find_neighbours(opal_member *member);

/* Polls for a rank on this machine that has exited, without blocking. Returns such a rank if the
 * previous query found one. Otherwise returns -1, and starts a new query unless one is outstanding.
 * `*last` starts as NULL; release it with opal__pmix_survey_drop(). */
typedef struct opal__pmix_survey opal__pmix_survey;
int opal__pmix_survey_ended(const membership *joined, opal__pmix_survey **last);
void opal__pmix_survey_drop(opal__pmix_survey *survey);

/* ---- fence.c ---- */

/* Returns when every rank has called it, and their addresses have been collected. */
opal_status opal__pmix_await_others(const opal_member *member, int64_t timeout);

/* ---- lookup.c ---- */

/* Gets a value of the given type, which the caller must release. `how` is PMIX_OPTIONAL to look
 * only in this process, or PMIX_IMMEDIATE to ask the local server too. */
pmix_status_t opal__pmix_get(const pmix_proc_t *owner, const char *key, const char *how,
                             pmix_data_type_t type, pmix_value_t **value);
void opal__pmix_release(pmix_value_t *value);

/* Follows the rules of opal_lookup_fn. Fails with OPAL_ERR_PEER_GONE if the address has not arrived
 * within the timeout. */
opal_status opal__pmix_look_up(membership *joined, int rank, int64_t timeout, const void **address,
                               size_t *length);
void opal__pmix_forget_lookups(membership *joined);

#endif
