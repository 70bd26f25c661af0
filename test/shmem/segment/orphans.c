/* What a killed process leaves, and what a reclaimer must leave alone. */
#include "test/shmem/segment/rig.h"

#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/ptrace.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

enum { SIZE = 5000, UNTRACEABLE = 77, NOBODY = 65534 };

/* Selects a component, and creates and destroys a transient and an unnamed segment. */
static bool live(opal_context *context) {
    opal_segment *made = NULL, *attached = NULL, *unnamed = NULL;
    int fd;
    bool right = !opal_segment_create(context, NULL, SIZE, &made) &&
                 !opal_segment_attach(context, opal_segment_describe(made), 0, &attached) &&
                 !opal_segment_create_unnamed(context, SIZE, &unnamed, &fd);
    opal_segment_detach(made);
    opal_segment_detach(attached);
    opal_segment_detach(unnamed);
    return right;
}

static bool live_unnamed(opal_context *context) {
    opal_segment *segment;
    int fd;
    return !opal_segment_create_unnamed(context, SIZE, &segment, &fd);
}

/*
 * Runs `life` in a child, and holds it at the start of its system call number `calls`. Returns 0 if
 * it ends sooner, having succeeded.
 */
static pid_t hold_at(opal_context *context, bool (*life)(opal_context *), int calls) {
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (child == 0) {
        if (ptrace(PTRACE_TRACEME, 0, NULL, NULL) != 0)
            _exit(UNTRACEABLE);
        raise(SIGSTOP);
        _exit(life(context) ? EXIT_SUCCESS : EXIT_FAILURE);
    }
    int status = wait_for(child);
    if (WIFEXITED(status)) {
        test_skip("stopping a process at each system call", "ptrace is not allowed");
        exit(EXIT_SUCCESS);
    }
    for (int stops = 0; stops <= 2 * calls && WIFSTOPPED(status); stops++) { /* entry, then exit */
        ck_assert_int_eq(ptrace(PTRACE_SYSCALL, child, NULL, NULL), 0);
        status = wait_for(child);
    }
    if (WIFSTOPPED(status))
        return child;
    ck_assert_int_eq(status, 0);
    return 0;
}

static void kill_child(pid_t child) {
    ck_assert_int_eq(kill(child, SIGKILL), 0);
    ck_assert(WIFSIGNALED(wait_for(child)));
}

/* A context whose manifests are read but whose component is not loaded, so that each child runs the
 * query too. */
static opal_context *unselected_context(int component) {
    opal_context *context = context_for(component);
    const char *value;
    ASSERT_OK(opal_param_get(context, "shmem_mmap_priority", &value));
    return context;
}

START_TEST(a_kill_at_any_system_call_leaves_only_orphans) {
    if (!isolate(""))
        return;
    opal_context *theirs = unselected_context(_i), *ours = context_for(_i);
    int orphans = 0;
    pid_t child;
    for (int calls = 0; (child = hold_at(theirs, live, calls)); calls++) {
        kill_child(child);
        census found;
        take_census(ours, &found);
        ck_assert_int_eq(found.orphans, objects_left());
        ck_assert_int_eq(reclaim(ours), found.orphans);
        ck_assert_int_eq(objects_left(), 0);
        orphans += found.orphans;
    }
    ck_assert_int_gt(orphans, 0);
    ck_assert_int_eq(test_counter(ours, "shmem_base_orphans_reclaimed"), orphans);
    ck_assert_int_eq(objects_left(), 0);
    ck_assert_str_eq(test_log(), "");
    opal_context_destroy(theirs);
    opal_context_destroy(ours);
}
END_TEST

START_TEST(a_reclaimer_at_any_system_call_does_no_harm) {
    if (!isolate(""))
        return;
    opal_context *theirs = unselected_context(_i), *ours = context_for(_i);
    size_t taken = 0;
    pid_t child;
    for (int calls = 0; (child = hold_at(theirs, live, calls)); calls++) {
        taken += reclaim(ours);
        ck_assert_int_eq(ptrace(PTRACE_DETACH, child, NULL, NULL), 0);
        ck_assert_msg(wait_for(child) == 0, "a reclaimer at call %d broke the creator", calls);
        ck_assert_int_eq(objects_left(), 0);
    }
    ck_assert_uint_gt(taken, 0); /* the race was really run */
    opal_context_destroy(theirs);
    opal_context_destroy(ours);
}
END_TEST

START_TEST(an_unnamed_file_never_has_a_name) {
    if (!isolate(""))
        return;
    opal_context *context = context_for(_i);
    ck_assert_uint_eq(reclaim(context), 0); /* the query is over */
    int calls = 0;
    for (pid_t child; (child = hold_at(context, live_unnamed, calls)); calls++) {
        ck_assert_int_eq(objects_left(), 0);
        kill_child(child);
    }
    ck_assert_int_gt(calls, 3);
    opal_context_destroy(context);
}
END_TEST

static bool live_persistent(opal_context *context) {
    opal_segment *segment;
    return !opal_segment_create(context, "kept", SIZE, &segment);
}

START_TEST(a_persistent_segment_is_never_an_orphan) {
    if (!isolate(""))
        return;
    opal_context *context = context_for(_i);
    ck_assert_uint_eq(reclaim(context), 0);
    int whole = 0, half_made = 0;
    pid_t child;
    for (int calls = 0; (child = hold_at(context, live_persistent, calls)); calls++) {
        kill_child(child);
        census found;
        take_census(context, &found);
        ck_assert_int_eq(found.orphans, 0);
        ck_assert_uint_eq(reclaim(context), 0);
        if (objects_left() == 0)
            continue;

        opal_segment *segment;
        opal_status status = opal_segment_open(context, "kept", 0, &segment);
        ck_assert_msg(status == OPAL_OK || status == OPAL_AGAIN, "%s", opal_last_error());
        whole += status == OPAL_OK;
        half_made += status == OPAL_AGAIN;
        opal_segment_detach(segment);
        ASSERT_OK(opal_segment_remove(context, "kept"));
        ck_assert_int_eq(objects_left(), 0);
    }
    ck_assert(whole > 0 && half_made > 0);
    opal_context_destroy(context);
}
END_TEST

START_TEST(two_creators_of_a_name_never_both_succeed) {
    if (!isolate(""))
        return;
    opal_context *theirs = TEST_CONTEXT("shmem_base_hint", component_names[_i]);
    opal_context *ours = test_context(NULL);
    ck_assert_uint_eq(reclaim(theirs), 0);
    pid_t child;
    for (int calls = 0; (child = hold_at(theirs, live_persistent, calls)); calls++) {
        opal_segment *segment;
        opal_status status = opal_segment_create(ours, "kept", SIZE, &segment);
        ck_assert_msg(status == OPAL_OK || status == OPAL_ERR_EXISTS, "%s", opal_last_error());
        ck_assert_int_eq(ptrace(PTRACE_DETACH, child, NULL, NULL), 0);
        ck_assert_int_eq((wait_for(child) == 0) + (status == OPAL_OK), 1);
        opal_segment_detach(segment);
        ASSERT_OK(opal_segment_remove(ours, "kept"));
        ck_assert_int_eq(objects_left(), 0);
    }
    opal_context_destroy(theirs);
    opal_context_destroy(ours);
}
END_TEST

/* Starts a process that creates a segment, hands over its descriptor, and waits to be killed. */
static pid_t start_creator(opal_context *context, opal_segment_descriptor *descriptor) {
    int ends[2];
    ck_assert_int_eq(pipe(ends), 0);
    pid_t child = fork();
    ck_assert_int_ge(child, 0);
    if (child == 0) {
        opal_segment *segment;
        if (opal_segment_create(context, NULL, SIZE, &segment) ||
            write(ends[1], opal_segment_describe(segment), sizeof *descriptor) < 0)
            _exit(EXIT_FAILURE);
        for (;;)
            pause();
    }
    close(ends[1]);
    ck_assert_int_eq(read(ends[0], descriptor, sizeof *descriptor), sizeof *descriptor);
    close(ends[0]);
    return child;
}

START_TEST(two_processes_share_a_segment) {
    opal_context *context = context_for(_i);
    opal_segment *segment, *theirs;
    ASSERT_OK(opal_segment_create(context, NULL, SIZE, &segment));
    char *last = (char *)opal_segment_address(segment) + SIZE - 1;
    for (int round = 1; round <= 2; round++) { /* the first child's leaving takes nothing away */
        pid_t child = fork();
        if (child == 0) {
            opal_segment_descriptor descriptor = *opal_segment_describe(segment);
            opal_segment_detach(segment);
            if (opal_segment_attach(test_context(NULL), &descriptor, 0, &theirs))
                _exit(EXIT_FAILURE);
            ((char *)opal_segment_address(theirs))[SIZE - 1]++;
            opal_segment_detach(theirs);
            _exit(EXIT_SUCCESS);
        }
        ck_assert_int_eq(wait_for(child), 0);
        ck_assert_int_eq(*last, round);
    }
    opal_segment_detach(segment);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_survivor_keeps_a_segment_and_takes_it_along) {
    if (!isolate(""))
        return;
    opal_context *context = context_for(_i);
    opal_segment_descriptor descriptor;
    opal_segment *first, *second;
    pid_t creator = start_creator(context, &descriptor);
    census found;
    take_census(context, &found);
    ck_assert(found.segments == 1 && found.orphans == 0);
    ck_assert_int_eq(found.last.creator, creator);
    ck_assert_uint_eq(found.last.user, geteuid());
    ck_assert_uint_eq(found.last.size, SIZE);
    ck_assert_int_eq(found.last.kind, OPAL_SEGMENT_TRANSIENT);

    ASSERT_OK(opal_segment_attach(context, &descriptor, OPAL_SEGMENT_READ_ONLY, &first));
    kill_child(creator);
    ck_assert_uint_eq(reclaim(context), 0);
    ASSERT_OK(opal_segment_attach(context, &descriptor, 0, &second));
    opal_segment_detach(second);
    opal_segment_detach(first);
    ck_assert_int_eq(objects_left(), 0);

    kill_child(start_creator(context, &descriptor));
    ASSERT_STATUS(opal_segment_attach(context, &descriptor, 0, &first), OPAL_ERR_NOT_FOUND);
    opal_context_destroy(context);
}
END_TEST

/* The reclaimer is process 1 of a PID namespace, in which the owner's id means nothing. */
START_TEST(an_owner_in_another_pid_namespace_is_alive) {
    if (!isolate(""))
        return;
    opal_context *context = context_for(_i);
    opal_segment *segment, *attached;
    ASSERT_OK(opal_segment_create(context, NULL, SIZE, &segment));
    pid_t child = fork();
    if (child == 0) {
        size_t removed;
        int status = -1;
        if (unshare(CLONE_NEWPID) != 0)
            _exit(EXIT_FAILURE);
        if (fork() == 0) {
            opal_segment_detach(segment); /* a forked child's detach takes nothing away either */
            _exit(getpid() != 1 || opal_segment_reclaim(context, &removed) || removed);
        }
        wait(&status);
        _exit(status != 0);
    }
    ck_assert_int_eq(wait_for(child), 0);
    ASSERT_OK(opal_segment_attach(context, opal_segment_describe(segment), 0, &attached));
    opal_segment_detach(attached);
    opal_segment_detach(segment);
    opal_context_destroy(context);
}
END_TEST

START_TEST(what_only_resembles_a_segment_is_left_alone) {
    if (!isolate(""))
        return;
    static const char *const files[] = {"/dev/shm/precious", "/dev/shm/opal-mmap-",
                                        "/dev/shm/opal-mmap-t", "/dev/shm/opal-mmap-test",
                                        "/dev/shm/opal-posix-t0123456789abcdef01234567.saved"};
    for (size_t i = 0; i < sizeof files / sizeof *files; i++)
        ck_assert_int_eq(mknod(files[i], S_IFREG | 0600, 0), 0);
    ck_assert_int_eq(symlink("precious", "/dev/shm/opal-mmap-t0123456789abcdef01234567"), 0);
    ck_assert_int_eq(mkfifo("/dev/shm/opal-posix-t0123456789abcdef01234567", 0600), 0);
    ck_assert_int_ge(shmget(0x0ba10001, 4096, IPC_CREAT | 0600), 0);
    ck_assert_int_ge(shmget(0x0ba10002, 4096 + 1453, IPC_CREAT | 0640), 0);
    ck_assert_int_ge(shmget(IPC_PRIVATE, 4096 + 1453, IPC_CREAT | 0600), 0);

    opal_context *context = test_context(NULL);
    census found;
    take_census(context, &found);
    ck_assert_int_eq(found.segments, 0);
    ck_assert_uint_eq(reclaim(context), 0);
    ck_assert_int_eq(objects_left(), 10);
    opal_context_destroy(context);
}
END_TEST

START_TEST(users_keep_to_their_own) {
    if (geteuid() != 0) {
        test_skip("segments of two users", "that needs root");
        return;
    }
    if (!isolate(""))
        return;
    opal_context *context = context_for(_i);
    opal_segment *roots, *theirs;
    ASSERT_OK(opal_segment_create(context, "name", SIZE, &roots));
    if (seteuid(NOBODY) != 0) {
        test_skip("segments of two users", "this user namespace has only one");
        exit(EXIT_SUCCESS);
    }
    census found;
    take_census(context, &found);
    ck_assert(found.segments == 1 && found.last.user == 0);
    ASSERT_CONTAINS(found.problem, "Permission denied");
    ASSERT_STATUS(opal_segment_attach(context, opal_segment_describe(roots), 0, &theirs),
                  OPAL_ERR_PERMISSION);
    ASSERT_STATUS(opal_segment_remove(context, "name"), OPAL_ERR_NOT_FOUND);
    ASSERT_OK(opal_segment_create(context, "name", SIZE, &theirs));
    opal_segment_detach(theirs);
    ASSERT_OK(opal_segment_remove(context, "name"));

    /* An orphan of theirs, as a kill leaves one. Not even root takes it. */
    if (_i == SYSV)
        ck_assert_int_ge(shmget(0x0ba10001, 4096 + 1453, IPC_CREAT | 0600), 0);
    else
        kill_child(start_creator(context, &(opal_segment_descriptor){{0}}));
    ck_assert_int_eq(seteuid(0), 0);
    ck_assert_uint_eq(reclaim(context), 0);
    ck_assert_int_eq(seteuid(NOBODY), 0);
    ck_assert_uint_eq(reclaim(context), 1);
    ck_assert_int_eq(seteuid(0), 0);
    opal_segment_detach(roots);
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("segment_orphans");
    TCase *group = test_group(suite, "orphans");
    tcase_add_loop_test(group, a_kill_at_any_system_call_leaves_only_orphans, 0, COMPONENTS);
    tcase_add_loop_test(group, a_reclaimer_at_any_system_call_does_no_harm, 0, COMPONENTS);
    tcase_add_loop_test(group, an_unnamed_file_never_has_a_name, 0, SYSV);
    tcase_add_loop_test(group, a_persistent_segment_is_never_an_orphan, 0, COMPONENTS);
    tcase_add_loop_test(group, two_creators_of_a_name_never_both_succeed, 0, COMPONENTS);
    tcase_add_loop_test(group, two_processes_share_a_segment, 0, COMPONENTS);
    tcase_add_loop_test(group, a_survivor_keeps_a_segment_and_takes_it_along, 0, COMPONENTS);
    tcase_add_loop_test(group, an_owner_in_another_pid_namespace_is_alive, 0, COMPONENTS);
    tcase_add_test(group, what_only_resembles_a_segment_is_left_alone);
    tcase_add_loop_test(group, users_keep_to_their_own, 0, COMPONENTS);
    return suite;
}
