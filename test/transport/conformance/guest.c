/* What a worker does to its host process: forks, descriptors, threads and signals. */
#include "test/support/process.h"
#include "test/support/ranks/parcel.h"

#include <fcntl.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

static void exchange(int key) {
    for (send_mode mode = 0; mode < MODE_COUNT; mode++) {
        size_t length = mode == SYNCHRONOUS ? LARGE : SMALL;
        parcel *out = parcel_send(mode, at(me.next, 1), length, key);
        GET(at(me.previous, 1), length, key);
        AT(parcel_end(out, OPAL_OK));
    }
}

static void fork_and_destroy_in_the_child(void) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        CHECK_OK(rank_close());
        _exit(EXIT_SUCCESS);
    }
    int status = -1;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

/* The child goes first before any link is made, and then with sends under way. */
static void forked_child_leaves_the_parent_alone(void) {
    fork_and_destroy_in_the_child();
    AT(rank_meet());
    exchange(1);
    parcel *buffered = parcel_send(BUFFERED, at(me.next, 2), 200000, 2);
    parcel *out = parcel_send(STANDARD, at(me.next, 3), LARGE, 3);
    fork_and_destroy_in_the_child();
    AT(rank_meet());
    GET(at(me.previous, 2), 200000, 2);
    GET(at(me.previous, 3), LARGE, 3);
    AT(parcel_end(buffered, OPAL_OK));
    AT(parcel_end(out, OPAL_OK));
    exchange(4);
    AT(check_nothing_comes(at(me.previous, 2)));
}

/* The child still holds copies of all descriptors when its parent's worker is destroyed. */
static void forked_child_does_not_hide_a_close(void) {
    exchange(1);
    AT(rank_meet());
    if (me.id == 0) {
        int64_t start = opal__now();
        CHECK_STATUS(opal_recv(me.worker, at(1, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
        AT(check_soon(start, SECOND));
        rank_tell(1);
        return;
    }
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        for (;;)
            pause();
    }
    CHECK_OK(rank_close());
    AT(rank_hear(0));
    kill(child, SIGKILL);
    waitpid(child, NULL, 0);
}

/* The child holds copies of its parent's descriptors until the survivor has ended. */
static void forked_child_does_not_hide_a_kill(void) {
    if (me.over->hidden_threads)
        rank_skip("the library under the transport has descriptors of its own; "
                  "docs/reference/ucx.md says so");
    AT(link_with(me.next));
    if (me.id == 0) {
        CHECK_STATUS(opal_recv(me.worker, at(1, 1), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
        rank_tell(1);
        return;
    }
    pid_t child = fork();
    CHECK(child >= 0);
    if (child > 0)
        rank_die();
    _exit(!rank_read_idle(0, &(char){0}, 1));
}

static bool at_once(void *arg) {
    return arg;
}

static void make_every_call(opal_request *pending) {
    opal_worker *worker = me.worker;
    opal_request request;
    opal_peer_info info = {.size = sizeof info};
    opal_envelope to = at(me.next, 1);
    size_t index;
    const opal_status statuses[] = {opal_send(worker, to, "", 1),
                                    opal_ssend(worker, to, "", 1),
                                    opal_bsend(worker, to, "", 1),
                                    opal_isend(worker, to, "", 1, &request),
                                    opal_irecv(worker, at(me.previous, 1), NULL, 0, &request),
                                    opal_irecv(worker, ANYTHING, NULL, 0, &request),
                                    opal_recv(worker, at(me.previous, 1), NULL, 0, NULL),
                                    opal_probe(worker, ANYTHING, 0, NULL, NULL),
                                    opal_request_test(pending),
                                    opal_request_wait_all(pending, 1, 0),
                                    opal_request_wait_any(pending, 1, 0, &index),
                                    opal_barrier(worker),
                                    opal_worker_flush(worker, 0),
                                    opal_worker_progress(worker, 0),
                                    opal_worker_wait(worker, at_once, worker, 0),
                                    opal_worker_arm(worker),
                                    opal_worker_attach_buffer(worker, NULL, 0),
                                    opal_worker_on_peer_gone(worker, NULL, NULL),
                                    opal_worker_peer_info(worker, me.next, &info)};
    for (size_t i = 0; i < OPAL_COUNT(statuses); i++)
        CHECK_THAT(statuses[i] == OPAL_ERR_STATE, "call %zu gave \"%s\"", i,
                   opal_status_text(statuses[i]));
    CHECK_CONTAINS(opal_last_error(), "forked");
    CHECK_EQUAL(request.status, OPAL_ERR_STATE);
    opal_request_cancel(pending);
    opal_worker_wake(worker);
}

static void forked_child_is_refused(void) {
    exchange(1);
    parcel *out = parcel_send(SYNCHRONOUS, at(me.next, 2), SMALL, 2);
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        make_every_call(&out->request);
        _exit(EXIT_SUCCESS);
    }
    CHECK_EQUAL(wait_for(child), 0);
    AT(rank_meet());
    exchange(3);
    GET(at(me.previous, 2), SMALL, 2);
    AT(parcel_end(out, OPAL_OK));
    AT(check_nothing_comes(ANYTHING));
    AT(rank_meet());
}

static bool survives_exec(int fd) {
    return !(fcntl(fd, F_GETFD) & FD_CLOEXEC);
}

static void join_and_exchange(void) {
    rank_join(NULL);
    exchange(1);
    AT(rank_meet());
}

static void descriptors_close_on_exec(void) {
    if (strcmp(me.over->transport, "ucx") == 0)
        rank_skip("UCX opens descriptors of its own that do not; docs/reference/ucx.md says so");
    int before = count_entries("/proc/self/fd", survives_exec);
    join_and_exchange();
    CHECK_EQUAL(count_entries("/proc/self/fd", survives_exec), before);
}

/* A library with hidden threads may keep what it made on its first use. */
static void workers_leave_nothing_behind(void) {
    if (me.over->hidden_threads) {
        join_and_exchange();
        CHECK_OK(rank_close());
    }
    int descriptors = count_entries("/proc/self/fd", NULL), mappings = count_shared_mappings();
    for (size_t round = 0; round < scaled(3, 200); round++) {
        join_and_exchange();
        CHECK_OK(rank_close());
    }
    CHECK_EQUAL(count_entries("/proc/self/fd", NULL), descriptors);
    CHECK_EQUAL(count_shared_mappings(), mappings);
}

static void no_thread_and_no_signal_handler(void) {
    struct sigaction before[NSIG] = {0}, after;
    for (int number = 1; number < NSIG; number++)
        sigaction(number, NULL, &before[number]);
    int threads = count_entries("/proc/self/task", NULL);
    join_and_exchange();
    if (!me.over->hidden_threads)
        CHECK_EQUAL(count_entries("/proc/self/task", NULL), threads);
    for (int number = 1; number < NSIG; number++)
        CHECK_THAT(sigaction(number, NULL, &after) != 0 ||
                       after.sa_handler == before[number].sa_handler,
                   "signal %d has another handler", number);
}

const scenario guest_scenarios[] = {
    SCENARIO(forked_child_leaves_the_parent_alone, 2, ALONE | DATA_PATH),
    SCENARIO(forked_child_does_not_hide_a_close, 2, LEAVES),
    SCENARIO(forked_child_does_not_hide_a_kill, 2, KILLS),
    SCENARIO(forked_child_is_refused, 2, ALONE),
    {.name = "forked_child_of_threads_is_refused",
     .run = forked_child_is_refused,
     .ranks = 2,
     .flags = THREADS},
    SCENARIO(descriptors_close_on_exec, 2, ALONE | MANUAL | DATA_PATH),
    SCENARIO(workers_leave_nothing_behind, 2, ALONE | MANUAL | DATA_PATH),
    SCENARIO(no_thread_and_no_signal_handler, 2, ALONE | MANUAL),
    {0}};
