/* Asking all workers in parallel, even when descriptors are scarce. */
#include "tools/common/survey.h"

#include "opal/util/clock.h"
#include "opal/util/process.h"

#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

/* How often a full queue is tried again, and the time between a worker's two answers. */
enum { RETRY_MS = 10 };

/* A worker that closes this many connections without replying counts as damaged, not exiting. */
enum { TRIES_MOST = 3 };

/* One call of survey_ask(). */
typedef struct inquiry {
    survey *all;
    int64_t patience, deadline, last_deadline;
    struct pollfd *watched; /* the open connections */
    surveyed **owners;      /* and whose they are */
    size_t open;
    size_t unasked; /* the workers for which no descriptor was left */
    char *buffer;
} inquiry;

static void hang_up(surveyed *worker) {
    if (worker->fd >= 0)
        close(worker->fd);
    worker->fd = -1;
}

/* ---- Which workers ---- */

static void remove_gone(survey *all) {
    size_t kept = 0;
    for (surveyed *worker = all->workers; worker < all->workers + all->count; worker++) {
        if (worker->contact != CONTACT_GONE) {
            all->workers[kept++] = *worker;
        } else {
            hang_up(worker);
            free(worker->reply);
        }
    }
    all->count = kept;
}

/* The process id in a socket's name may belong to another PID namespace, so it is verified. */
static bool is_selected(const survey *all, const surveyed *worker) {
    for (size_t i = 0; i < all->process_count; i++)
        if (opal__process_descends(worker->process, all->processes[i]) &&
            survey_holds_socket(worker, true))
            return true;
    return all->prefix ? strncmp(worker->name, all->prefix, strlen(all->prefix)) == 0
                       : all->process_count == 0;
}

static void select_jobs(survey *all) {
    surveyed *workers = all->workers;
    for (size_t first = 0, end = 0; first < all->count; first = end) {
        bool wanted = false;
        do
            wanted = wanted || workers[end].wanted || is_selected(all, &workers[end]);
        while (++end < all->count && *workers[first].name &&
               strcmp(workers[first].name, workers[end].name) == 0);
        for (size_t i = first; i < end; i++)
            workers[i].wanted = wanted;
    }
}

/* Selects a reply's unnamed peers, since only links relate unnamed workers. They sort first. */
static void select_peers(survey *all, const opal__top_reply *reply) {
    for (surveyed *other = all->workers; other < all->workers + all->count && !*other->name;
         other++)
        for (size_t i = 0; !other->wanted && i < reply->peers; i++)
            other->wanted = reply->snapshot.peers[i].instance == other->instance;
}

static void read_process(surveyed *worker) {
    opal__process process;
    if (worker->process == 0 || !opal__process_table_is_ours() ||
        !opal__process_read(worker->process, &process))
        return;
    survey_escape(worker->command, process.name, sizeof process.name);
    if (worker->contact == CONTACT_SILENT || worker->contact == CONTACT_STOPPED)
        worker->contact = process.stopped ? CONTACT_STOPPED : CONTACT_SILENT;
}

/* ---- One worker ---- */

static bool is_ours(surveyed *worker) {
    pid_t owner;
    if (!opal__process_is_our_user(worker->fd, &owner))
        return false;
    worker->process = owner;
    return worker->trusted = true;
}

/* Fails only if no descriptor is left. */
static opal_status connect_worker(surveyed *worker) {
    worker->fd = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (worker->fd < 0)
        return OPAL_FAIL_ERRNO("cannot make a socket to reach a worker");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    size_t length = strlen(worker->socket);
    memcpy(address.sun_path + 1, worker->socket, length);
    length += offsetof(struct sockaddr_un, sun_path) + 1;
    bool connected = connect(worker->fd, (struct sockaddr *)&address, (socklen_t)length) == 0;
    if (connected ? !is_ours(worker) : errno != EAGAIN)
        worker->contact = CONTACT_GONE;
    if (!connected || worker->contact == CONTACT_GONE)
        hang_up(worker);
    worker->asked_at = opal__now();
    worker->abandoned = false;
    return OPAL_OK;
}

/* Reads the reply, and closes the connection. */
static opal_status read_reply(inquiry *asking, surveyed *worker) {
    size_t length = 0;
    for (ssize_t got = 1; got > 0 && length <= SURVEY_REPLY_MOST;
         length += got > 0 ? (size_t)got : 0)
        got = recv(worker->fd, asking->buffer + length, SURVEY_REPLY_MOST + 1 - length, 0);
    hang_up(worker);
    if (length == 0 && ++worker->tries < TRIES_MOST)
        return OPAL_OK;
    opal_status status = survey_take_reply(worker, asking->buffer, length);
    if (status != OPAL_OK || worker->contact != CONTACT_ANSWERED)
        return status;
    if (!*worker->name)
        select_peers(asking->all, worker->reply);
    /*
     * Ask again in two cases. A reply on a connection from an earlier call is stale. And a worker
     * that returns from computing may answer before it polls for messages, and so seem to have been
     * waiting all along.
     */
    bool old = worker->asked_at < asking->all->started;
    bool waits = worker->reply->requests > 0 && worker->reply->snapshot.idle >= SURVEY_QUIET;
    if (old || (waits && !worker->confirm_at)) {
        worker->confirm_at = old ? 0 : opal__deadline(OPAL_MILLISECONDS(RETRY_MS));
        worker->contact = CONTACT_SILENT;
    }
    return OPAL_OK;
}

/* ---- All of them ---- */

/* When descriptors are scarce, each silent worker may hold one for an equal share of the time. */
static void rotate_descriptors(inquiry *asking) {
    int64_t now = opal__now(), turns = (int64_t)(asking->unasked / asking->open) + 2;
    int64_t share = (asking->last_deadline - now) / turns;
    for (size_t i = 0, freed = 0; i < asking->open && freed < asking->unasked; i++) {
        surveyed *worker = asking->owners[i];
        if (worker->fd >= 0 && now - worker->asked_at >= share) {
            hang_up(worker);
            worker->abandoned = worker->queued = true;
        }
        freed += worker->fd < 0;
    }
}

/* Connects to the workers that have not answered, and sets `expecting` if there are any. */
static opal_status connect_all(inquiry *asking, bool *expecting) {
    survey *all = asking->all;
    opal_status status = OPAL_OK;
    asking->open = asking->unasked = 0;
    *expecting = false;
    for (surveyed *worker = all->workers; worker < all->workers + all->count; worker++) {
        if (!worker->wanted || worker->contact > CONTACT_STOPPED ||
            (worker->abandoned && worker->queued))
            continue;
        if (worker->fd < 0 && opal__now() >= worker->confirm_at &&
            (status != OPAL_OK || (status = connect_worker(worker)) != OPAL_OK))
            asking->unasked++;
        if (worker->fd >= 0) {
            asking->watched[asking->open] = (struct pollfd){.fd = worker->fd, .events = POLLRDHUP};
            asking->owners[asking->open++] = worker;
        }
        *expecting |= worker->contact == CONTACT_SILENT;
    }
    return asking->open > 0 ? OPAL_OK : status;
}

/* A worker closes the connection after its reply, which is then whole. */
static opal_status read_replies(inquiry *asking) {
    if (poll(asking->watched, asking->open, RETRY_MS) < 0 && errno != EINTR)
        return OPAL_FAIL_ERRNO("cannot wait for the workers");
    opal_status status = OPAL_OK;
    bool progress = asking->unasked > 0;
    for (size_t i = 0; i < asking->open && status == OPAL_OK; i++) {
        if (asking->watched[i].revents) {
            status = read_reply(asking, asking->owners[i]);
            progress = true;
        }
    }
    if (asking->unasked > 0 && asking->open > 0)
        rotate_descriptors(asking);
    if (progress)
        asking->deadline = opal__deadline(asking->patience);
    return status;
}

static opal_status ask_all(inquiry *asking) {
    asking->deadline = opal__deadline(asking->patience);
    asking->last_deadline = opal__deadline(3 * asking->patience);
    for (bool expecting;;) {
        opal_status status = connect_all(asking, &expecting);
        if (status != OPAL_OK || !expecting || (status = read_replies(asking)) != OPAL_OK)
            return status;
        if (opal__now() >= asking->deadline || opal__now() >= asking->last_deadline)
            return OPAL_OK;
    }
}

static void prepare(surveyed *worker) {
    worker->contact = CONTACT_SILENT;
    worker->earlier = worker->traffic;
    worker->tries = 0;
    worker->confirm_at = 0;
    if (worker->wanted)
        read_process(worker);
}

/* An open socket does not prove that its process runs: a forked child may hold it. */
static bool has_ended(const surveyed *worker) {
    opal__process process;
    return worker->process && opal__process_table_is_ours() &&
           (opal__process_read(worker->process, &process)
                ? process.exiting
                : kill(worker->process, 0) != 0 && errno == ESRCH);
}

/* A socket whose queue is full yields no credentials, so its owner is verified through /proc. */
static opal_status conclude(inquiry *asking, surveyed *worker) {
    char first;
    opal_status status = OPAL_OK;
    if (worker->fd >= 0 && recv(worker->fd, &first, 1, MSG_PEEK) > 0) /* but it has not closed */
        status = read_reply(asking, worker);
    worker->trusted = worker->trusted || (worker->wanted && survey_holds_socket(worker, false));
    if (!worker->trusted || (worker->contact == CONTACT_SILENT && has_ended(worker)))
        worker->contact = CONTACT_GONE;
    else if (worker->contact == CONTACT_SILENT || !*worker->command)
        read_process(worker);
    return status;
}

opal_status survey_ask(survey *all, int64_t patience) {
    opal_status status = survey_list(all);
    for (size_t i = 0; i < all->count; i++)
        if (!all->workers[i].listed)
            all->workers[i].contact = CONTACT_GONE;
    remove_gone(all);
    if (status != OPAL_OK || all->count == 0)
        return status;
    select_jobs(all);
    for (size_t i = 0; i < all->count; i++)
        prepare(&all->workers[i]);

    inquiry asking = {.all = all,
                      .patience = patience,
                      .watched = calloc(all->count, sizeof *asking.watched),
                      .owners = calloc(all->count, sizeof *asking.owners),
                      .buffer = malloc(SURVEY_REPLY_MOST + 1)};
    int spare = socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0); /* for reading /proc afterwards */
    all->started = opal__now();
    status =
        asking.watched && asking.owners && asking.buffer ? ask_all(&asking) : OPAL_FAIL_MEMORY();
    if (spare >= 0)
        close(spare);
    for (size_t i = 0; i < all->count && status == OPAL_OK; i++)
        status = conclude(&asking, &all->workers[i]);
    remove_gone(all);
    free(asking.watched);
    free(asking.owners);
    free(asking.buffer);
    return status;
}

void survey_release(survey *all) {
    for (size_t i = 0; i < all->count; i++)
        all->workers[i].contact = CONTACT_GONE;
    remove_gone(all);
    free(all->workers);
    all->workers = NULL;
}
