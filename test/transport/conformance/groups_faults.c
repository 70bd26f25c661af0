/* Groups when things go wrong: deaths, mistakes, shortages and early ends. */
#include "test/support/process.h"
#include "test/transport/conformance/groups.h"

#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <time.h>
#include <unistd.h>

static void check_error_names(int id, const char *what) {
    char text[80];
    snprintf(text, sizeof text, "rank %d %s", id, what);
    CHECK_CONTAINS(opal_last_error(), text);
}

/* ---- Deaths ---- */

static void go_on_without(int victim) {
    int ranks[RANKS_MAX];
    for (int i = 0; i < me.count - 1; i++)
        ranks[i] = i + (i >= victim);
    opal_group *survivors;
    CHECK_OK(opal_group_subset(job_group(), ranks, me.count - 1, &survivors, NULL));
    AT(check_group_works(survivors, me.seed));
}

/* The group is reversed, so that the errors show whether they name the id or the rank in it. */
static void death_fails_each_call_on_all_survivors(void) {
    int victim = (int)(me.seed * 5 % me.count);
    opal_group *group, *part;
    CHECK_OK(opal_group_split(job_group(), 0, -me.id, &group, NULL));
    AT(check_group_works(group, me.seed));
    AT(rank_meet());
    if (me.id == victim) {
        nap(me.seed % 2 ? MOMENT : 0);
        rank_die();
    }
    for (int i = 0; i < 2 * COLLECTIVES; i++) {
        CHECK_STATUS(trial_run(group, i / 2, i % 2 ? 70000 : SMALL, me.seed + i),
                     OPAL_ERR_PEER_GONE);
        AT(check_error_names(victim, "has gone"));
    }
    CHECK_STATUS(opal_group_split(group, 0, 0, &part, NULL), OPAL_ERR_PEER_GONE);
    CHECK(!part);
    go_on_without(victim);
}

static void die_after(int64_t time) {
    struct itimerspec when = {.it_value.tv_nsec = 1 + time};
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = SIGKILL};
    timer_t timer;
    CHECK(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0);
    CHECK(timer_settime(timer, 0, &when, NULL) == 0);
}

/* Members may first fail in different calls, so all make the same number whatever the results. */
static void member_is_killed_at_a_random_moment(void) {
    uint64_t seed = me.seed;
    int victim = (int)(test_random(&seed) % me.count);
    int64_t life = (int64_t)(test_random(&seed) % (200000 << me.seed % 6));
    for (int id = 0; id < me.count && me.over->hidden_threads; id++)
        if (id != me.id) /* UCX may abort if a peer dies while they connect */
            AT(link_with(id));
    AT(rank_meet());
    if (me.id == victim)
        die_after(life);

    enum { CALLS = 40 };
    bool failed = false;
    for (int i = 0; i < CALLS; i++) {
        uint64_t number = test_random(&seed);
        opal_status status =
            AT(trial_run(job_group(), number % COLLECTIVES, number >> 8 & 1 ? 70000 : SMALL, i));
        if (status || failed) {
            CHECK_STATUS(status, OPAL_ERR_PEER_GONE);
            AT(check_error_names(victim, "has gone"));
            failed = true;
        }
    }
    if (me.id == victim)
        rank_die();
    go_on_without(victim);
}

/* A member that has failed to create a group, here by destroying it, blocks nobody. */
static void calls_fail_on_a_group_that_a_member_lacks(void) {
    int absent = (int)(me.seed % me.count);
    opal_group *group;
    CHECK_OK(opal_group_split(job_group(), 0, 0, &group, NULL));
    for (int i = 0; i < 3 * COLLECTIVES && me.id != absent; i++) {
        size_t lengths[] = {SMALL, 12000, LONG_DATA};
        CHECK_STATUS(trial_run(group, i / 3, lengths[i % 3], me.seed + i), OPAL_ERR_PEER_GONE);
        AT(check_error_names(absent, "does not have the group"));
    }
    opal_group_destroy(group);
    AT(check_group_works(job_group(), me.seed));
}

static void member_is_killed_while_groups_are_made(void) {
    uint64_t seed = me.seed;
    int victim = (int)(test_random(&seed) % me.count);
    for (int id = 0; id < me.count; id++)
        if (id != me.id)
            AT(link_with(id));
    AT(rank_meet());
    if (me.id == victim)
        die_after((int64_t)(test_random(&seed) % 1000000));
    for (int i = 0; i < 100; i++) {
        opal_group *group;
        opal_status status = AT(opal_group_split(job_group(), me.id == victim, 0, &group, NULL));
        if (!status)
            status = AT(trial_run(group, ALLREDUCE, 12000, i));
        if (status)
            CHECK_STATUS(status, OPAL_ERR_PEER_GONE);
        opal_group_destroy(group);
    }
    if (me.id == victim)
        rank_die();
    go_on_without(victim);
}

/* Members may first fail in different calls, and none knows what the others have called. */
static void survivors_stop_at_their_first_error(void) {
    uint64_t seed = me.seed;
    int victim = (int)(test_random(&seed) % me.count);
    for (int id = 0; id < me.count; id++)
        if (id != me.id)
            AT(link_with(id));
    AT(rank_meet());
    for (int i = 0;; i++) {
        uint64_t number = test_random(&seed);
        size_t length = (size_t[]){SMALL, SMALL, 12000, 70000}[number >> 8 & 3];
        trial *started = trial_start(job_group(), number % COLLECTIVES, length, i);
        if (me.id == victim && i == 2 && me.seed % 2) /* only its first round has left */
            rank_die();
        if (me.id == victim && i == 2)
            die_after((int64_t)(number % 500000));
        opal_status status = AT(trial_end(started));
        if (status) {
            CHECK_STATUS(status, OPAL_ERR_PEER_GONE);
            AT(check_error_names(victim, "has gone"));
            break;
        }
    }
    go_on_without(victim);
}

static void destroy_group(void *group, int peer, const char *reason) {
    (void)peer;
    (void)reason;
    opal_group_destroy(*(opal_group **)group);
    *(opal_group **)group = NULL;
}

/* Rank 0 never calls. It leaves the group when it hears of the death, from inside a wait. */
static void group_is_destroyed_on_news_of_a_death(void) {
    static opal_group *group; /* the callback runs for later ends too */
    opal_group *part;
    CHECK_OK(opal_group_split(job_group(), 0, 0, &group, NULL));
    AT(check_group_works(group, me.seed));
    CHECK_OK(opal_worker_on_peer_gone(me.worker, destroy_group, &group));
    for (int id = 0; id < me.count; id++)
        if (id != me.id)
            AT(link_with(id));
    AT(rank_meet());
    if (me.id == me.count - 1) {
        nap(MOMENT);
        rank_die();
    }
    if (me.id != 0 && group)
        CHECK_STATUS(opal_group_split(group, 0, 0, &part, NULL), OPAL_ERR_PEER_GONE);
    while (group)
        CHECK_OK(opal_worker_progress(me.worker, OPAL_FOREVER));
    go_on_without(me.count - 1);
}

/* A subset that only some have begun disturbs none of the parent's calls on the others. */
static void making_a_group_can_time_out(void) {
    const int pair[] = {0, 1};
    opal_group *made = NULL;
    opal_request request;
    if (me.id == 0) {
        CHECK_OK(opal_group_subset(job_group(), pair, 2, &made, &request));
        CHECK_STATUS(opal_request_wait(&request, MOMENT), OPAL_ERR_TIMEOUT);
        CHECK(!made);
    }
    AT(rank_meet());
    if (me.id == 1)
        CHECK_OK(opal_group_subset(job_group(), pair, 2, &made, &request));
    AT(check_group_works(job_group(), me.seed));
    if (me.id < 2) {
        CHECK_OK(opal_request_wait(&request, OPAL_FOREVER));
        AT(check_group_works(made, me.seed));
    }
}

/* ---- Mistakes ---- */

static unsigned char bytes[5 * LONG_DATA];

/* Each is one of a pair of calls that do not go together. */
static opal_status call_at_odds(int pair, bool odd) {
    opal_group *group = job_group(), *made;
    opal_reduction sum = SUM_OF(OPAL_TYPE_UINT8), max = {OPAL_REDUCE_MAX, .type = OPAL_TYPE_UINT8};
    switch (pair) {
    case 0:
        return opal_group_broadcast(group, 0, bytes, SMALL + odd, NULL);
    case 1:
        return opal_group_broadcast(group, odd, bytes, LONG_DATA, NULL);
    case 2:
        return opal_group_broadcast(group, 0, bytes, odd ? MEDIUM * 10 : LONG_DATA, NULL);
    case 3:
        return opal_group_allgather(group, bytes, bytes, odd ? LONG_DATA : 0, NULL);
    case 4:
        return opal_group_allreduce(group, bytes, bytes, odd ? SMALL : LONG_DATA, sum, NULL);
    case 5:
        return opal_group_allreduce(group, bytes, bytes, SMALL, odd ? max : sum, NULL);
    case 6:
        return opal_group_allreduce(group, bytes, bytes, SMALL, odd ? SUM_OF(OPAL_TYPE_INT8) : sum,
                                    NULL);
    case 7:
        return odd ? opal_barrier(me.worker) : opal_group_broadcast(group, 0, NULL, 0, NULL);
    case 8:
        return odd ? opal_group_split(group, 0, 0, &made, NULL) : opal_barrier(me.worker);
    default:
        return OPAL_ERR_NOT_FOUND;
    }
}

static void calls_that_differ_fail_on_all(void) {
    for (int odd = 0; odd < me.count; odd++) {
        opal_status status;
        for (int pair = 0; (status = call_at_odds(pair, me.id == odd)) != OPAL_ERR_NOT_FOUND;
             pair++) {
            snprintf(rank_note, sizeof rank_note, "pair %d of rank %d", pair, odd);
            CHECK_STATUS(status, OPAL_ERR_ARGUMENT);
            CHECK_CONTAINS(opal_last_error(), "differ in their call");
        }
        CHECK_OK(trial_run(job_group(), ALLREDUCE, SMALL, odd));
    }
}

static void never_called(void *arg, void *left, const void *right, size_t count) {
    rank_fail("a reduction ran with %p, %p, %p and %zu", arg, left, right, count);
}

#define REFUSED(call, why) \
    (CHECK_STATUS(call, OPAL_ERR_ARGUMENT), CHECK_CONTAINS(opal_last_error(), why), made++)

/* Returns how many calls it has made. */
static int make_bad_calls(opal_group *group) {
    opal_reduction sum = SUM_OF(OPAL_TYPE_INT32), function = {.function = never_called};
    opal_reduction bits = {OPAL_REDUCE_XOR, .type = OPAL_TYPE_FLOAT}, op = {.op = 7};
    opal_group *part;
    opal_request request;
    int made = 0;
    REFUSED(opal_group_broadcast(group, me.count, bytes, 1, NULL), "the root");
    REFUSED(opal_group_broadcast(group, -1, bytes, 1, NULL), "the root");
    REFUSED(opal_group_broadcast(group, 0, NULL, 1, NULL), "NULL");
    REFUSED(opal_group_broadcast(group, 0, bytes, SIZE_MAX, NULL), "more than memory");
    REFUSED(opal_group_allgather(group, NULL, bytes, 1, NULL), "NULL");
    REFUSED(opal_group_allgather(group, bytes, bytes, SIZE_MAX / 2 + 1, NULL), "more than memory");
    REFUSED(opal_group_allreduce(group, bytes, NULL, 1, sum, NULL), "NULL");
    REFUSED(opal_group_allreduce(group, bytes, bytes + 4, 2, sum, NULL), "overlap");
    REFUSED(opal_group_allreduce(group, bytes, bytes, SIZE_MAX / 4 + 2, sum, NULL), "more than");
    REFUSED(opal_group_allreduce(group, bytes, bytes, 1, function, NULL), "element_size");
    REFUSED(opal_group_allreduce(group, bytes, bytes, 1, bits, NULL), "no bit operations");
    REFUSED(opal_group_allreduce(group, bytes, bytes, 1, op, NULL), "`op`");
    REFUSED(opal_group_allreduce(group, bytes, bytes, 1, SUM_OF(-1), NULL), "`type`");
    sum.element_size = 8;
    REFUSED(opal_group_allreduce(group, bytes, bytes, 1, sum, NULL), "element_size");
    REFUSED(opal_group_split(group, -3, 0, &part, NULL), "colour");
    REFUSED(opal_group_split(group, 0, 0, NULL, NULL), "no place");
    CHECK_OK(opal_group_broadcast(group, -1, bytes, 1, &request));
    REFUSED(opal_request_wait(&request, OPAL_FOREVER), "the broadcast has failed: the root");
    return made;
}

static void bad_arguments_fail_the_others_too(void) {
    int culprit = (int)(me.seed % me.count), made = 0;
    opal_group *alone;
    CHECK_OK(opal_group_subset(job_group(), &me.id, 1, &alone, NULL));
    int calls = make_bad_calls(me.id == culprit ? job_group() : alone);
    while (me.id != culprit && made < calls) {
        REFUSED(trial_run(job_group(), made % COLLECTIVES, made % 3 ? SMALL : 70000, 0), "failed");
        AT(check_error_names(culprit, "has passed a bad argument"));
    }
    AT(check_group_works(job_group(), me.seed));
}

static void calls_with_no_group_fail_alone(void) {
    opal_group *group = job_group(), *part = group;
    opal_request request;
    int made = 0;
    REFUSED(opal_worker_group(me.worker, NULL), "a place");
    REFUSED(opal_group_barrier(NULL, &request), "the group is NULL");
    REFUSED(opal_request_test(&request), "refused");
    REFUSED(opal_group_broadcast(NULL, 0, NULL, 0, NULL), "the group is NULL");
    REFUSED(opal_group_allgather(NULL, NULL, NULL, 0, NULL), "the group is NULL");
    REFUSED(opal_group_allreduce(NULL, NULL, NULL, 0, SUM_OF(0), NULL), "the group is NULL");
    REFUSED(opal_group_split(NULL, 0, 0, &part, NULL), "the group is NULL");
    REFUSED(opal_group_subset(NULL, &me.id, 1, &part, NULL), "the group is NULL");
    REFUSED(opal_group_subset(group, NULL, 1, &part, NULL), "is NULL");
    REFUSED(opal_group_subset(group, &me.id, -1, &part, NULL), "below 1");
    REFUSED(opal_group_subset(group, &me.next, 1, &part, NULL), "lacks rank");
    REFUSED(opal_group_subset(group, (int[]){me.id, me.id}, 2, &part, NULL), "twice");
    REFUSED(opal_group_subset(group, (int[]){me.id, me.count}, 2, &part, NULL), "ranks 0 to 1");
    CHECK(made && !part);
    CHECK(opal_group_rank(NULL) == -1 && opal_group_size(NULL) == -1);
    CHECK_EQUAL(opal_group_peer(NULL, 0), -1);
    opal_group_destroy(NULL);
    CHECK_OK(opal_group_barrier(group, NULL));
}

/* Only tcp has the kernel copy it, and so refuses a bad buffer without a fault. */
static void bad_buffer_fails_those_who_need_it(void) {
    void *bad = mmap(NULL, LONG_DATA, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(bad != MAP_FAILED);
    CHECK_STATUS(opal_group_broadcast(job_group(), 1, me.id == 1 ? bad : bytes, LONG_DATA, NULL),
                 OPAL_ERR_ARGUMENT);
    AT(check_error_names(1, "has passed a buffer that is not all memory"));
    AT(check_group_works(job_group(), me.seed));
}

/* Ranks 0 and 2 do not reach each other, and rank 1 gets a part of the data through rank 2. */
static void members_with_no_transport_in_common(void) {
    rank_join((const char *[]){"self,tcp", "self,sm,tcp", "self,sm"}[me.id]);
    CHECK_STATUS(trial_run(job_group(), BROADCAST, LONG_DATA, 0), OPAL_ERR_UNREACHABLE);
    AT(rank_meet());
}

/* ---- Shortages ---- */

static void limit_descriptors(rlim_t most) {
    struct rlimit limit;
    CHECK(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = most;
    CHECK(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

/* With an odd seed the other rank has begun to connect, and otherwise nothing wakes this one. */
static void calls_outlast_a_shortage_of_descriptors(void) {
    if (me.over->hidden_threads)
        rank_skip("the limit would test the library under the transport");
    if (me.id == 1) {
        AT(rank_hear_idle(0));
        while (me.seed % 2 == 0 && info_on(0).messages_received == 0)
            opal_worker_progress(me.worker, OPAL_FOREVER);
        CHECK_OK(trial_run(job_group(), ALLREDUCE, LONG_DATA, 1));
        return;
    }
    opal_group *part;
    limit_descriptors(0);
    CHECK_STATUS(opal_barrier(me.worker), OPAL_ERR_SYSTEM);
    CHECK_CONTAINS(opal_last_error(), strerror(EMFILE));
    CHECK_OK(opal_group_subset(job_group(), &me.id, 1, &part, NULL));
    CHECK_STATUS(opal_group_split(part, OPAL_COLOR_MACHINE, 0, &part, NULL), OPAL_ERR_SYSTEM);

    trial *started = trial_start(job_group(), ALLREDUCE, LONG_DATA, 1);
    rank_tell(1);
    CHECK_STATUS(opal_request_wait(&started->request, 3 * MOMENT), OPAL_ERR_TIMEOUT);
    CHECK_CONTAINS(test_log(), "a collective call waits until it can link to rank 1");
    limit_descriptors(RANK_DESCRIPTORS);
    CHECK_OK(trial_end(started));
}

/* ---- Early ends ---- */

static void closing_cancels_pending_calls(void) {
    opal_group *group;
    opal_request requests[3];
    CHECK_OK(opal_group_split(job_group(), 0, 0, &group, NULL));
    if (me.id == 1) {
        AT(rank_hear(0));
        CHECK_STATUS(opal_group_broadcast(group, 0, bytes, LONG_DATA, NULL), OPAL_ERR_PEER_GONE);
        return;
    }
    CHECK_OK(opal_group_broadcast(group, 0, bytes, LONG_DATA, &requests[0]));
    CHECK_OK(opal_group_barrier(group, &requests[1]));
    CHECK_OK(opal_group_barrier(job_group(), &requests[2]));
    opal_group_destroy(group);
    CHECK_OK(rank_close());
    for (int i = 0; i < 3; i++)
        CHECK_EQUAL(requests[i].status, OPAL_ERR_CANCELLED);
    rank_tell(1);
}

static void forked_child_leaves_pending_calls_alone(void) {
    opal_group *group, *part;
    CHECK_OK(opal_group_split(job_group(), 0, 0, &group, NULL));
    if (me.id == 1)
        AT(rank_hear(0));
    trial *started = trial_start(group, ALLREDUCE, LONG_DATA, 1);
    pid_t child = me.id == 0 ? fork() : -1;
    if (child == 0) {
        opal_request request;
        CHECK_STATUS(opal_group_barrier(group, &request), OPAL_ERR_STATE);
        CHECK_EQUAL(request.status, OPAL_ERR_STATE);
        CHECK_STATUS(opal_group_split(group, 0, 0, &part, NULL), OPAL_ERR_STATE);
        CHECK_STATUS(opal_worker_group(me.worker, &part), OPAL_ERR_STATE);
        opal_group_destroy(group);
        CHECK_OK(opal_worker_destroy(me.worker));
        CHECK_EQUAL(started->request.status, OPAL_PENDING);
        _exit(EXIT_SUCCESS);
    }
    if (me.id == 0) {
        CHECK(child > 0 && wait_for(child) == 0);
        rank_tell(1);
    }
    CHECK_OK(trial_end(started));
}

const scenario group_fault_scenarios[] = {
    SCENARIO(death_fails_each_call_on_all_survivors, 7, KILLS, .jobs = 3, .long_jobs = 42),
    SCENARIO(member_is_killed_at_a_random_moment, 5, KILLS, .jobs = 6, .long_jobs = 300),
    SCENARIO(calls_fail_on_a_group_that_a_member_lacks, 5, .jobs = 5, .long_jobs = 20),
    SCENARIO(member_is_killed_while_groups_are_made, 5, KILLS, .jobs = 5, .long_jobs = 300),
    SCENARIO(survivors_stop_at_their_first_error, 6, KILLS, .jobs = 10, .long_jobs = 400),
    SCENARIO(group_is_destroyed_on_news_of_a_death, 5, KILLS),
    SCENARIO(making_a_group_can_time_out, 4),
    SCENARIO(calls_that_differ_fail_on_all, 5),
    SCENARIO(bad_arguments_fail_the_others_too, 3, ALONE, .jobs = 3, .long_jobs = 3),
    SCENARIO(calls_with_no_group_fail_alone, 2),
    SCENARIO(bad_buffer_fails_those_who_need_it, 2, .only = "tcp", .prepare = need_kernel_copies),
    SCENARIO(members_with_no_transport_in_common, 3, MANUAL | WARNS, .only = "tcp"),
    SCENARIO(calls_outlast_a_shortage_of_descriptors, 2, WARNS, .jobs = 2, .long_jobs = 10),
    SCENARIO(closing_cancels_pending_calls, 2, LEAVES),
    SCENARIO(forked_child_leaves_pending_calls_alone, 2),
    {0}};
