/* The host's mutexes, among the threads of one process. */
#include "test/shmem/heap/support.h"

#include "opal/util/clock.h"

#include <pthread.h>

enum { SIZE = 1 << 20, THREADS = 3, ROUNDS = 2000 };

typedef struct errand {
    opal_heap *heap;
    opal_heap_mutex *mutex;
    int64_t timeout;
    opal_status locked, unlocked;
    bool died;
} errand;

static void *lock_only(void *arg) {
    errand *self = arg;
    self->locked = opal_heap_lock(self->heap, self->mutex, self->timeout, &self->died);
    return NULL;
}

static void *lock_and_unlock(void *arg) {
    errand *self = arg;
    lock_only(self);
    self->unlocked = opal_heap_unlock(self->heap, self->mutex);
    return NULL;
}

static errand on_thread(void *(*run)(void *), errand to_do) {
    pthread_t thread;
    ck_assert(!pthread_create(&thread, NULL, run, &to_do));
    pthread_join(thread, NULL);
    return to_do;
}

static opal_heap_mutex *as_mapped(const test_heap *to, const test_heap *from, const void *mutex) {
    return opal_heap_address(to->heap, opal_heap_offset(from->heap, mutex));
}

START_TEST(a_held_mutex_keeps_other_threads_out) {
    test_heap a = test_heap_new(SIZE, false), b = test_heap_attach(&a, 0);
    opal_heap_mutex *two = test_heap_mutexes(a.heap, 2);
    ck_assert(!test_heap_lock(a.heap, two));

    const int64_t timeouts[] = {-1, 0, OPAL_MILLISECONDS(20)};
    for (int i = 0; i < 3; i++) {
        int64_t start = opal__now();
        errand done =
            on_thread(lock_and_unlock, (errand){b.heap, as_mapped(&b, &a, two), timeouts[i]});
        ck_assert_int_eq(done.locked, OPAL_ERR_TIMEOUT);
        ck_assert_int_eq(done.unlocked, OPAL_ERR_STATE);
        ck_assert_int_ge(opal__now() - start, timeouts[i]);
    }
    errand done = on_thread(lock_and_unlock, (errand){a.heap, two + 1});
    ck_assert(!done.locked && !done.unlocked);

    ASSERT_OK(opal_heap_unlock(a.heap, two));
    done = on_thread(lock_and_unlock, (errand){a.heap, two});
    ck_assert(!done.locked && !done.unlocked && !done.died);
    test_heap_close(&b);
    test_heap_close(&a);
}
END_TEST

/*
 * The count is stored after the mutex. The heap calls widen the gap between its load and its store.
 */
static void *count_up(void *arg) {
    const errand *self = arg;
    int *count = (int *)(self->mutex + 1);
    for (int i = 0; i < ROUNDS; i++) {
        bool died;
        opal_offset block;
        if (opal_heap_lock(self->heap, self->mutex, OPAL_FOREVER, &died) || died)
            break;
        int before = *count;
        if (!opal_heap_alloc(self->heap, 100, 0, &block) && !opal_heap_free(self->heap, block))
            *count = before + 1;
        if (opal_heap_unlock(self->heap, self->mutex))
            break;
    }
    return NULL;
}

START_TEST(threads_take_turns_and_allocate_meanwhile) {
    test_heap a = test_heap_new(SIZE, false);
    errand shared = {a.heap, test_heap_mutexes(a.heap, 2)};
    pthread_t threads[THREADS];
    for (int i = 0; i < THREADS; i++)
        ck_assert(!pthread_create(&threads[i], NULL, count_up, &shared));
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    ck_assert_int_eq(*(int *)(shared.mutex + 1), THREADS * ROUNDS);
    test_heap_close(&a);
}
END_TEST

START_TEST(each_holder_hears_of_a_death_until_one_unlocks) {
    test_heap a = test_heap_new(SIZE, false);
    opal_heap_mutex *mutex = test_heap_mutexes(a.heap, 1);
    if (test_deaths_are_noticed()) {
        for (int i = 0; i < 3; i++) {
            errand done = on_thread(lock_only, (errand){a.heap, mutex, OPAL_FOREVER});
            ck_assert(!done.locked && done.died == (i > 0));
        }
        ck_assert(test_heap_finds_death(a.heap, mutex));
        ck_assert(!test_heap_finds_death(a.heap, mutex));
        ck_assert_int_eq(test_counter(a.context, "shmem_base_mutex_deaths"), 3);
    }
    test_heap_close(&a);
}
END_TEST

START_TEST(detaching_abandons_only_that_handles_mutexes) {
    test_heap a = test_heap_new(SIZE, false), b = test_heap_attach(&a, 0);
    opal_heap_mutex *three = test_heap_mutexes(a.heap, 3);
    test_heap_lock(b.heap, as_mapped(&b, &a, three));
    test_heap_lock(a.heap, three + 1);
    test_heap_lock(b.heap, as_mapped(&b, &a, three + 2));
    test_heap_close(&b);
    ck_assert(test_heap_finds_death(a.heap, three) && test_heap_finds_death(a.heap, three + 2));
    ASSERT_OK(opal_heap_unlock(a.heap, three + 1));
    ck_assert(!test_heap_finds_death(a.heap, three + 1));
    test_heap_close(&a);
}
END_TEST

START_TEST(recovering_a_copy_frees_its_mutexes) {
    test_heap a = test_heap_new(SIZE, false), copy = test_heap_blank(SIZE, false);
    opal_heap_mutex *two = test_heap_mutexes(a.heap, 2);
    test_heap_lock(a.heap, two);
    ck_assert(!test_heap_finds_death(a.heap, two + 1));
    memcpy(copy.bytes, a.bytes, SIZE);
    ASSERT_OK(opal_heap_unlock(a.heap, two));

    ASSERT_OK(opal_heap_attach(copy.context, copy.segment, OPAL_HEAP_RECOVER, &copy.heap));
    ck_assert(!test_heap_finds_death(copy.heap, as_mapped(&copy, &a, two + 1)));
    ck_assert(test_heap_finds_death(copy.heap, as_mapped(&copy, &a, two)));
    test_heap_close(&copy);
    test_heap_close(&a);
}
END_TEST

START_TEST(misuse_is_refused) {
    test_heap a = test_heap_new(SIZE, false), b = test_heap_attach(&a, 0);
    test_heap reader = test_heap_attach(&a, OPAL_SEGMENT_READ_ONLY);
    opal_heap_mutex *many = test_heap_mutexes(a.heap, OPAL_HEAP_MAX_HELD + 1), private = {{0}};
    bool died;
    void *misplaced[] = {NULL, &private, a.bytes, (char *)many + 4, a.bytes + SIZE - 32};
    for (size_t i = 0; i < sizeof misplaced / sizeof *misplaced; i++) {
        ASSERT_STATUS(opal_heap_lock(a.heap, misplaced[i], 0, &died), OPAL_ERR_ARGUMENT);
        ASSERT_STATUS(opal_heap_unlock(a.heap, misplaced[i]), OPAL_ERR_ARGUMENT);
    }
    ASSERT_STATUS(opal_heap_lock(NULL, many, 0, &died), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_heap_lock(a.heap, many, 0, NULL), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_heap_lock(reader.heap, as_mapped(&reader, &a, many), 0, &died),
                  OPAL_ERR_PERMISSION);
    ASSERT_REFUSED(opal_heap_unlock(a.heap, many), OPAL_ERR_STATE, "does not hold");

    for (int i = 0; i < OPAL_HEAP_MAX_HELD; i++)
        test_heap_lock(a.heap, many + i);
    ASSERT_REFUSED(opal_heap_lock(a.heap, many + OPAL_HEAP_MAX_HELD, 0, &died), OPAL_ERR_STATE,
                   "unlock one first");
    ASSERT_REFUSED(opal_heap_lock(b.heap, as_mapped(&b, &a, many), OPAL_FOREVER, &died),
                   OPAL_ERR_STATE, "already");
    memset(many, 0, sizeof *many);
    ASSERT_REFUSED(opal_heap_unlock(a.heap, many), OPAL_ERR_DAMAGED, "overwritten");
    for (int i = 1; i < OPAL_HEAP_MAX_HELD; i++)
        ASSERT_OK(opal_heap_unlock(a.heap, many + i));
    ASSERT_OK(opal_heap_check(a.heap));
    test_heap_close(&reader);
    test_heap_close(&b);
    test_heap_close(&a);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("heap_mutex");
    TCase *group = test_group(suite, "threads");
    tcase_add_test(group, a_held_mutex_keeps_other_threads_out);
    tcase_add_test(group, threads_take_turns_and_allocate_meanwhile);
    tcase_add_test(group, each_holder_hears_of_a_death_until_one_unlocks);
    tcase_add_test(group, detaching_abandons_only_that_handles_mutexes);
    tcase_add_test(group, recovering_a_copy_frees_its_mutexes);
    tcase_add_test(group, misuse_is_refused);
    return suite;
}
