/* The host's mutexes, among processes that are killed. */
#include "test/shmem/heap/children.h"
#include "test/shmem/heap/support.h"

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 1 << 20, CHILDREN = 3, MUTEXES = 6 };

typedef struct stage {
    opal_heap_mutex mutexes[MUTEXES];
    pthread_mutex_t robust[2];
    test_child children[CHILDREN];
    _Atomic int ready;
    _Atomic int rounds[CHILDREN];
    _Atomic int inside; /* which child is, plus one */
    _Atomic int repairs;
} stage;

static stage *new_stage(opal_heap *heap) {
    return memset(opal_heap_address(heap, test_heap_alloc(heap, sizeof(stage))), 0, sizeof(stage));
}

static bool lock(opal_heap *heap, opal_heap_mutex *mutex) {
    bool died;
    require(opal_heap_lock(heap, mutex, OPAL_FOREVER, &died) == OPAL_OK);
    return died;
}

static void unlock(opal_heap *heap, opal_heap_mutex *mutex) {
    require(opal_heap_unlock(heap, mutex) == OPAL_OK);
}

static _Noreturn void await_kill(stage *on) {
    for (on->ready++;;)
        pause();
}

static void await_ready(stage *on, int child) {
    while (!on->ready)
        test_child_nap(&on->children[child]);
    on->ready = 0;
}

static void assert_held(opal_heap *heap, opal_heap_mutex *mutex) {
    bool died;
    ASSERT_REFUSED(opal_heap_lock(heap, mutex, 0, &died), OPAL_ERR_TIMEOUT, "not free in time");
}

/* In namespaces all three children have one thread id, which is all that the kernel compares. */
START_TEST(only_the_holders_death_frees_a_mutex) {
    test_heap a = test_heap_new(SIZE, false);
    if (test_deaths_are_noticed() && (!_i || have_namespaces())) {
        enum { FORMER, HOLDER, WAITER };
        stage *on = new_stage(a.heap);
        for (int role = FORMER; role <= WAITER; role++) {
            if (!test_child_start(&on->children[role], _i)) {
                await_ready(on, role);
                continue;
            }
            if (role == WAITER) {
                require(opal_heap_unlock(a.heap, on->mutexes) == OPAL_ERR_STATE);
                on->ready++;
            }
            require(!lock(a.heap, on->mutexes) && role != WAITER);
            if (role == FORMER)
                unlock(a.heap, on->mutexes);
            await_kill(on);
        }
        assert_held(a.heap, on->mutexes);
        test_child_kill(&on->children[FORMER]);
        test_child_kill(&on->children[WAITER]);
        assert_held(a.heap, on->mutexes);
        test_child_kill(&on->children[HOLDER]);
        ck_assert(test_heap_finds_death(a.heap, on->mutexes));
        ck_assert(!test_heap_finds_death(a.heap, on->mutexes));
    }
    test_heap_close(&a);
}
END_TEST

START_TEST(a_forked_child_does_not_hold_its_parents_mutex) {
    test_heap a = test_heap_new(SIZE, false);
    stage *on = new_stage(a.heap);
    test_heap_lock(a.heap, on->mutexes);
    pid_t child = fork_bound();
    if (child == 0) {
        bool died;
        require(opal_heap_unlock(a.heap, on->mutexes) == OPAL_ERR_STATE);
        require(opal_heap_lock(a.heap, on->mutexes, 0, &died) == OPAL_ERR_TIMEOUT);
        opal_heap_detach(a.heap);
        _exit(0);
    }
    ck_assert_int_eq(wait_for(child), 0);
    ASSERT_OK(opal_heap_unlock(a.heap, on->mutexes));
    test_heap_close(&a);
}
END_TEST

START_TEST(a_childs_death_is_seen_whatever_its_parent_held_at_the_fork) {
    test_heap a = test_heap_new(SIZE, false);
    stage *on = new_stage(a.heap);
    test_heap_lock(a.heap, on->mutexes);
    pid_t child = fork_bound();
    if (child == 0) {
        bool died;
        require(!_i || opal_heap_attach(a.context, a.segment, 0, &a.heap) == OPAL_OK);
        require(opal_heap_lock(a.heap, on->mutexes + 1, 0, &died) == OPAL_OK);
        raise(SIGSTOP);
    }
    ck_assert_int_eq(waitpid(child, NULL, WUNTRACED), child);
    ASSERT_OK(opal_heap_unlock(a.heap, on->mutexes));
    test_heap_lock(a.heap, on->mutexes);
    ASSERT_OK(opal_heap_unlock(a.heap, on->mutexes));
    kill(child, SIGKILL);
    wait_for(child);
    ck_assert(test_heap_finds_death(a.heap, on->mutexes + 1));
    test_heap_close(&a);
}
END_TEST

static void init_robust(pthread_mutex_t *mutex, int protocol) {
    pthread_mutexattr_t attributes;
    ck_assert(!pthread_mutexattr_init(&attributes) &&
              !pthread_mutexattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED) &&
              !pthread_mutexattr_setrobust(&attributes, PTHREAD_MUTEX_ROBUST) &&
              !pthread_mutexattr_setprotocol(&attributes, protocol) &&
              !pthread_mutex_init(mutex, &attributes));
}

/* The seed decides what is locked and unlocked. Bit i of the result is set if lock i is held at the
 * end. Without a heap it only tells that. */
static unsigned shuffle(opal_heap *heap, stage *on, uint64_t seed) {
    unsigned held = 0;
    for (int step = 0; step < 50; step++) {
        unsigned i = test_random(&seed) % (MUTEXES + 2);
        bool takes = (held ^= 1U << i) >> i & 1;
        if (heap && i >= MUTEXES)
            require(
                !(takes ? pthread_mutex_trylock : pthread_mutex_unlock)(&on->robust[i - MUTEXES]));
        else if (heap && takes)
            require(!lock(heap, on->mutexes + i));
        else if (heap)
            unlock(heap, on->mutexes + i);
    }
    return held;
}

/* All of these share the thread's robust list, and the heap calls its list_op_pending. */
START_TEST(a_death_frees_all_that_is_held_beside_robust_pthread_mutexes) {
    test_heap a = test_heap_new(SIZE, false), other = test_heap_new(SIZE, false);
    for (uint64_t seed = 0, seeds = test_deaths_are_noticed() ? 20 : 0; seed < seeds; seed++) {
        stage *on = new_stage(a.heap);
        init_robust(&on->robust[0], PTHREAD_PRIO_NONE);
        init_robust(&on->robust[1], PTHREAD_PRIO_INHERIT); /* its links have a bit set */
        if (test_child_start(on->children, false)) {
            opal_offset block;
            shuffle(a.heap, on, seed);
            require(opal_heap_alloc(other.heap, 1, 0, &block) == OPAL_OK);
            await_kill(on);
        }
        await_ready(on, 0);
        test_child_kill(on->children);

        unsigned held = shuffle(NULL, NULL, seed);
        for (int i = 0; i < MUTEXES; i++, held >>= 1)
            ck_assert_int_eq(test_heap_finds_death(a.heap, on->mutexes + i), held & 1);
        for (int i = 0; i < 2; i++, held >>= 1) {
            ck_assert_int_eq(pthread_mutex_trylock(&on->robust[i]), held & 1 ? EOWNERDEAD : 0);
            pthread_mutex_unlock(&on->robust[i]);
        }
    }
    test_heap_close(&other);
    test_heap_close(&a);
}
END_TEST

/* It fails if it finds another inside, unless it is told that one has died. */
static void start_worker(opal_heap *heap, stage *on, int number, bool contained) {
    on->rounds[number] = 0;
    if (!test_child_start(&on->children[number], contained))
        return;
    for (;; on->rounds[number]++) {
        bool died = lock(heap, on->mutexes);
        require(!atomic_exchange(&on->inside, number + 1) || died);
        on->repairs += died;
        opal_offset block;
        require(!opal_heap_alloc(heap, 16, 0, &block) && !opal_heap_free(heap, block));
        require(atomic_exchange(&on->inside, 0) == number + 1);
        unlock(heap, on->mutexes);
    }
}

static void kill_worker(stage *on, int number) {
    for (int goal = on->rounds[number] + 2; on->rounds[number] < goal;)
        test_child_nap(&on->children[number]);
    test_child_kill(&on->children[number]);
}

START_TEST(random_kills_let_no_two_in_and_hide_no_death) {
    test_heap a = test_heap_new(SIZE, false);
    if (test_deaths_are_noticed() && (!_i || have_namespaces())) {
        stage *on = new_stage(a.heap);
        uint64_t seed = _i;
        int kills = 0, wanted = test_is_long() ? 1000 : 5;
        for (int i = 0; i < CHILDREN; i++)
            start_worker(a.heap, on, i, _i);
        for (; on->repairs < wanted; kills++) {
            int victim = test_random(&seed) % CHILDREN;
            kill_worker(on, victim);
            start_worker(a.heap, on, victim, _i);
        }
        for (int i = 0; i < CHILDREN; i++, kills++)
            kill_worker(on, i);
        ck_assert_int_le(on->repairs, kills);
        ASSERT_OK(opal_heap_check(a.heap));
    }
    test_heap_close(&a);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("heap_mutex_kill");
    TCase *group = test_group(suite, "kills");
    tcase_add_loop_test(group, only_the_holders_death_frees_a_mutex, 0, 2);
    tcase_add_test(group, a_forked_child_does_not_hold_its_parents_mutex);
    tcase_add_loop_test(group, a_childs_death_is_seen_whatever_its_parent_held_at_the_fork, 0, 2);
    tcase_add_test(group, a_death_frees_all_that_is_held_beside_robust_pthread_mutexes);
    tcase_add_loop_test(group, random_kills_let_no_two_in_and_hide_no_death, 0, 2);
    return suite;
}
