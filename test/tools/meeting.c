/* opal_run's side of a join, against a model: random joins, failures and ends of a few ranks. */
#include "test/support/harness.h"
#include "test/tools/caller.h"

#include "opal/util/clock.h"

#include <unistd.h>

enum { RANKS = 3, STEPS = 40 };

typedef struct request {
    opal__launch_request head;
    uint32_t address[2]; /* the rank, and the number of its join */
} request;

typedef struct model {
    int joins[RANKS];
    bool ended[RANKS], failed[STEPS];
    int waiting[RANKS][STEPS]; /* sockets; 0 once answered */
} model;

static request request_of(const meeting *place, int rank, int join, bool failed) {
    request made = {
        {OPAL_LAUNCH_VERSION, rank, RANKS, failed ? OPAL_LAUNCH_CANNOT_JOIN : OPAL_LAUNCH_JOIN},
        {rank, join}};
    memcpy(made.head.job, job_of(place), sizeof made.head.job);
    return made;
}

/* OPAL_PENDING if there is no reply yet. `*table` is the file that came with it, or -1. */
static opal_status reply_to(int fd, int *table) {
    opal__launch_reply reply;
    opal__launch_control control;
    struct msghdr message = {.msg_iov = &(struct iovec){&reply, sizeof reply},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    *table = -1;
    ssize_t got = recvmsg(fd, &message, 0);
    if (got < 0)
        return OPAL_PENDING;
    ck_assert_int_eq(got, sizeof reply);
    if (message.msg_controllen > 0)
        memcpy(table, CMSG_DATA((struct cmsghdr *)&control), sizeof *table);
    close(fd);
    return reply.status;
}

static opal_status outcome(const model *state, int join) {
    opal_status status = state->failed[join] ? OPAL_ERR_PEER_GONE : OPAL_OK;
    for (int rank = 0; rank < RANKS; rank++)
        if (state->joins[rank] <= join && status != OPAL_ERR_PEER_GONE)
            status = state->ended[rank] ? OPAL_ERR_PEER_GONE : OPAL_PENDING;
    return status;
}

static void check_table(int table, int join) {
    for (int rank = 0; rank < RANKS; rank++) {
        opal__launch_entry entry;
        uint32_t address[2];
        ck_assert_int_eq(pread(table, &entry, sizeof entry, rank * sizeof entry), sizeof entry);
        ck_assert_int_eq(entry.length, sizeof address);
        ck_assert_int_eq(pread(table, address, sizeof address, entry.offset), sizeof address);
        ck_assert(address[0] == (uint32_t)rank && address[1] == (uint32_t)join);
    }
    ck_assert_int_eq(pwrite(table, "", 1, 0), -1); /* no rank can change the others' view */
    close(table);
}

static void compare(model *state) {
    for (int rank = 0; rank < RANKS; rank++)
        for (int join = 0; join < state->joins[rank]; join++) {
            if (!state->waiting[rank][join])
                continue;
            int table;
            opal_status status = reply_to(state->waiting[rank][join], &table);
            ck_assert_int_eq(status, outcome(state, join));
            ck_assert_int_eq(table >= 0, status == OPAL_OK);
            if (status == OPAL_OK)
                check_table(table, join);
            if (status != OPAL_PENDING)
                state->waiting[rank][join] = 0;
        }
}

START_TEST(each_join_ends_as_soon_as_its_outcome_is_known) {
    uint64_t seed = _i;
    model state = {0};
    meeting *place = NULL;
    ASSERT_OK(meeting_create(RANKS, &place));
    for (int step = 0; step < STEPS; step++) {
        int rank = test_random(&seed) % RANKS, dice = test_random(&seed) % 30;
        if (state.ended[rank])
            continue;
        if (dice == 0) {
            state.ended[rank] = true;
            meeting_rank_ended(place, rank, "ended");
        } else {
            int join = state.joins[rank]++;
            state.failed[join] |= dice == 1;
            request asked = request_of(place, rank, join, dice == 1);
            state.waiting[rank][join] = call(place, &asked, sizeof asked);
        }
        compare(&state);
    }
    meeting_destroy(place);
}
END_TEST

START_TEST(strangers_block_nothing_and_count_for_nothing) {
    meeting *place = NULL;
    ASSERT_OK(meeting_create(RANKS, &place));
    int table, oldest = call(place, NULL, 0);
    for (int i = 0; i < 40; i++)
        call(place, NULL, 0);
    ASSERT_STATUS(reply_to(oldest, &table), OPAL_ERR_NO_SPACE);

    static struct {
        request asked;
        char more[OPAL_LAUNCH_BODY_MAX];
    } bad;
    bad.asked = request_of(place, 0, 7, false);
    ASSERT_STATUS(reply_to(call(place, &bad, sizeof bad), &table), OPAL_ERR_NO_SPACE);
    ASSERT_STATUS(reply_to(call(place, &bad, 9), &table), OPAL_ERR_VERSION);
    bad.asked.head.rank = RANKS;
    ASSERT_STATUS(reply_to(call(place, &bad, sizeof(request)), &table), OPAL_ERR_ARGUMENT);
    bad.asked.head.job[OPAL_LAUNCH_JOB_LENGTH - 1] = 'x';
    ASSERT_STATUS(reply_to(call(place, &bad, sizeof(request)), &table), OPAL_ERR_PERMISSION);
    bad.asked.head.version++;
    ASSERT_STATUS(reply_to(call(place, &bad, sizeof(request)), &table), OPAL_ERR_VERSION);

    model state = {.joins = {1, 1, 1}};
    for (int rank = 0; rank < RANKS; rank++) {
        request asked = request_of(place, rank, 0, false);
        state.waiting[rank][0] = call(place, &asked, sizeof asked);
    }
    compare(&state);
    meeting_destroy(place);
}
END_TEST

static int tell(meeting *place, int rank, opal__launch_kind kind, int value, int64_t time) {
    request told = request_of(place, rank, 0, false);
    told.head.kind = kind;
    told.head.value = value;
    told.head.time = time;
    memcpy(told.address, "why\n\x1b[0m", sizeof told.address);
    return call(place, &told, sizeof told);
}

START_TEST(the_earliest_loss_and_the_first_abort_count) {
    meeting *place = NULL;
    ASSERT_OK(meeting_create(RANKS, &place));
    int64_t now = opal__now();
    close(tell(place, 0, OPAL_LAUNCH_LOST, 1, now - 10));
    close(tell(place, 2, OPAL_LAUNCH_LOST, 1, now - 20));
    close(tell(place, 2, OPAL_LAUNCH_LOST, 1, now));
    close(tell(place, 2, OPAL_LAUNCH_LOST, RANKS, now));
    ck_assert_int_eq(meeting_lost_at(place, 1), now - 20);
    ck_assert_int_eq(meeting_lost_at(place, 2), INT64_MAX);
    close(tell(place, 1, OPAL_LAUNCH_JOIN, 0, now));
    ck_assert_int_eq(meeting_lost_at(place, 1), INT64_MAX);

    int table;
    ck_assert_ptr_null(meeting_abort_request(place));
    ASSERT_OK(reply_to(tell(place, 2, OPAL_LAUNCH_ABORT, 7, now), &table));
    ASSERT_OK(reply_to(tell(place, 0, OPAL_LAUNCH_ABORT, 8, now), &table));
    const abort_request *first = meeting_abort_request(place);
    ck_assert(first->rank == 2 && first->status == 7);
    ck_assert_str_eq(first->reason, "why\\n\\x1b[0m");
    meeting_destroy(place);
}
END_TEST

static bool is_marked(const meeting *place) {
    struct sockaddr_un address;
    socklen_t length = opal__launch_marker(job_of(place), &address);
    int fd = socket(AF_UNIX, SOCK_DGRAM, 0);
    bool marked = connect(fd, (struct sockaddr *)&address, length) == 0;
    close(fd);
    return marked;
}

START_TEST(the_marker_comes_with_the_first_reply) {
    meeting *place = NULL;
    ASSERT_OK(meeting_create(RANKS, &place));
    int first = -1;
    ck_assert_int_eq(meeting_absent(place, &first), 0);
    for (int rank = 0; rank < RANKS; rank++) {
        ck_assert(!is_marked(place));
        close(tell(place, rank, OPAL_LAUNCH_JOIN, 0, opal__now()));
        ck_assert_int_eq(meeting_absent(place, &first), RANKS - 1 - rank);
        ck_assert(rank == RANKS - 1 || first == rank + 1);
    }
    ck_assert(is_marked(place));
    meeting_destroy(place);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("meeting");
    TCase *group = test_group(suite, "rounds");
    tcase_add_loop_test(group, each_join_ends_as_soon_as_its_outcome_is_known, 0, 100);
    tcase_add_test(group, strangers_block_nothing_and_count_for_nothing);
    tcase_add_test(group, the_earliest_loss_and_the_first_abort_count);
    tcase_add_test(group, the_marker_comes_with_the_first_reply);
    return suite;
}
