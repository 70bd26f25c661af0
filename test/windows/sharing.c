/* Segments, heaps and workers on Windows, where a second process is this program again. */
#include "test/support/harness.h"
#include "test/support/windows_process.h"

#include <limits.h>

#define DESCRIPTOR "OPAL_TEST_DESCRIPTOR"
enum { ROUNDS = 20000, KILLS = 20, PATIENCE = 120 };

typedef struct shared {
    opal_context *context;
    opal_segment *segment;
    opal_heap *heap;
    char text[OPAL_SEGMENT_TEXT_SIZE];
} shared;

/* Creates a heap in the first process, and attaches it in the second. True in the second. */
static bool share(shared *ours) {
    const char *given = getenv(DESCRIPTOR);
    ours->context = test_context(NULL);
    if (given) {
        opal_segment_descriptor descriptor;
        ASSERT_OK(opal_segment_descriptor_parse(given, &descriptor));
        ASSERT_OK(opal_segment_attach(ours->context, &descriptor, 0, &ours->segment));
        ASSERT_OK(opal_heap_attach(ours->context, ours->segment, 0, &ours->heap));
    } else {
        ASSERT_OK(opal_segment_create(ours->context, NULL, 1 << 20, &ours->segment));
        ASSERT_OK(opal_heap_create(ours->context, ours->segment, NULL, &ours->heap));
        ASSERT_OK(opal_segment_descriptor_format(opal_segment_describe(ours->segment), ours->text));
    }
    ck_assert_str_eq(opal_segment_component(ours->segment), "windows");
    return given != NULL;
}

/* Each block is filled with its owner's mark, which two owners of one block would overwrite. */
static void churn(opal_heap *heap, unsigned char mark, int rounds) {
    uint64_t seed = mark;
    for (int i = 0; i < rounds; i++) {
        size_t size = 1 + test_random(&seed) % 500;
        opal_offset block;
        ASSERT_OK(opal_heap_alloc(heap, size, 0, &block));
        volatile unsigned char *bytes = memset(opal_heap_address(heap, block), mark, size);
        ck_assert(bytes[0] == mark && bytes[size - 1] == mark);
        ASSERT_OK(opal_heap_free(heap, block));
    }
}

static void publish(opal_heap *heap, const char *name) {
    opal_offset block;
    ASSERT_OK(opal_heap_alloc(heap, strlen(name) + 1, 0, &block));
    memcpy(opal_heap_address(heap, block), name, strlen(name) + 1);
    ASSERT_OK(opal_heap_publish(heap, name, block, NULL));
}

static void await(opal_heap *heap, const char *name) {
    opal_offset block;
    for (int waits = 0; opal_heap_find(heap, name, &block, NULL) != OPAL_OK; waits++) {
        ck_assert_int_lt(waits, PATIENCE * 100);
        Sleep(10);
    }
    ck_assert_str_eq(opal_heap_address(heap, block), name);
}

START_TEST(two_processes_share_a_heap) {
    shared ours;
    if (share(&ours)) {
        publish(ours.heap, "second");
        churn(ours.heap, 2, ROUNDS);
        await(ours.heap, "first");
        return;
    }
    HANDLE second = test_process_start(DESCRIPTOR, ours.text);
    await(ours.heap, "second");
    churn(ours.heap, 1, ROUNDS);
    publish(ours.heap, "first");
    ck_assert_uint_eq(test_process_wait(second, PATIENCE), EXIT_SUCCESS);

    opal_heap_usage usage = {.size = sizeof usage};
    ASSERT_OK(opal_heap_check(ours.heap));
    ASSERT_OK(opal_heap_stats(ours.heap, &usage));
    ck_assert_uint_eq(usage.blocks, 2);
}
END_TEST

START_TEST(a_killed_process_blocks_no_other) {
    shared ours;
    if (share(&ours)) {
        publish(ours.heap, "started");
        churn(ours.heap, 2, INT_MAX);
        return;
    }
    for (int i = 0; i < KILLS; i++) {
        HANDLE second = test_process_start(DESCRIPTOR, ours.text);
        await(ours.heap, "started");
        ck_assert(TerminateProcess(second, 9));
        ck_assert_uint_eq(test_process_wait(second, PATIENCE), 9);
        churn(ours.heap, 1, 10);
        ASSERT_OK(opal_heap_check(ours.heap));
        ASSERT_OK(opal_heap_unpublish(ours.heap, "started", NULL));
    }
}
END_TEST

/* Nobody waits for the mutex when its holder dies, so Windows itself forgets it. */
START_TEST(the_next_holder_of_a_mutex_hears_of_a_kill) {
    shared ours;
    opal_offset block;
    bool died;
    if (share(&ours)) {
        ASSERT_OK(opal_heap_alloc(ours.heap, sizeof(opal_heap_mutex), 0, &block));
        void *mutex = memset(opal_heap_address(ours.heap, block), 0, sizeof(opal_heap_mutex));
        ASSERT_OK(opal_heap_lock(ours.heap, mutex, 0, &died));
        ASSERT_OK(opal_heap_publish(ours.heap, "mutex", block, NULL));
        publish(ours.heap, "started");
        Sleep(INFINITE);
    }
    HANDLE holder = test_process_start(DESCRIPTOR, ours.text);
    await(ours.heap, "started");
    ASSERT_OK(opal_heap_find(ours.heap, "mutex", &block, NULL));
    opal_heap_mutex *mutex = opal_heap_address(ours.heap, block);
    ASSERT_STATUS(opal_heap_lock(ours.heap, mutex, 0, &died), OPAL_ERR_TIMEOUT);
    ck_assert(TerminateProcess(holder, 9));
    ck_assert_uint_eq(test_process_wait(holder, PATIENCE), 9);
    ASSERT_OK(opal_heap_lock(ours.heap, mutex, OPAL_FOREVER, &died));
    ck_assert(died);
}
END_TEST

START_TEST(a_segment_goes_with_its_last_user) {
    opal_context *context = test_context(NULL);
    opal_segment *created, *attached, *late;
    ASSERT_OK(opal_segment_create(context, NULL, 100, &created));
    opal_segment_descriptor descriptor = *opal_segment_describe(created);
    ASSERT_OK(opal_segment_attach(context, &descriptor, OPAL_SEGMENT_READ_ONLY, &attached));

    MEMORY_BASIC_INFORMATION region;
    ck_assert(VirtualQuery(opal_segment_address(attached), &region, sizeof region));
    ck_assert_uint_eq(region.Protect, PAGE_READONLY);

    opal_segment_detach(created);
    ASSERT_OK(opal_segment_attach(context, &descriptor, 0, &late));
    opal_segment_detach(late);
    opal_segment_detach(attached);
    ASSERT_STATUS(opal_segment_attach(context, &descriptor, 0, &late), OPAL_ERR_NOT_FOUND);

    ASSERT_REFUSED(opal_segment_create(context, "kept", 100, &late), OPAL_ERR_UNSUPPORTED,
                   "no persistent segments");
}
END_TEST

START_TEST(a_lone_rank_sends_to_itself) {
    opal_job *job;
    char text[8];
    ASSERT_OK(opal_job_join(test_context(NULL), 0, &job));
    opal_worker *worker = opal_job_worker(job);
    ASSERT_OK(opal_bsend(worker, (opal_envelope){.tag = 7}, "hi", 3));
    ASSERT_OK(opal_recv(worker, (opal_envelope){.tag = 7}, text, sizeof text, NULL));
    ck_assert_str_eq(text, "hi");
    ASSERT_STATUS(opal_probe(worker, (opal_envelope){.tag = 7}, OPAL_MILLISECONDS(20), NULL, NULL),
                  OPAL_ERR_TIMEOUT);
    opal_worker_wake(worker);
    ASSERT_OK(opal_worker_progress(worker, OPAL_FOREVER));
    ASSERT_OK(opal_job_leave(job));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("windows");
    TCase *group = test_group(suite, "sharing");
    tcase_add_test(group, two_processes_share_a_heap);
    tcase_add_test(group, a_killed_process_blocks_no_other);
    tcase_add_test(group, the_next_holder_of_a_mutex_hears_of_a_kill);
    tcase_add_test(group, a_segment_goes_with_its_last_user);
    tcase_add_test(group, a_lone_rank_sends_to_itself);
    return suite;
}
