/* The job front end, with job/singleton and with a component that plays a launcher. */
#include "components/job/common.h"
#include "opal/util/clock.h"
#include "test/support/harness.h"

#include <opal/job_component.h>

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SLOW_LOOKUP = 3 };

/* What the component is to do, and what it has seen. */
static struct {
    opal_job_ops ops;
    int rank, size;
    const char *name; /* of the job, or NULL */
    opal_status exchange_status;
    opal_worker *rank_1; /* whose address it has, or NULL */
    int lookups, leaves;
    char told[256];
} play;

static opal_status enter(opal_member *member) {
    member->rank = play.rank;
    member->size = play.size;
    member->flags = OPAL_JOB_ONE_HOST | OPAL_JOB_LAUNCHER_RECLAIMS;
    if (play.name)
        opal__job_name(member, play.name, 12);
    return OPAL_OK;
}

static opal_status exchange(opal_member *member, const void *address, size_t length) {
    (void)member;
    if (!address)
        strncat(play.told, opal_last_error(), sizeof play.told - 1);
    ck_assert((address == NULL) == (length == 0));
    return OPAL_FAIL(play.exchange_status, "the launcher's words");
}

static opal_status lookup(opal_member *member, int rank, const void **address, size_t *length) {
    (void)member;
    play.lookups++;
    if (rank != 1 || !play.rank_1)
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "rank %d is make-believe", rank);
    *address = opal_worker_address(play.rank_1, length);
    return play.lookups < SLOW_LOOKUP ? OPAL_PENDING : OPAL_OK;
}

static void leave(opal_member *member) {
    ck_assert(!member->forked);
    play.leaves++;
    opal_last_error_set("noise from leaving");
}

static opal_status init(opal_component *self) {
    return opal_module_add(self, NULL, &play.ops, sizeof play.ops, NULL);
}

OPAL_COMPONENT(job, play, OPAL_JOB_ABI, "1.0.0", 100, 0, "A test's launcher", OPAL_NO_PARAMS,
               .init = init);

static void set_up(void) {
    memset(&play, 0, sizeof play);
    play.ops = (opal_job_ops){enter, exchange, lookup, leave};
    play.size = 2;
}

static opal_status join_play(const char *transport, opal_job **job) {
    opal_context *context = TEST_CONTEXT("transport", transport);
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(job, play)));
    opal_status status = opal_job_join(context, 0, job);
    opal_context_destroy(context);
    return status;
}

START_TEST(a_lone_process_is_a_job_of_one) {
    opal_context *context = test_context(NULL);
    opal_job *job = NULL;
    ASSERT_OK(opal_job_join(context, _i ? OPAL_WORKER_THREAD_SAFE : 0, &job));
    opal_context_destroy(context);
    ck_assert_int_eq(opal_job_rank(job), 0);
    ck_assert_int_eq(opal_job_size(job), 1);
    ck_assert_int_eq(opal_job_local_rank(job), 0);

    char text[4] = "";
    ASSERT_OK(opal_bsend(opal_job_worker(job), (opal_envelope){0}, "abc", 4));
    ASSERT_OK(opal_recv(opal_job_worker(job), (opal_envelope){0}, text, sizeof text, NULL));
    ck_assert_str_eq(text, "abc");
    ASSERT_OK(opal_barrier(opal_job_worker(job)));
    ASSERT_OK(opal_job_leave(job));
    ck_assert_str_eq(test_log(), "");
}
END_TEST

START_TEST(bad_arguments_are_errors) {
    opal_context *context = test_context(NULL);
    opal_job *job = (opal_job *)context;
    ASSERT_STATUS(opal_job_join(NULL, 0, &job), OPAL_ERR_ARGUMENT);
    ck_assert_ptr_null(job);
    ASSERT_STATUS(opal_job_join(context, 0, NULL), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_job_join(context, 1U << 9, &job), OPAL_ERR_ARGUMENT);
    ASSERT_OK(opal_job_leave(NULL));
    ck_assert_int_eq(opal_job_rank(NULL), -1);
    ck_assert_ptr_null(opal_job_worker(NULL));
    opal_context_destroy(context);
}
END_TEST

static opal_status join_with(const char *variable, const char *value, const char *ignore) {
    ck_assert_int_eq(setenv(variable, value, 1), 0);
    opal_context *context =
        TEST_CONTEXT("job", "singleton", "job_singleton_ignore_launcher", ignore);
    opal_job *job = NULL;
    opal_status status = opal_job_join(context, 0, &job);
    ASSERT_OK(opal_job_leave(job));
    opal_context_destroy(context);
    unsetenv(variable);
    return status;
}

static const char *const launcher_variables[] = {"OPAL_RANK", "PMIX_NAMESPACE", "PMI_SIZE",
                                                 "OMPI_COMM_WORLD_SIZE", "SLURM_STEP_NUM_TASKS"};

START_TEST(a_broken_launch_is_no_job_of_one) {
    ASSERT_REFUSED(join_with(launcher_variables[_i], "4", "false"), OPAL_ERR_NOT_FOUND,
                   launcher_variables[_i]);
    ASSERT_OK(join_with(launcher_variables[_i], "4", "true"));
}
END_TEST

START_TEST(a_slurm_shell_may_run_a_program_alone) {
    ASSERT_OK(join_with("SLURM_STEP_NUM_TASKS", "1", "false"));
    ASSERT_OK(join_with("SLURM_PROCID", "0", "false"));
}
END_TEST

/* The name in the socket of this process's only worker. */
static const char *name_of_join(const char *job_name, char name[64]) {
    opal_job *job = NULL;
    play.name = job_name;
    ASSERT_OK(join_play("self", &job));
    char start[64], line[512] = "", *found = NULL;
    int length = snprintf(start, sizeof start, "@libopal-top-%u-%d-0-", geteuid(), getpid());
    FILE *table = fopen("/proc/net/unix", "r");
    ck_assert_ptr_nonnull(table);
    for (int pass = 0; pass < 3 && !found; pass++) /* the kernel may skip a line */
        for (rewind(table); !found && fgets(line, sizeof line, table);)
            found = strstr(line, start);
    fclose(table);
    ck_assert_ptr_nonnull(found);
    found += length + strlen("0123456789abcdef-");
    snprintf(name, 64, "%.*s", (int)strcspn(found, "\n"), found);
    ASSERT_OK(opal_job_leave(job));
    return name;
}

START_TEST(any_job_gives_its_workers_a_name) {
    char name[64], other[64];
    ck_assert_str_eq(name_of_join(NULL, name), "");
    ck_assert_str_eq(name_of_join("a b\n", name), "play.a_b_.12");
    ck_assert_str_ne(name_of_join("a-name-of-a-launcher-that-has-too-many-letters-1", name),
                     name_of_join("a-name-of-a-launcher-that-has-too-many-letters-2", other));
    ck_assert_str_eq(strrchr(name, '.'), ".12");
}
END_TEST

START_TEST(an_address_is_fetched_on_first_use) {
    play.size = 100000;
    opal_job *job = NULL;
    ASSERT_OK(join_play("self", &job));
    ck_assert_int_eq(play.lookups, 0);
    ck_assert(opal_send(opal_job_worker(job), (opal_envelope){.peer = 777}, "", 0) != OPAL_OK);
    ASSERT_CONTAINS(opal_last_error(), "rank 777 is make-believe");
    ck_assert_int_eq(play.lookups, 1);
    ASSERT_OK(opal_job_leave(job));
    ck_assert_int_eq(play.leaves, 1);
}
END_TEST

START_TEST(joins_and_lookups_are_counted) {
    opal_context *context = TEST_CONTEXT("transport", "self,sm");
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(job, play)));
    opal_job *jobs[2], *none;
    play.size = 3;
    int64_t start = opal__now();
    for (play.rank = 0; play.rank < 2; play.rank++)
        ASSERT_OK(opal_job_join(context, 0, &jobs[play.rank]));
    play.exchange_status = OPAL_ERR_TIMEOUT;
    ASSERT_STATUS(opal_job_join(context, 0, &none), OPAL_ERR_TIMEOUT);
    ck_assert_int_eq(test_counter(context, "job_base_joins"), 2);
    ck_assert_int_eq(test_counter(context, "job_base_join_failures"), 1);
    ck_assert_int_gt(test_counter(context, "job_base_join_time"), 0);
    ck_assert_int_le(test_counter(context, "job_base_join_time"), opal__now() - start);

    /* Rank 1's address takes a few tries, which count as one lookup. */
    opal_worker *worker = opal_job_worker(jobs[0]);
    opal_request request;
    play.rank_1 = opal_job_worker(jobs[1]);
    ASSERT_OK(opal_issend(worker, (opal_envelope){.peer = 1}, "", 0, &request));
    while (play.lookups < SLOW_LOOKUP)
        opal_worker_progress(worker, OPAL_MILLISECONDS(1));
    ck_assert_int_eq(test_counter(context, "job_base_ranks_lost"), 0);
    ASSERT_OK(opal_job_leave(jobs[1]));
    ASSERT_STATUS(opal_request_wait(&request, OPAL_FOREVER), OPAL_ERR_PEER_GONE);
    ck_assert_int_eq(test_counter(context, "job_base_ranks_lost"), 1);
    ck_assert_int_eq(test_counter(context, "job_base_lookup_failures"), 0);
    ck_assert(opal_send(worker, (opal_envelope){.peer = 2}, "", 0) != OPAL_OK);
    ck_assert_int_eq(test_counter(context, "job_base_lookups"), 1);
    ck_assert_int_eq(test_counter(context, "job_base_lookup_failures"), 1);
    ASSERT_OK(opal_job_leave(jobs[0]));
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_failed_exchange_keeps_its_cause) {
    play.exchange_status = OPAL_ERR_TIMEOUT;
    opal_job *job = NULL;
    ASSERT_STATUS(join_play("self", &job), OPAL_ERR_TIMEOUT);
    ck_assert_str_eq(opal_last_error(), "the launcher's words");
    ck_assert_int_eq(play.leaves, 1);
}
END_TEST

START_TEST(the_others_hear_of_a_rank_with_no_worker) {
    opal_job *job = NULL;
    ASSERT_REFUSED(join_play("pigeon", &job), OPAL_ERR_SETTING, "pigeon");
    ASSERT_CONTAINS(play.told, "pigeon");
    ck_assert_int_eq(play.leaves, 1);
}
END_TEST

START_TEST(a_faulty_component_is_refused) {
    opal_job *job = NULL;
    play.rank = 2;
    ASSERT_REFUSED(join_play("self", &job), OPAL_ERR_DAMAGED, "rank 2 of 2");
    play.ops.lookup = NULL;
    ASSERT_REFUSED(join_play("self", &job), OPAL_ERR_DAMAGED, "job=^play");
    ck_assert_int_eq(play.leaves, 1);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("job");
    TCase *group = test_group(suite, "front end");
    tcase_add_checked_fixture(group, set_up, NULL);
    tcase_add_loop_test(group, a_lone_process_is_a_job_of_one, 0, 2);
    tcase_add_test(group, bad_arguments_are_errors);
    tcase_add_loop_test(group, a_broken_launch_is_no_job_of_one, 0,
                        sizeof launcher_variables / sizeof *launcher_variables);
    tcase_add_test(group, a_slurm_shell_may_run_a_program_alone);
    tcase_add_test(group, any_job_gives_its_workers_a_name);
    tcase_add_test(group, an_address_is_fetched_on_first_use);
    tcase_add_test(group, joins_and_lookups_are_counted);
    tcase_add_test(group, a_failed_exchange_keeps_its_cause);
    tcase_add_test(group, the_others_hear_of_a_rank_with_no_worker);
    tcase_add_test(group, a_faulty_component_is_refused);
    return suite;
}
