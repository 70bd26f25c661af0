/* The launcher gives a rank one connection, which an MPI library in this process, or the rank's
 * next program, may also use. So this state belongs to the process, not to a context. */
#include "components/job/pmi/connection.h"

#include "opal/protocol/launch.h"
#include "opal/util/clock.h"
#include "opal/util/linux.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <sys/socket.h>
#include <unistd.h>

#define WAY_OUT "; a wrapper must pass on the PMI_ variables, and leave the descriptor PMI_FD open"
#define FINALIZE_MOST OPAL_MILLISECONDS(5000)

static struct {
    opal__pmi_session session;
    pid_t owner; /* 0 until the session has started */
    ino_t socket;
    uint32_t joins;
    atomic_int members;
    bool finalizes, exiting;
} connection;

opal_status opal__pmi_check_socket(void) {
    if (opal__job_socket(connection.session.fd) == connection.socket)
        return OPAL_OK;
    return OPAL_FAIL(OPAL_ERR_STATE, "this process has closed its connection to the PMI launcher, "
                                     "as MPI_Finalize() does; join before that");
}

/* ---- Through PMI_FD ---- */

static bool mpi_has_started(void) {
    int (*initialized)(int *), flag = 0;
    *(void **)&initialized = dlsym(RTLD_DEFAULT, "MPI_Initialized");
    return initialized && initialized(&flag) == 0 && flag;
}

/* The launcher keeps a rank's keys, so the rank's next program must know how many joins came
 * before. It cannot ask the launcher: MPICH's mpiexec deadlocks if hundreds of ranks get a missing
 * key. So the count is stored on the inherited socket, in SO_MAX_PACING_RATE. That option has no
 * effect on a Unix socket, and starts as NO_COUNT. */
#define NO_COUNT UINT32_MAX

static uint32_t read_count(int fd) {
    uint32_t count = NO_COUNT;
    getsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &count, &(socklen_t){sizeof count});
    return count;
}

static void write_count(int fd, uint32_t count) {
    int domain = 0;
    getsockopt(fd, SOL_SOCKET, SO_DOMAIN, &domain, &(socklen_t){sizeof domain});
    if (domain == AF_UNIX)
        setsockopt(fd, SOL_SOCKET, SO_MAX_PACING_RATE, &count, sizeof count);
}

uint32_t opal__pmi_joins(void) {
    uint32_t count = read_count(connection.session.fd);
    return count == NO_COUNT ? connection.joins : count;
}

uint32_t opal__pmi_next_join(void) {
    connection.joins = opal__pmi_joins();
    write_count(connection.session.fd, connection.joins + 1);
    return connection.joins++;
}

/* Sends PMI's `init` request unless it has already been sent. Slurm never answers a second one. */
static opal_status greet_once(opal__pmi_session *session) {
    if (read_count(session->fd) != NO_COUNT || mpi_has_started())
        return OPAL_OK;
    write_count(session->fd, 0);
    return opal__pmi_greet(session);
}

static opal_status open_inherited(opal__pmi_session *session) {
    opal_status status;
    if ((status = opal__job_read_number("PMI_FD", 0, INT_MAX, WAY_OUT, &session->fd)) ||
        (status =
             opal__job_read_number("PMI_SIZE", 1, OPAL_PEER_MAX + 1, WAY_OUT, &session->size)) ||
        (status = opal__job_read_number("PMI_RANK", 0, session->size - 1, WAY_OUT, &session->rank)))
        return status;
    connection.socket = opal__job_socket(session->fd);
    /* A close-on-exec descriptor cannot have been inherited, so the host must have opened it. */
    if (!connection.socket || fcntl(session->fd, F_GETFD) != 0)
        return OPAL_FAIL(
            OPAL_ERR_SETTING,
            "PMI_FD is %d, which is not the launcher's socket" WAY_OUT OPAL_LAUNCH_RUN_ALONE,
            session->fd);
    char name[64];
    snprintf(name, sizeof name, "pmi socket %ju", (uintmax_t)connection.socket);
    /* The socket's owner (F_SETOWN) records the process that the launcher started. Without O_ASYNC
     * the owner gets no signal, and F_GETOWN returns 0 once it has exited. */
    if ((status = opal__job_check_descent(fcntl(session->fd, F_GETOWN), session->rank)) ||
        (status = opal__job_take_rank(name, session->rank)))
        return status;
    fcntl(session->fd, F_SETOWN, opal__job_root(OPAL__PMI_FD));
    return greet_once(session);
}

/* ---- Through PMI_PORT ---- */

/* The launcher's daemon runs on this machine, so no name has to be resolved. */
static bool read_place(const char *place, struct sockaddr_in *address) {
    char host[256], own[sizeof host] = "", *end;
    size_t length = strcspn(place, ":");
    if (!place[length])
        return false;
    unsigned long port = strtoul(place + length + 1, &end, 10);
    snprintf(host, sizeof host, "%.*s", (int)length, place);
    gethostname(own, sizeof own - 1);
    *address = (struct sockaddr_in){.sin_family = AF_INET,
                                    .sin_port = htons((uint16_t)port),
                                    .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    return !*end && port > 0 && port <= UINT16_MAX &&
           (strcmp(host, own) == 0 || strcmp(host, "localhost") == 0 ||
            inet_pton(AF_INET, host, &address->sin_addr) == 1);
}

static opal_status connect_to(const char *place, int *fd) {
    struct sockaddr_in address;
    if (!read_place(place, &address))
        return OPAL_FAIL(OPAL_ERR_SETTING,
                         "PMI_PORT is \"%s\", not this machine's name or an IPv4 address, a colon "
                         "and a port",
                         place);
    *fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (*fd >= 0 && OPAL_RETRY(connect(*fd, (struct sockaddr *)&address, sizeof address)) == 0)
        return OPAL_OK;
    opal_status status = OPAL_FAIL_ERRNO("cannot reach the launcher at PMI_PORT, %s", place);
    if (*fd >= 0)
        close(*fd);
    return status;
}

static opal_status open_port(opal__pmi_session *session) {
    const char *place = getenv("PMI_PORT");
    int id;
    opal_status status;
    if ((status = opal__job_read_number("PMI_ID", 0, INT_MAX, WAY_OUT, &id)) ||
        (status = opal__job_take_rank(place ? place : "", id)) ||
        (status = connect_to(place ? place : "", &session->fd)))
        return status;
    connection.socket = opal__job_socket(session->fd);
    status = opal__pmi_identify(session, id);
    return status ? status : opal__pmi_greet(session);
}

/* ---- The session's life ---- */

/* Sends PMI's `finalize`. Without it, MPICH's mpiexec treats the rank's exit as a failure and kills
 * the job. That is the right outcome for a rank that has not left its job, or has given up on a
 * reply. */
static void finalize(void) {
    if (connection.owner != getpid() || !connection.finalizes || connection.members > 0 ||
        opal__pmi_check_socket() != OPAL_OK)
        return;
    connection.finalizes = false;
    connection.session.deadline = opal__deadline(FINALIZE_MOST);
    opal__pmi_finalize(&connection.session);
}

/* One of the host's exit handlers may leave the job after this runs; `exiting` makes that
 * finalize. */
static void finalize_at_exit(void) {
    connection.exiting = true;
    finalize();
}

static opal_status start(opal__launcher_id launcher, opal__pmi_session *session) {
    opal_status status;
    if ((status = launcher == OPAL__PMI_FD ? open_inherited(session) : open_port(session)) ||
        (status = opal__pmi_start(session)))
        return status;
    if (atexit(finalize_at_exit) != 0)
        return OPAL_FAIL_MEMORY();
    /* Slurm needs no `finalize`, and without one its socket also serves the rank's next program. */
    const char *slurm_space = getenv("PMI_JOBID");
    connection.finalizes = !slurm_space || strcmp(slurm_space, session->space) != 0;
    connection.owner = getpid();
    return OPAL_OK;
}

opal_status opal__pmi_acquire(opal__launcher_id launcher, int64_t deadline,
                              opal__pmi_session **session) {
    *session = &connection.session;
    connection.session.deadline = deadline;
    opal_status status;
    if (!connection.owner)
        status = start(launcher, *session);
    else if (!(status = opal__job_take_rank("", connection.session.rank))) /* in a forked child */
        status = opal__pmi_check_socket();
    connection.members += !status;
    return status;
}

void opal__pmi_release(bool keep) {
    if (--connection.members == 0 && (!keep || connection.exiting))
        finalize();
}
