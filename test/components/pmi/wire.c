/* The text of PMI-1: fields, pieces and mappings against simple models, and replies that are wrong.
 */
#include "test/support/harness.h"

#include "components/job/pmi/session.h"
#include "opal/util/clock.h"
#include "opal/util/list.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

START_TEST(a_field_is_found_by_its_whole_name) {
    opal__span line = opal__span_of("cmd=get_result  xrc=9 rc=-3 msg= value=a=b rc=1\r"), value;
    int number;
    ck_assert(opal__pmi_number(line, "rc", &number));
    ck_assert_int_eq(number, -3);
    ck_assert(opal__pmi_field(line, "value", &value) && opal__span_is(value, opal__span_of("a=b")));
    ck_assert(opal__pmi_field(line, "msg", &value) && value.length == 0);
    ck_assert(!opal__pmi_field(line, "val", &value));
    ck_assert(!opal__pmi_number(line, "msg", &number));
    ck_assert(!opal__pmi_number(opal__span_of("rc=2147483648"), "rc", &number));
    ck_assert(!opal__pmi_number(opal__span_of("rc=1x"), "rc", &number));
}
END_TEST

START_TEST(pieces_carry_any_bytes) {
    uint64_t seed = _i;
    char sent[3000], got[sizeof sent], value[OPAL_PMI_VALUE_SIZE];
    size_t length = test_random(&seed) % sizeof sent, done = 0;
    size_t most = 1 + test_random(&seed) % OPAL_PMI_PIECE_MOST;
    for (size_t i = 0; i < length; i++)
        sent[i] = (char)test_random(&seed);
    opal__span rest = {sent, length};
    for (opal__pmi_piece piece = {.more = true}; piece.more; done += piece.length) {
        opal__pmi_encode(&rest, most, value);
        ck_assert(strlen(value) <= 2 * most + 1 && !strpbrk(value, " =\n"));
        ck_assert(opal__pmi_decode(opal__span_of(value), &piece));
        memcpy(got + done, piece.bytes, piece.length);
    }
    ck_assert_int_eq(done, length);
    ck_assert_mem_eq(got, sent, length);
}
END_TEST

/* The model deals the ranks one by one. */
START_TEST(a_mapping_gives_each_rank_its_place) {
    uint64_t seed = _i;
    int size = 1 + test_random(&seed) % 60, pass[4 * 4 * 4], dealt = 0;
    char mapping[128] = "(vector";
    for (int blocks = 1 + test_random(&seed) % 4; blocks > 0; blocks--) {
        int first = test_random(&seed) % 4, nodes = test_random(&seed) % 5;
        int each = test_random(&seed) % 5;
        opal__append(mapping, sizeof mapping, ",(%d,%d,%d)", first, nodes, each);
        for (int i = 0; i < nodes * each; i++)
            pass[dealt++] = first + i / each;
    }
    opal__append(mapping, sizeof mapping, ")");
    for (int rank = 0; rank < size; rank++) {
        int local_rank = 0, local_size = 0;
        ck_assert(opal__pmi_place(opal__span_of(mapping), rank, size, &local_rank, &local_size) ==
                  (dealt > 0));
        for (int other = 0; dealt > 0 && other < size; other++) {
            local_size -= pass[other % dealt] == pass[rank % dealt];
            local_rank -= pass[other % dealt] == pass[rank % dealt] && other < rank;
        }
        ck_assert_msg(local_rank == 0 && local_size == 0, "%s, rank %d of %d", mapping, rank, size);
    }
}
END_TEST

/* ---- A server whose replies are all written beforehand ---- */

static opal__pmi_session session;
static int server;

static void serve(const char *replies) {
    int ends[2];
    ck_assert_int_eq(socketpair(AF_UNIX, SOCK_STREAM, 0, ends), 0);
    session = (opal__pmi_session){.fd = ends[0], .deadline = INT64_MAX};
    server = ends[1];
    ck_assert_int_eq(write(server, replies, strlen(replies)), strlen(replies));
}

static const struct {
    const char *replies;
    opal_status status;
} fetches[] = {
    {"cmd=get_result rc=0 msg=success value=61+\ncmd=get_result value=62.\n", OPAL_OK},
    {"cmd=get_result rc=-1 msg=key_not_found value=unknown\n", OPAL_ERR_NOT_FOUND},
    {"cmd=get_result rc=0 value=61+\n", OPAL_ERR_PEER_GONE},
    {"cmd=get_result rc=0 value=61.", OPAL_ERR_PEER_GONE},
    {"cmd=get_result rc=0 value=616263.\n", OPAL_ERR_DAMAGED},
    {"cmd=get_result rc=0 value=+\n", OPAL_ERR_DAMAGED},
    {"cmd=get_result rc=0 value=6g.\n", OPAL_ERR_DAMAGED},
    {"cmd=get_result rc=no value=61.\n", OPAL_ERR_DAMAGED},
    {"cmd=get_result rc=0\n", OPAL_ERR_DAMAGED},
    {"cmd=barrier_out\n", OPAL_ERR_DAMAGED},
    {"\n", OPAL_ERR_DAMAGED},
};

START_TEST(a_fetch_takes_only_good_replies) {
    serve(fetches[_i].replies);
    shutdown(server, SHUT_WR);
    opal__pmi_bytes bytes = {0};
    ASSERT_STATUS(opal__pmi_fetch(&session, 0, 0, 2, &bytes), fetches[_i].status);
    ck_assert(fetches[_i].status != OPAL_OK ||
              (bytes.length == 2 && memcmp(bytes.at, "ab", 2) == 0));
    free(bytes.at);
}
END_TEST

START_TEST(a_long_line_is_cut_and_the_next_is_whole) {
    static char replies[20000] = "cmd=get_result rc=0 value=(vector";
    for (int i = 0; i < 2000; i++)
        opal__append(replies, sizeof replies, ",(0,1,1)");
    opal__append(replies, sizeof replies, ")\ncmd=get_result rc=0 value=next\n");
    serve(replies);
    opal__span value;
    int place;
    ASSERT_OK(opal__pmi_get(&session, "PMI_process_mapping", &value));
    ck_assert(!opal__pmi_place(value, 0, 1, &place, &place));
    ASSERT_OK(opal__pmi_get(&session, "key", &value));
    ck_assert(opal__span_is(value, opal__span_of("next")));
}
END_TEST

START_TEST(a_late_reply_is_not_taken_for_the_next) {
    serve("");
    session.deadline = opal__deadline(OPAL_MILLISECONDS(5));
    ASSERT_OK(opal__pmi_barrier_in(&session));
    ASSERT_REFUSED(opal__pmi_barrier_out(&session), OPAL_ERR_TIMEOUT, "job_pmi_timeout");
    ASSERT_REFUSED(opal__pmi_finalize(&session), OPAL_ERR_STATE, "an earlier join");
}
END_TEST

/* Slurm reads at most 1,024 bytes, whatever the length of the values that it allows. */
START_TEST(no_request_is_too_long_for_slurm) {
    static char replies[1024], record[OPAL_PMI_PIECE_MOST], heard[4096];
    snprintf(replies, sizeof replies,
             "cmd=my_kvsname kvsname=%0256d\ncmd=maxes vallen_max=1024\n"
             "cmd=put_result rc=0\ncmd=put_result rc=0\n",
             0);
    serve(replies);
    session.rank = OPAL_PEER_MAX;
    ASSERT_OK(opal__pmi_start(&session));
    ASSERT_OK(opal__pmi_store(&session, UINT32_MAX, (opal__span){record, sizeof record}));
    opal__span rest = {heard, read(server, heard, sizeof heard)}, line;
    int lines = 0;
    for (; opal__span_next(&rest, '\n', &line); lines++)
        ck_assert_int_lt(line.length, 1023);
    ck_assert_int_eq(lines, 4);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("pmi");
    TCase *group = test_group(suite, "wire");
    tcase_add_test(group, a_field_is_found_by_its_whole_name);
    tcase_add_loop_test(group, pieces_carry_any_bytes, 0, 50);
    tcase_add_loop_test(group, a_mapping_gives_each_rank_its_place, 0, 200);
    tcase_add_loop_test(group, a_fetch_takes_only_good_replies, 0, OPAL_COUNT(fetches));
    tcase_add_test(group, a_long_line_is_cut_and_the_next_is_whole);
    tcase_add_test(group, a_late_reply_is_not_taken_for_the_next);
    tcase_add_test(group, no_request_is_too_long_for_slurm);
    return suite;
}
