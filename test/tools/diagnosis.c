/* The diagnosis of opal_top and opal_run, on snapshots that are made up. */
#include "opal/util/text.h"
#include "test/tools/made_up.h"

#include <stdlib.h>

#define SEND OPAL_OPERATION_SEND
#define RECEIVE OPAL_OPERATION_RECEIVE

static const char *text_of(const made_up *workers, int count) {
    static char text[8192];
    const diagnosis *made = made_up_diagnosis(workers, count);
    *text = '\0';
    for (size_t job = 0; job < made->graph.job_count; job++) {
        for (const finding *found = made->findings[job]; found; found = found->next) {
            opal__append(text, sizeof text, "%s\n", found->text);
            for (size_t i = 0; i < found->detail_count; i++)
                opal__append(text, sizeof text, "  %s\n", found->details[i]);
        }
    }
    return text;
}

#define SAYS(workers, count, text) ck_assert_str_eq(text_of(workers, count), text)

static made_up *ring(const char *name, int size, opal_operation operation) {
    made_up *ranks = made_up_job(name, size);
    for (int i = 0; i < size; i++)
        made_up_wait(&ranks[i], operation, (i + 1) % size, 7);
    return ranks;
}

/* ---- Deadlocks ---- */

START_TEST(a_short_cycle_is_spelt_out_in_its_order) {
    made_up *ranks = made_up_job("job", 5);
    made_up_wait(&ranks[0], RECEIVE, 3, 41);
    made_up_wait(&ranks[3], SEND, 1, 5)->envelope.channel = 2;
    made_up_wait(&ranks[1], OPAL_OPERATION_PROBE, 0, OPAL_ANY_TAG)->age = 0;
    made_up_wait(&ranks[2], RECEIVE, 4, 1);
    made_up_wait(&ranks[4], RECEIVE, 0, 1);
    SAYS(ranks, 5,
         "Deadlock: ranks 0-1 and 3 wait for each other in a cycle.\n"
         "  Rank 0 waits to receive tag 41 from rank 3.\n"
         "  Rank 3 waits to send tag 5 on channel 2 to rank 1.\n"
         "  Rank 1 waits in a probe for any tag from rank 0.\n"
         "  Ranks 2 and 4 wait for them, directly or through others.\n");
    SAYS(ring("job", 1, SEND), 1,
         "Deadlock: rank 0 waits for itself.\n  Rank 0 waits to send tag 7 to rank 0.\n");
}

START_TEST(large_jobs_take_a_few_lines) {
    made_up *ranks = ring("job", 600, SEND);
    SAYS(ranks, 600,
         "Deadlock: ranks 0-599 wait for each other in a cycle.\n"
         "  Ranks 0-599 each wait to send tag 7 to the next rank.\n");
    for (int i = 0; i < 600; i++)
        ranks[i].requests->envelope = (opal_envelope){i ^ 1, 7};
    ASSERT_CONTAINS(text_of(ranks, 600), "in 300 cycles.\n  Ranks 0, 2, 4, 6, 8 and 295 more each");
    for (int i = 0; i < 600; i++)
        ranks[i].requests->envelope = (opal_envelope){(i + 1) % 600, i};
    ASSERT_CONTAINS(text_of(ranks, 600), "tag 3 to rank 4.\n  And so on for ranks 4-599.\n");
}

/* A quadratic step would run into the time limit. */
START_TEST(the_time_is_nearly_linear) {
    enum { MANY = 60000 };
    made_up *ranks = ring("job", MANY, RECEIVE);
    ASSERT_CONTAINS(text_of(ranks, MANY), "Deadlock: ranks 0-59999 wait");
    for (int i = 0; i < MANY / 2; i++)
        ranks[i].requests->envelope.peer = OPAL_ANY_PEER;
    ranks[MANY - 1].contact = CONTACT_STOPPED;
    ASSERT_CONTAINS(text_of(ranks, MANY), "for rank 59999, which is stopped");
}

START_TEST(recent_activity_is_no_deadlock) {
    made_up *ranks = ring("job", 3, RECEIVE);
    ranks[1].snapshot.idle = SURVEY_QUIET; /* but not before the others were asked */
    ASSERT_CONTAINS(text_of(ranks, 3), "for rank 1, which is exchanging messages");
    ranks[1].snapshot.idle = LONG_AGO;
    ranks[1].requests->age = 0;
    ASSERT_CONTAINS(text_of(ranks, 3), "for rank 1, which is exchanging messages");
    ranks[0].snapshot.idle = ranks[2].snapshot.idle = 0;
    SAYS(ranks, 3, "");
}

START_TEST(a_transfer_is_no_deadlock_but_a_full_queue_is) {
    made_up *ranks = ring("job", 2, SEND);
    ranks[0].requests->stage = ranks[1].requests->stage = OPAL_STAGE_QUEUED;
    SAYS(ranks, 2, "");
    made_up_link(&ranks[0], 1, 2, "sm");
    made_up_link(&ranks[1], 0, 1, "sm");
    ASSERT_CONTAINS(text_of(ranks, 2), "Deadlock");
    ranks[0].requests->stage = ranks[1].requests->stage = OPAL_STAGE_MOVING;
    SAYS(ranks, 2, "");
    ranks[1].contact = CONTACT_SILENT;
    ASSERT_CONTAINS(text_of(ranks, 2), "Rank 0 waits for rank 1, which is computing");
}

START_TEST(what_a_snapshot_cannot_show_weakens_the_claim) {
    made_up *ranks = ring("job", 2, RECEIVE);
    ranks[0].snapshot.flags |= OPAL_WORKER_THREAD_SAFE;
    ASSERT_CONTAINS(text_of(ranks, 2), "Probable deadlock: ranks 0-1");
    ranks[0].snapshot.flags = OPAL_WORKER_ONE_HOST;
    ranks[0].requests->awaited = false;
    ASSERT_CONTAINS(text_of(ranks, 2), "Probable deadlock: ranks 0-1");
    ranks[0].unlisted = 1;
    SAYS(ranks, 2, "");
}

START_TEST(wildcards_are_a_deadlock_only_if_nobody_can_send) {
    made_up *ranks = made_up_job("job", 3);
    for (int i = 0; i < 3; i++)
        made_up_wait(&ranks[i], RECEIVE, OPAL_ANY_PEER, 5);
    SAYS(ranks, 3,
         "Deadlock: ranks 0-2 wait for each other.\n"
         "  Ranks 0-2 each wait to receive tag 5 from any rank.\n");
    ranks[0].snapshot.flags = ranks[1].snapshot.flags = 0;
    SAYS(ranks, 2, ""); /* rank 2 is on another machine */
    made_up_link(&ranks[0], 9, 99, "tcp");
    SAYS(ranks, 3, "");
    ranks[0].snapshot.peer_count = 0;
    ranks[0].snapshot.flags = OPAL_WORKER_SERVER;
    SAYS(ranks, 3, "");
    ranks[0].snapshot.flags = 0;
    ranks[0].requests->awaited = false; /* an event loop */
    SAYS(ranks, 3, "");
    ranks = made_up_job("server", 1);
    made_up_wait(ranks, RECEIVE, OPAL_ANY_PEER, 5);
    SAYS(ranks, 1, "");
}

START_TEST(a_wildcard_may_wait_for_ranks_that_have_finished) {
    made_up *ranks = made_up_job("job", 3);
    made_up_wait(&ranks[0], RECEIVE, OPAL_ANY_PEER, 5);
    ASSERT_CONTAINS(text_of(ranks, 3), "Rank 0 waits for ranks 1-2, which are idle");
    ranks[1].snapshot.idle = 0;
    SAYS(ranks, 3, "");
    ranks[1].snapshot.idle = LONG_AGO;
    made_up_wait(&ranks[1], RECEIVE, 0, 5);
    ASSERT_CONTAINS(text_of(ranks, 2), "from rank 0.\n  Rank 2 has not joined, or has left.\n");
}

/* ---- Which worker a peer is ---- */

START_TEST(workers_with_no_name_are_tied_by_their_instances) {
    made_up *workers = ring("", 2, RECEIVE);
    ck_assert(!strstr(text_of(workers, 2), "eadlock"));
    made_up_link(&workers[0], 1, 2, "sm");
    made_up_link(&workers[1], 0, 1, "sm");
    ASSERT_CONTAINS(text_of(workers, 2),
                    "Deadlock: processes 100 and 101 wait for each other in a cycle.\n"
                    "  Process 100 waits to receive tag 7 from process 101.\n");
    workers[1].same_process = true;
    ASSERT_CONTAINS(text_of(workers, 2),
                    "Deadlock: worker 0 of process 100 and worker 1 of process 100 wait");
    workers[1].name = "other";
    ASSERT_CONTAINS(text_of(workers, 2), "Deadlock");
}

START_TEST(a_number_for_a_peer_means_nothing_to_another_worker) {
    made_up *workers = made_up_job("service", 2);
    for (int i = 0; i < 2; i++) {
        workers[i].snapshot.ranks = 0;
        made_up_wait(&workers[i], RECEIVE, INT32_MAX, 1);
        made_up_link(&workers[i], INT32_MAX, 2 - i, "sm");
    }
    ASSERT_CONTAINS(text_of(workers, 2), "Deadlock: workers 0-1 wait");
    workers[1].peers->instance = 77;
    ASSERT_CONTAINS(text_of(workers, 2), "for peer 2147483647, which is not among");
}

START_TEST(an_equal_name_does_not_outweigh_an_instance) {
    made_up *ranks = ring("job", 2, RECEIVE);
    made_up_link(&ranks[0], 1, 77, "sm");
    ck_assert(!strstr(text_of(ranks, 2), "eadlock"));
}

START_TEST(the_rank_that_all_wait_for_is_named_with_its_state) {
    made_up *ranks = ring("job", 4, RECEIVE);
    ranks[3].contact = CONTACT_SILENT;
    SAYS(ranks, 4,
         "Ranks 0-2 wait, directly or through others, for rank 3, which is computing.\n"
         "  Rank 2 waits to receive tag 7 from rank 3.\n");
    ASSERT_CONTAINS(text_of(ranks, 3), "rank 3, which has ended");
    ck_assert_str_eq(*made_up_diagnosis(ranks, 3)->summaries,
                     "Ranks 0-2 are waiting; rank 3 has not joined, or has left.");
    ranks[0].snapshot.flags = ranks[1].snapshot.flags = ranks[2].snapshot.flags = 0;
    ASSERT_CONTAINS(text_of(ranks, 3), "rank 3, which is not among this machine's workers");
    made_up_link(&ranks[2], 3, 4, "tcp");
    ASSERT_CONTAINS(text_of(ranks, 3), "rank 3, which is on another machine");
}

/* ---- Messages and collective calls ---- */

START_TEST(mismatches_of_tag_and_channel) {
    made_up *ranks = made_up_job("job", 3);
    made_up_wait(&ranks[0], RECEIVE, 1, 41);
    made_up_message(&ranks[0], SEND, 2, 42);
    ck_assert(!strstr(text_of(ranks, 3), "unmatched"));
    opal_pending *message = made_up_message(&ranks[0], SEND, 1, 42);
    ASSERT_CONTAINS(text_of(ranks, 3),
                    "Rank 0 waits for tag 41 from rank 1, while tag 42 from rank 1 lies unmatched");
    message->envelope = (opal_envelope){1, 41, 3};
    ASSERT_CONTAINS(text_of(ranks, 3), "for tag 41 on channel 0 from rank 1, while tag 41 on "
                                       "channel 3 from rank 1 lies unmatched");
    ranks[0].snapshot.idle = 0;
    SAYS(ranks, 3, "");

    ranks = ring("job", 600, RECEIVE);
    for (int i = 0; i < 600; i++)
        made_up_message(&ranks[i], SEND, (i + 1) % 600, 8);
    ASSERT_CONTAINS(text_of(ranks, 600), "Ranks 0-599 each wait for tag 7 from the next rank, "
                                         "while tag 8 from that peer lies unmatched");
}

START_TEST(a_message_from_another_peer_counts_only_in_a_cycle) {
    made_up *ranks = ring("job", 3, RECEIVE);
    made_up_message(&ranks[0], SEND, 2, 7);
    ASSERT_CONTAINS(text_of(ranks, 3), "tag 7 from rank 1, while tag 7 from rank 2 lies unmatched");
    made_up_message(&ranks[1], SEND, 0, 7);
    ASSERT_CONTAINS(text_of(ranks, 3), "next rank, while tag 7 from another peer lies unmatched");
    ranks[2].contact = CONTACT_SILENT;
    ck_assert(!strstr(text_of(ranks, 3), "unmatched"));
}

START_TEST(a_wait_is_described_once) {
    made_up *ranks = made_up_job("job", 3);
    made_up_wait(&ranks[0], RECEIVE, 2, 41);
    made_up_message(&ranks[0], SEND, 2, 42);
    made_up_wait(&ranks[1], OPAL_OPERATION_BARRIER, 2, 1)->members = 3;
    ranks[2].contact = CONTACT_SILENT;
    SAYS(ranks, 3,
         "Rank 0 waits for tag 41 from rank 2, while tag 42 from rank 2 lies unmatched.\n"
         "Rank 1 is in a barrier (call 1 of a group of 3), while rank 2 is computing.\n"
         "Ranks 0-1 wait for rank 2, which is computing.\n");
}

START_TEST(an_active_message_with_no_handler) {
    made_up *ranks = made_up_job("job", 2);
    made_up_message(&ranks[1], OPAL_OPERATION_AM_SEND, 0, 9);
    made_up_message(&ranks[1], OPAL_OPERATION_AM_SEND, 0, 3);
    SAYS(ranks, 2, "Rank 1 has no handler for active message 9, which has come from rank 0.\n");
    ranks[1].snapshot.idle = 0;
    SAYS(ranks, 2, "");
}

START_TEST(a_rank_is_missing_from_a_collective_call) {
    made_up *ranks = made_up_job("job", 4);
    for (int i = 1; i < 4; i++)
        made_up_wait(&ranks[i], OPAL_OPERATION_BARRIER, i - 1, 2)->members = 4;
    made_up_wait(&ranks[0], RECEIVE, 2, 5);
    ASSERT_CONTAINS(text_of(ranks, 4), "Ranks 1-3 are in a barrier (call 2 of a group of 4), while "
                                       "rank 0 waits to receive tag 5 from rank 2.");
    ASSERT_CONTAINS(text_of(ranks, 4), "Deadlock: ranks 0-2 wait");
    ranks[0].snapshot.idle = 0; /* it may just have entered the call */
    ck_assert(!strstr(text_of(ranks, 4), "while"));
    ranks[0].snapshot.idle = LONG_AGO;
    ranks[0].requests->operation = OPAL_OPERATION_ALLREDUCE;
    ranks[0].requests->members = 4;
    ASSERT_CONTAINS(text_of(ranks, 4), "while rank 0 is in an allreduce");

    /* Its awaited call is behind an earlier one, which names the member. */
    ranks[0].snapshot.request_count = 0;
    made_up_wait(&ranks[0], OPAL_OPERATION_BARRIER, OPAL_NULL_PEER, 2)->members = 4;
    made_up_post(&ranks[0], OPAL_OPERATION_BROADCAST, 3, 1)->members = 4;
    ASSERT_CONTAINS(text_of(ranks, 4), "Deadlock: ranks 0-3 wait");
}

START_TEST(an_mpi_job_is_described_in_its_terms) {
    made_up *ranks = made_up_job("mpi.1", 3);
    made_up_post(&ranks[0], RECEIVE, 2, 16)->envelope.channel = 1;
    made_up_post(&ranks[1], SEND, 2, 16)->envelope.channel = 1;
    made_up_post(&ranks[2], RECEIVE, 0, 41)->envelope.channel = 6;
    made_up_message(&ranks[2], SEND, 0, 16)->envelope.channel = 1;
    for (int i = 0; i < 3; i++)
        ranks[i].snapshot.waiting = 1;
    const char *text = text_of(ranks, 3);
    ASSERT_CONTAINS(text, "Deadlock: ranks 0 and 2");
    ASSERT_CONTAINS(text, "Ranks 0-1 are in MPI_Barrier on MPI_COMM_WORLD, while rank 2 waits to "
                          "receive tag 41 on communicator 3 from rank 0.");
    ck_assert(!strstr(text, "unmatched"));
    made_up_message(&ranks[2], SEND, 0, 41);
    ASSERT_CONTAINS(text_of(ranks, 3), "while tag 41 on MPI_COMM_WORLD from rank 0 lies unmatched");
}

/* Open MPI's barrier for a few ranks: rank 0 receives from any rank, and then answers each. */
START_TEST(a_rank_skips_a_barrier_that_has_a_wildcard) {
    made_up *ranks = made_up_job("mpi.1", 3);
    made_up_wait(&ranks[0], RECEIVE, OPAL_ANY_PEER, 16)->envelope.channel = 1;
    made_up_wait(&ranks[1], RECEIVE, 0, 16)->envelope.channel = 1;
    ASSERT_CONTAINS(text_of(ranks, 3),
                    "Ranks 0-1 are in MPI_Barrier on MPI_COMM_WORLD, while rank 2 is idle");
    made_up_wait(&ranks[2], RECEIVE, 0, 5);
    ASSERT_CONTAINS(text_of(ranks, 3), "Deadlock: ranks 0 and 2 wait");
    ASSERT_CONTAINS(text_of(ranks, 3), "while rank 2 waits to receive tag 5 from rank 0");
    ranks[0].requests->envelope.channel = ranks[1].requests->envelope.channel = 7;
    ck_assert(!strstr(text_of(ranks, 3), "while")); /* rank 2 may be no member */
}

/* ---- Replies ---- */

static contact take(const char *reply, size_t length) {
    surveyed worker = {.instance = 1};
    ASSERT_OK(survey_take_reply(&worker, reply, length));
    survey all = {.workers = &worker, .count = 1, .started = worker.traffic.time};
    diagnosis made;
    ASSERT_OK(diagnosis_make(&all, &made));
    diagnosis_release(&made);
    free(worker.reply);
    return worker.contact;
}

START_TEST(no_damage_to_a_reply_does_harm) {
    made_up *ranks = ring("job", 2, RECEIVE);
    made_up_message(ranks, SEND, 1, 8);
    made_up_link(ranks, 1, 2, "sm");
    size_t length, refused = 0;
    char *reply = made_up_reply(ranks, &length);
    ck_assert_int_eq(take(reply, length), CONTACT_ANSWERED);
    for (size_t cut = 0; cut <= length + 1; cut++)
        ck_assert(cut == length || take(reply, cut) == CONTACT_DAMAGED);
    for (size_t bit = 0; bit < 8 * length; bit++) {
        reply[bit / 8] ^= 1 << bit % 8;
        contact taken = take(reply, length);
        ck_assert((taken == CONTACT_OTHER_RELEASE) == (bit < 32));
        refused += taken == CONTACT_DAMAGED;
        reply[bit / 8] ^= 1 << bit % 8;
    }
    ck_assert_uint_gt(refused, 3 * 32 + 64);
    strcpy(ranks->peers->transport, "s\033m");
    ck_assert_int_eq(take(made_up_reply(ranks, &length), length), CONTACT_DAMAGED);
}

Suite *test_suite(void) {
    Suite *suite = suite_create("diagnosis");
    TCase *group = test_group(suite, "cases");
    tcase_add_test(group, a_short_cycle_is_spelt_out_in_its_order);
    tcase_add_test(group, large_jobs_take_a_few_lines);
    tcase_add_test(group, the_time_is_nearly_linear);
    tcase_add_test(group, recent_activity_is_no_deadlock);
    tcase_add_test(group, a_transfer_is_no_deadlock_but_a_full_queue_is);
    tcase_add_test(group, what_a_snapshot_cannot_show_weakens_the_claim);
    tcase_add_test(group, wildcards_are_a_deadlock_only_if_nobody_can_send);
    tcase_add_test(group, a_wildcard_may_wait_for_ranks_that_have_finished);
    tcase_add_test(group, workers_with_no_name_are_tied_by_their_instances);
    tcase_add_test(group, a_number_for_a_peer_means_nothing_to_another_worker);
    tcase_add_test(group, an_equal_name_does_not_outweigh_an_instance);
    tcase_add_test(group, the_rank_that_all_wait_for_is_named_with_its_state);
    tcase_add_test(group, mismatches_of_tag_and_channel);
    tcase_add_test(group, a_message_from_another_peer_counts_only_in_a_cycle);
    tcase_add_test(group, a_wait_is_described_once);
    tcase_add_test(group, an_active_message_with_no_handler);
    tcase_add_test(group, a_rank_is_missing_from_a_collective_call);
    tcase_add_test(group, an_mpi_job_is_described_in_its_terms);
    tcase_add_test(group, a_rank_skips_a_barrier_that_has_a_wildcard);
    tcase_add_test(group, no_damage_to_a_reply_does_harm);
    add_model_tests(suite);
    return suite;
}
