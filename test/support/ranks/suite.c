/* Makes a test named VARIANT/SCENARIO of each scenario over each installed transport.
 *
 *   OPAL_TEST_CASES      a shell pattern for the names to run, such as `tcp/cancel*`
 *   OPAL_TEST_THREADED   if set, only the scenarios that start threads run
 *   OPAL_TEST_SEED       the seed of each test's first job
 *   OPAL_TEST_PATIENCE   the seconds after which a job counts as hung
 */
#include "test/support/process.h"
#include "test/support/ranks/rank.h"

#include "opal/util/text.h"

#include <fnmatch.h>
#include <stdio.h>

#ifndef FNM_EXTMATCH
#define FNM_EXTMATCH 0 /* musl has only plain patterns */
#endif

static struct pairing {
    char name[160];
    const scenario *plan;
    variant over;
} pairings[2048];
static int pairing_count;

START_TEST(job) {
    const scenario *plan = pairings[_i].plan;
    const variant *over = &pairings[_i].over;
    const char *chosen = getenv("OPAL_TEST_SEED");
    uint64_t seed = chosen ? strtoull(chosen, NULL, 0) : 1;
    bool plain = strcmp(over->name, over->transport) == 0;
    int jobs = test_is_long() && plain ? plan->long_jobs : plan->jobs;
    const char *obstacle = plan->prepare ? plan->prepare() : NULL;
    if (obstacle) {
        test_skip(pairings[_i].name, obstacle);
        return;
    }
    job_result result = jobs_run(plan, over, seed, jobs ? jobs : 1);
    if (result.skipped) {
        char what[200] = "";
        opal__append(what, sizeof what, "%s", pairings[_i].name);
        if (result.skipped < jobs)
            opal__append(what, sizeof what, ", %d of %d jobs", result.skipped, jobs);
        test_skip(what, result.skip);
    }
    ck_assert_msg(!*result.failure, "%s", result.failure);
}
END_TEST

static bool applies(const scenario *plan, const variant *over) {
    if (plan->flags & LONG_ONLY && !test_is_long())
        return false;
    if (getenv("OPAL_TEST_THREADED") && !(plan->flags & (THREADS | OWN_THREADS)))
        return false;
    if (plan->only && strcmp(plan->only, over->transport) != 0)
        return false;
    const char *own_only = getenv("OPAL_TEST_OWN_ONLY");
    if (!plan->only && own_only && strcmp(own_only, over->transport) == 0)
        return false;
    if (strcmp(over->transport, "self") == 0)
        return plan->flags & ALONE;
    return plan->flags & DATA_PATH || strcmp(over->name, over->transport) == 0;
}

static void add_variant(Suite *suite, const variant *over) {
    const char *pattern = getenv("OPAL_TEST_CASES");
    for (const scenario *const *list = scenario_lists; *list; list++) {
        for (const scenario *plan = *list; plan->name; plan++) {
            if (pairing_count == OPAL_COUNT(pairings))
                abort();
            struct pairing *pairing = &pairings[pairing_count];
            *pairing = (struct pairing){.plan = plan, .over = *over};
            snprintf(pairing->name, sizeof pairing->name, "%s/%s", over->name, plan->name);
            if (!applies(plan, over) || (pattern && fnmatch(pattern, pairing->name, FNM_EXTMATCH)))
                continue;
            tcase_add_loop_test(test_group(suite, pairing->name), job, pairing_count,
                                pairing_count + 1);
            pairing_count++;
        }
    }
}

static void add_with_setting(Suite *suite, variant over, const char *parameter, opal__span value) {
    opal__append(over.name, sizeof over.name, "+%.*s", OPAL_SPAN(value));
    opal__append(over.parameter, sizeof over.parameter, "%s", parameter);
    opal__append(over.value, sizeof over.value, "%.*s", OPAL_SPAN(value));
    add_variant(suite, &over);
}

static const opal_component_info *components_of(const opal_description *all, const char *name) {
    for (const opal_framework_info *at = all->frameworks; at; at = at->next)
        if (strcmp(at->name, name) == 0)
            return at->components;
    return NULL;
}

static void leave_no_room_for_rings(void) {
    const char *obstacle = confine_shared_memory("size=16k");
    if (obstacle || (obstacle = refuse_memfd()))
        rank_skip(obstacle);
}

static void add_sm_variants(Suite *suite, variant over, const opal_description *all,
                            const opal_component_info *sm) {
    for (const opal_component_info *at = components_of(all, "shmem"); at; at = at->next)
        add_with_setting(suite, over, "shmem", opal__span_of(at->name));
    for (const opal_param_info *param = sm->params; param; param = param->next) {
        opal__span choices = opal__span_of(param->choices), choice;
        while (strcmp(param->name, "transport_sm_bulk") == 0 &&
               opal__span_next(&choices, ',', &choice))
            if (!opal__span_is(choice, opal__span_of(param->default_value)))
                add_with_setting(suite, over, param->name, choice);
    }
    variant cramped = over;
    cramped.restrict_rank = leave_no_room_for_rings;
    cramped.warns = true;
    opal__append(cramped.name, sizeof cramped.name, "+no_room");
    add_with_setting(suite, cramped, "shmem", opal__span_of("mmap"));
    opal__append(over.name, sizeof over.name, "+no_readv");
    over.restrict_rank = forbid_process_vm;
    add_variant(suite, &over);
}

Suite *test_suite(void) {
    prepare_for_ucx();
    Suite *suite = suite_create("transport");
    opal_description *all = test_installation(NULL);
    for (const opal_component_info *at = components_of(all, "transport"); at; at = at->next) {
        variant over = {.hidden_threads = at->flags & OPAL_HIDDEN_THREADS};
        opal__append(over.name, sizeof over.name, "%s", at->name);
        opal__append(over.transport, sizeof over.transport, "%s", at->name);
        add_variant(suite, &over);
        if (strcmp(at->name, "sm") == 0)
            add_sm_variants(suite, over, all, at);
    }
    opal_description_destroy(all);
    if (pairing_count == 0) {
        fprintf(stderr, "no transport is installed, or OPAL_TEST_CASES fits no test\n");
        exit(EXIT_FAILURE);
    }
    return suite;
}
