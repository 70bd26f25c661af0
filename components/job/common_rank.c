/* What opal_run provides and other launchers do not: one process for each rank, a single message
 * for an abort, and a warning about a join that does not finish.
 *
 * The first two use a name in the abstract socket namespace as a lock. Only one process can bind
 * the name, it is released when that process exits, and no file is left behind. */
#include "components/job/common.h"

#include "opal/protocol/launch.h"
#include "opal/util/process.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

/* In milliseconds. Open MPI's mpirun takes a second to end a job. */
enum { RANK_0_LEAD = 2000, END_MOST = 10000, DRAIN_MOST = 1000, SETTLE_MOST = 1000 };

static void sleep_for(int milliseconds) {
    struct timespec left = {milliseconds / 1000, milliseconds % 1000 * 1000000L};
    while (nanosleep(&left, &left) != 0 && errno == EINTR)
        continue;
}

static bool is_wrapped(void) {
    opal__launcher_id launcher = opal__job_find_origin().launcher;
    return launcher != OPAL__NO_LAUNCHER && opal__job_root(launcher) != getpid();
}

/* Returns the pid that listens at `address` if it is another process of this user, and 0 otherwise.
 * UNSETTLED means try again: the name's holder is about to listen, or is the forked child of an
 * exited process and is about to close the socket. The holder never calls accept(), so thousands of
 * attempts fill its listen queue. It is then assumed to be our parent, unless that is the
 * launcher. */
enum { UNSETTLED = -1 };

static pid_t rival_at(int fd, const struct sockaddr_un *address) {
    pid_t holder;
    if (connect(fd, (const struct sockaddr *)address, sizeof *address) != 0)
        return errno == ECONNREFUSED ? UNSETTLED : errno == EAGAIN && is_wrapped() ? getppid() : 0;
    if (!opal__process_is_our_user(fd, &holder) || holder == getpid())
        return 0;
    return holder > 0 && kill(holder, 0) != 0 ? UNSETTLED : holder;
}

/* Tries to bind the name. On success `*fd` is the socket. Otherwise `*fd` is -1, and `*rival` is
 * the process that holds the name, or 0 if that is unknown. */
static opal_status claim(const char *job, int number, int *fd, pid_t *rival) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    snprintf(address.sun_path + 1, sizeof address.sun_path - 1, "libopal.%d.%08x.%s", number,
             opal__hash32(job, strlen(job)), job);
    for (int i = 0; i < SETTLE_MOST; i++) {
        *rival = 0;
        if ((*fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)) < 0)
            return OPAL_FAIL_ERRNO("cannot make the socket that marks this process as a rank");
        if (bind(*fd, (struct sockaddr *)&address, sizeof address) == 0 &&
            listen(*fd, SOMAXCONN) == 0)
            return OPAL_OK;
        *rival = rival_at(*fd, &address);
        close(*fd);
        *fd = -1;
        if (*rival != UNSETTLED)
            return OPAL_OK;
        sleep_for(1);
    }
    *rival = 0;
    return OPAL_OK;
}

static _Atomic pid_t holder;
static int rank_socket = -1;
static ino_t rank_socket_number;

/* Closes the socket in a forked child, which could otherwise outlive the rank and keep its next
 * program from binding the name. The host may have closed the socket and reused its descriptor. */
static void drop_rank_in_child(void) {
    if (rank_socket_number && opal__job_socket(rank_socket) == rank_socket_number)
        close(rank_socket);
}

/* Pins this component's library with RTLD_NODELETE. If dlopen() cannot find the file, it is the
 * program itself, which is never unloaded. dlopen() is found with dlsym(), because glibc warns
 * about it in a static link. */
static void stay_loaded(void) {
    void *(*open_library)(const char *, int);
    *(void **)&open_library = dlsym(RTLD_DEFAULT, "dlopen");
    Dl_info file;
    void *handle = open_library && dladdr(&holder, &file)
                       ? open_library(file.dli_fname, RTLD_NOW | RTLD_NOLOAD | RTLD_NODELETE)
                       : NULL;
    if (handle)
        dlclose(handle);
}

opal_status opal__job_take_rank(const char *job, int rank) {
    if (holder == getpid())
        return OPAL_OK;
    if (holder)
        return OPAL_FAIL(
            OPAL_ERR_STATE,
            "cannot join the job: this process is a fork of rank %d" OPAL_LAUNCH_RUN_ALONE, rank);
    pid_t rival;
    opal_status status = claim(job, rank, &rank_socket, &rival);
    if (rival)
        return OPAL_FAIL(OPAL_ERR_STATE, "cannot join the job: " OPAL_LAUNCH_RANK_TAKEN, rank,
                         rival);
    if (status)
        return status;
    rank_socket_number = opal__job_socket(rank_socket);
    holder = getpid();
    stay_loaded();
    return pthread_atfork(NULL, NULL, drop_rank_in_child) == 0 ? OPAL_OK : OPAL_FAIL_MEMORY();
}

opal_status opal__job_check_descent(pid_t root, int rank) {
    if (root <= 0 || !opal__process_table_is_ours() || opal__process_descends(getpid(), root))
        return OPAL_OK;
    return OPAL_FAIL(OPAL_ERR_STATE, "cannot join the job: " OPAL_LAUNCH_LEFT_BEHIND, rank, root);
}

/* Only two ranks on each machine warn. One would not do, because it may be the missing rank. */
void opal__job_warn_of_wait(const opal_member *member) {
    const opal_component *self = member->module->component;
    if (member->local_rank < 2)
        opal_log(self, OPAL_LOG_WARNING,
                 "rank %d has waited %d s for the others to join; if one has exited instead, the "
                 "wait lasts until job_%s_timeout",
                 member->rank, (int)(OPAL_JOB_PATIENCE / 1000000000), self->name);
}

static bool is_pipe(int fd) {
    struct stat facts;
    return fstat(fd, &facts) == 0 && S_ISFIFO(facts.st_mode);
}

/* Waits for a pipe to drain. MPICH's mpiexec exits as soon as it hears of an abort, and discards
 * any output that its daemons have not read yet. */
static void await_reader(int fd) {
    int unread = 0;
    if (!is_pipe(fd))
        return;
    for (int i = 0; i < DRAIN_MOST && ioctl(fd, FIONREAD, &unread) == 0 && unread > 0; i++)
        sleep_for(1);
}

/* Closes the pipe of standard output. Slurm buffers an unfinished line until its pipe closes, and
 * srun may have exited by the time that this process is killed. */
static void end_output(void) {
    int nowhere = is_pipe(STDOUT_FILENO) ? open("/dev/null", O_WRONLY | O_CLOEXEC) : -1;
    if (nowhere >= 0) {
        dup2(nowhere, STDOUT_FILENO);
        close(nowhere);
    }
}

/* Often all ranks abort for the same cause. On each machine only the first to abort logs it. Ranks
 * on other machines than rank 0's wait first, so that an abort there can kill them before they
 * log. */
void opal__job_announce_abort(const opal_member *member, const char *job, int status,
                              const char *reason) {
    if (member->rank != member->local_rank)
        sleep_for(RANK_0_LEAD);
    pid_t rival;
    int fd;
    claim(job, -1, &fd, &rival);
    if (rival)
        opal__job_await_end();
    opal_log(member->module->component, OPAL_LOG_ERROR,
             OPAL_ABORT_LINE(member->rank, status, reason));
    await_reader(STDOUT_FILENO);
    end_output();
    await_reader(STDERR_FILENO);
}

void opal__job_await_end(void) {
    sleep_for(END_MOST);
}
