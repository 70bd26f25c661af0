/* Processes that are killed or stopped inside heap calls. */
#include "test/shmem/heap/support.h"

#include "mca/shmem/heap/format.h"
#include "test/shmem/heap/children.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 8 * 1024 * 1024, SLOTS = 32, MOST_WORKERS = 3 };

static unsigned log_length(const test_heap *a) {
    return heap_log_length(((heap_header *)a->bytes)->progress);
}

/* ---- Workers, which call the heap until they are killed ---- */

/* This is in shared memory. A block is in its slot only while it is allocated and filled. */
typedef struct worker {
    test_child process;
    atomic_bool calling;
    _Atomic uint64_t calls;
    _Atomic opal_offset slots[SLOTS];
    char root[24];
} worker;

static worker *new_workers(void) {
    worker *workers = mmap(NULL, MOST_WORKERS * sizeof *workers, PROT_READ | PROT_WRITE,
                           MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    ck_assert_ptr_ne(workers, MAP_FAILED);
    for (int i = 0; i < MOST_WORKERS; i++)
        snprintf(workers[i].root, sizeof workers[i].root, "worker %d", i);
    return workers;
}

/* A block's first byte is its size, and so are all the others. */
static bool is_intact(opal_heap *heap, opal_offset block) {
    const unsigned char *bytes = opal_heap_address(heap, block);
    return !bytes || (*bytes && test_all_are(bytes, *bytes, *bytes));
}

#define CALL(self, call)                                                      \
    do {                                                                      \
        atomic_store_explicit(&(self)->calling, true, memory_order_release);  \
        require((call) == OPAL_OK);                                           \
        atomic_store_explicit(&(self)->calling, false, memory_order_release); \
    } while (0)

static _Noreturn void work(worker *self, opal_heap *heap, uint64_t seed) {
    for (;; self->calls++) {
        uint64_t dice = test_random(&seed);
        _Atomic opal_offset *slot = &self->slots[dice % SLOTS];
        opal_offset block = atomic_exchange(slot, 0);
        require(is_intact(heap, block));
        if (!block) {
            size_t size = 1 + (dice >> 8) % 255, alignment = (size_t)1 << (dice >> 20) % 8;
            CALL(self, opal_heap_alloc(heap, size, alignment, &block));
            memset(opal_heap_address(heap, block), (int)size, size);
            *slot = block;
            continue;
        }
        if (dice >> 61 == 0)
            CALL(self, opal_heap_publish(heap, self->root, block, &block));
        CALL(self, opal_heap_free(heap, block));
    }
}

static void start(worker *self, opal_heap *heap, bool contained, uint64_t seed) {
    self->calls = 0;
    if (test_child_start(&self->process, contained))
        work(self, heap, seed);
}

static void wait_for_calls(const worker *self, uint64_t more) {
    for (uint64_t goal = self->calls + more; self->calls < goal;)
        test_child_nap(&self->process);
}

static void end(const worker *self) {
    test_child_kill(&self->process);
}

static void clear_after(worker *dead, opal_heap *heap) {
    opal_offset root;
    opal_status status = opal_heap_unpublish(heap, dead->root, &root);
    ck_assert(status == OPAL_OK || status == OPAL_ERR_NOT_FOUND);
    for (int i = 0; i <= SLOTS; i++) {
        opal_offset block = i < SLOTS ? atomic_exchange(&dead->slots[i], 0) : root;
        ck_assert(is_intact(heap, block));
        ASSERT_OK(opal_heap_free(heap, block));
    }
}

static const struct {
    int workers;
    bool debug, contained;
} crews[] = {{1, false, false}, {1, true, false}, {3, false, false}, {3, false, true}};

START_TEST(random_kills_leave_a_sound_heap) {
    int count = crews[_i].workers;
    test_heap a = test_heap_new(SIZE, crews[_i].debug), b = test_heap_attach(&a, 0);
    if (test_deaths_are_noticed() && (!crews[_i].contained || have_namespaces())) {
        worker *workers = new_workers();
        uint64_t seed = _i, kills = 0, inside = 0, wanted = test_is_long() ? 1000 : 20;
        for (int i = 0; i < count; i++)
            start(&workers[i], b.heap, crews[_i].contained, test_random(&seed));

        for (; inside < wanted || test_heap_usage(a.heap).recoveries == 0; kills++) {
            worker *victim = &workers[test_random(&seed) % count];
            wait_for_calls(victim, SLOTS);
            usleep(test_random(&seed) % 500);
            end(victim);
            inside += atomic_exchange(&victim->calling, false);
            ASSERT_OK(opal_heap_check(a.heap));
            clear_after(victim, a.heap);
            start(victim, b.heap, crews[_i].contained, test_random(&seed));
        }
        for (int i = 0; i < count; i++, kills++) {
            wait_for_calls(&workers[i], SLOTS);
            end(&workers[i]);
            clear_after(&workers[i], a.heap);
        }

        /* A kill can leak only the block that its victim was allocating or freeing. */
        opal_heap_usage usage = test_heap_usage(a.heap);
        ck_assert_uint_le(usage.blocks, kills);
        printf("%d kills, %d inside a call, %d calls undone\n", (int)kills, (int)inside,
               (int)usage.recoveries);
        fflush(stdout);
    }
    test_heap_close(&b);
    test_heap_close(&a);
}
END_TEST

/* ---- A holder that is stopped ---- */

static bool is_stopped(pid_t pid) {
    char line[256] = "";
    ck_assert(test_read(line, sizeof line - 1, "/proc/%d/stat", pid));
    return strstr(line, ") T ");
}

static void stop_halfway(const worker *self, const test_heap *a) {
    do {
        kill(self->process.pid, SIGCONT);
        wait_for_calls(self, SLOTS);
        kill(self->process.pid, SIGSTOP);
        while (!is_stopped(self->process.pid))
            usleep(100);
    } while (log_length(a) == 0);
}

/* With a robust pthread mutex, the death of the waiter would free the lock: its id is the same. */
START_TEST(only_the_holders_death_frees_the_lock) {
    test_heap a = test_heap_new(SIZE, false);
    if (test_deaths_are_noticed()) {
        bool contained = have_namespaces();
        worker *holder = new_workers(), *waiter = holder + 1;
        start(holder, a.heap, contained, 1);
        stop_halfway(holder, &a);
        start(waiter, a.heap, contained, 2);
        while (!waiter->calling)
            usleep(100);
        usleep(20 * 1000);
        end(waiter);

        test_heap reader = test_heap_attach(&a, OPAL_SEGMENT_READ_ONLY);
        ASSERT_OK(opal_heap_check(reader.heap));
        uint64_t before = test_heap_digest(reader.heap);
        opal_heap *late;
        ASSERT_REFUSED(opal_heap_attach(a.context, a.segment, 0, &late), OPAL_ERR_TIMEOUT,
                       "OPAL_HEAP_RECOVER");

        end(holder);
        ck_assert_uint_eq(test_heap_digest(a.heap), before);
        ck_assert_uint_eq(test_heap_usage(a.heap).recoveries, 1);
        ck_assert_int_eq(test_counter(a.context, "shmem_base_heap_recoveries"), 1);
        test_heap_close(&reader);
    }
    test_heap_close(&a);
}
END_TEST

START_TEST(a_persistent_heap_outlives_all_its_processes) {
    test_heap a = {.context = test_context(NULL)};
    char name[64];
    snprintf(name, sizeof name, "heap-%s", strrchr(test_folder(), '/') + 1);
    ASSERT_OK(opal_segment_create(a.context, name, SIZE, &a.segment));
    a.bytes = opal_segment_address(a.segment);
    ASSERT_OK(opal_heap_create(a.context, a.segment, NULL, &a.heap));
    if (test_deaths_are_noticed()) {
        worker *last = new_workers();
        start(last, a.heap, false, 1);
        stop_halfway(last, &a);
        end(last);
        test_heap_close(&a);

        a = (test_heap){.context = test_context(NULL)};
        ASSERT_OK(opal_segment_open(a.context, name, 0, &a.segment));
        ASSERT_OK(opal_heap_attach(a.context, a.segment, 0, &a.heap));
        ck_assert_uint_eq(test_heap_usage(a.heap).recoveries, 1);
        clear_after(last, a.heap);
    }
    ASSERT_OK(opal_segment_unlink(a.segment));
    test_heap_close(&a);
}
END_TEST

/* ---- A death after each instruction ---- */

enum { SMALL = 24 * 1024, NO_HEAP = 0 };

/* The heap as recovery would leave it if the process in `a` died now. Readers must see the same. */
static uint64_t inheritance(const test_heap *a, test_heap *copy, test_heap *reader) {
    memcpy(copy->bytes, a->bytes, SMALL);
    memset(&((heap_header *)copy->bytes)->lock, 0, sizeof(opal__lock_area));
    opal_heap *seen, *heap;
    uint64_t digest = NO_HEAP;
    opal_status status = opal_heap_attach(reader->context, reader->segment, 0, &seen);
    if (status == OPAL_ERR_NOT_FOUND) {
        ASSERT_OK(opal_heap_create(copy->context, copy->segment, NULL, &heap));
    } else {
        ASSERT_OK(status);
        digest = test_heap_digest(seen);
        ASSERT_OK(opal_heap_attach(copy->context, copy->segment, 0, &heap));
        ck_assert_uint_eq(test_heap_digest(heap), digest);
    }
    ASSERT_OK(opal_heap_check(heap));
    opal_heap_detach(heap);
    opal_heap_detach(seen);
    return digest;
}

typedef struct stepper {
    test_heap a, copy, reader;
    unsigned char deepest[SMALL]; /* the heap when its log was longest */
    unsigned longest_log;
} stepper;

/*
 * Forks a child that the parent single-steps to its end. In the parent, returns how often the
 * recovered heap changed. Returns -1 in the child, and -2 if the child cannot be traced.
 */
static int step_through(stepper *s) {
    pid_t child = fork_bound();
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) || raise(SIGSTOP))
            _exit(77);
        return -1;
    }
    static unsigned char last[SMALL];
    uint64_t digest = inheritance(&s->a, &s->copy, &s->reader);
    int changes = 0, status;
    while (waitpid(child, &status, 0) == child && WIFSTOPPED(status)) {
        if (memcmp(last, s->a.bytes, SMALL) != 0) {
            memcpy(last, s->a.bytes, SMALL);
            uint64_t now = inheritance(&s->a, &s->copy, &s->reader);
            changes += now != digest;
            digest = now;
        }
        if (log_length(&s->a) > s->longest_log) {
            s->longest_log = log_length(&s->a);
            memcpy(s->deepest, last, SMALL);
        }
        ptrace(PTRACE_SINGLESTEP, child, NULL, NULL);
    }
    ck_assert(WIFEXITED(status) && (WEXITSTATUS(status) == 0 || WEXITSTATUS(status) == 77));
    return WEXITSTATUS(status) ? -2 : changes;
}

#define ASSERT_CHANGES(s, call, expected)     \
    do {                                      \
        int changes_ = step_through(s);       \
        if (changes_ == -1)                   \
            _exit(call);                      \
        ck_assert_int_eq(changes_, expected); \
    } while (0)

static void step_through_calls(stepper *s) {
    ASSERT_CHANGES(s, opal_heap_create(s->a.context, s->a.segment, NULL, &s->a.heap), 1);
    ASSERT_OK(opal_heap_attach(s->a.context, s->a.segment, 0, &s->a.heap));
    opal_heap *heap = s->a.heap;
    opal_offset blocks[7], other;
    for (int i = 0; i < 7; i++)
        blocks[i] = test_heap_alloc(heap, 1000);

    /* No neighbour is free; the same, into a list that has a block; both are. */
    ASSERT_CHANGES(s, opal_heap_free(heap, blocks[1]), 1);
    ASSERT_CHANGES(s, opal_heap_free(heap, blocks[3]), 1);
    ASSERT_CHANGES(s, opal_heap_free(heap, blocks[2]), 1);
    ASSERT_CHANGES(s, opal_heap_alloc(heap, 10, 0, &other), 1);
    ASSERT_CHANGES(s, opal_heap_alloc(heap, 10, 1024, &other), 1);
    ASSERT_CHANGES(s, opal_heap_publish(heap, "root", blocks[0], NULL), 1);
    ASSERT_CHANGES(s, opal_heap_publish(heap, "root", blocks[5], &other), 1);
    ASSERT_CHANGES(s, opal_heap_unpublish(heap, "root", NULL), 1);

    /* The process that recovers the heap may die too. */
    ck_assert_uint_gt(s->longest_log, 10);
    memcpy(s->a.bytes, s->deepest, SMALL);
    memset(&((heap_header *)s->a.bytes)->lock, 0, sizeof(opal__lock_area));
    ASSERT_CHANGES(s, opal_heap_free(heap, blocks[6]), 1);
    ck_assert_uint_eq(test_heap_usage(heap).recoveries, 1);
}

START_TEST(a_call_takes_effect_at_one_instruction) {
    static stepper s;
    s = (stepper){.a = test_heap_blank(SMALL, _i), .copy = test_heap_blank(SMALL, _i)};
    s.reader = test_heap_map(&s.copy, OPAL_SEGMENT_READ_ONLY);
    int changes = step_through(&s);
    if (changes == -1)
        _exit(0);
    if (changes == -2)
        test_skip("a death after each instruction", "ptrace is not allowed");
    else
        step_through_calls(&s);
    test_heap_close(&s.reader);
    test_heap_close(&s.copy);
    test_heap_close(&s.a);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("heap_kill");
    TCase *group = test_group(suite, "kills");
    tcase_add_loop_test(group, random_kills_leave_a_sound_heap, 0, sizeof crews / sizeof *crews);
    tcase_add_test(group, only_the_holders_death_frees_the_lock);
    tcase_add_test(group, a_persistent_heap_outlives_all_its_processes);
    /* Stepping never gets through a load-linked, store-conditional pair, or a sanitizer's code. */
#ifdef __x86_64__
    const char *sanitizer = getenv("SANITIZER");
    if (!sanitizer || !*sanitizer)
        tcase_add_loop_test(group, a_call_takes_effect_at_one_instruction, 0, 2);
    else
#endif
        test_skip("a death after each instruction", "it needs x86-64 code with no sanitizer");
    return suite;
}
