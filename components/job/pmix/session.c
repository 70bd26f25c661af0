/* A process has one PMIx session. libpmix reference-counts it, and an MPI library may share it. A
 * launcher treats the end of the session as the end of the rank, and fails the fences that other
 * ranks are in. So the session is kept until the process exits, and its state belongs to the
 * process, not to a context. */
#include "components/job/pmix/membership.h"

#include "opal/util/linux.h"

#include <semaphore.h>
#include <stdatomic.h>
#include <time.h>
#include <unistd.h>

static _Atomic pid_t session_owner;

/* ---- Delaying the disconnect ----
 *
 * Open MPI's daemon, with libpmix 4.2 or 5.0, records the end of a session only after it has
 * answered the finalize. If the socket closes in between, it counts the rank as dead, and the
 * fences of the rank's next program hang. On two busy cores, one job in five hung this way, with
 * five programs in each.
 *
 * PMIx_Finalize() joins libpmix's thread before it closes the socket. So that thread is given a
 * request to send just ahead of the finalize, whose callback sleeps. The callbacks below run on
 * that thread. */

static struct {
    pmix_proc_t self;
    pmix_info_t here, nearby;
    sem_t queued;
    atomic_bool finalizing;
} delay;

static bool ask(const pmix_info_t *how, pmix_value_cbfunc_t then) {
    static const pmix_key_t absent = "libopal.absent";
    return PMIx_Get_nb(&delay.self, absent, how, 1, then, NULL) == PMIX_SUCCESS;
}

static void linger(pmix_status_t code, pmix_value_t *value, void *arg) {
    (void)code, (void)value, (void)arg;
    nanosleep(&(struct timespec){.tv_nsec = 40000000}, NULL);
}

/* Blocks libpmix's thread before it sends the request, until the finalize has been queued behind
 * it. */
static void hold_request(pmix_status_t code, pmix_value_t *value, void *arg) {
    (void)code, (void)value, (void)arg;
    sem_post(&delay.queued);
    for (bool last = false; !last; nanosleep(&(struct timespec){.tv_nsec = 3000000}, NULL))
        last = delay.finalizing;
}

static void queue_request(pmix_status_t code, pmix_value_t *value, void *arg) {
    (void)code, (void)value, (void)arg;
    if (!ask(&delay.nearby, linger) || !ask(&delay.here, hold_request))
        sem_post(&delay.queued);
}

static void delay_hanging_up(void) {
    if (PMIx_Init(&delay.self, NULL, 0) != PMIX_SUCCESS)
        return;
    PMIx_Finalize(NULL, 0); /* the PMIx_Init() was only to learn `delay.self` */
    delay.here = opal__pmix_flag(PMIX_OPTIONAL);
    delay.nearby = opal__pmix_flag(PMIX_IMMEDIATE);
    delay.finalizing = false;
    sem_init(&delay.queued, 0, 0);
    if (ask(&delay.here, queue_request))
        OPAL_RETRY(sem_wait(&delay.queued));
    delay.finalizing = true;
}

/* ---- The session's end ---- */

/* The delay is needed only under a wrapper, where another program can follow this one. */
void opal__pmix_end_session(void) {
    if (getenv("OMPI_COMM_WORLD_SIZE") && opal__job_root(OPAL__PMIX) != getpid())
        delay_hanging_up();
    PMIx_Finalize(NULL, 0);
}

static void end_kept_session(void) {
    if (session_owner == getpid())
        opal__pmix_end_session();
}

opal_status opal__pmix_keep_session(void) {
    pid_t nobody = 0;
    if (!atomic_compare_exchange_strong(&session_owner, &nobody, getpid()))
        return OPAL_OK;
    if (atexit(end_kept_session) == 0 && PMIx_Init(NULL, NULL, 0) == PMIX_SUCCESS)
        return OPAL_OK;
    session_owner = 0;
    return OPAL_FAIL(OPAL_ERR_SYSTEM, "cannot keep the PMIx session until the process exits");
}
