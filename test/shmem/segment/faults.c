/* Segments when space is short, settings are wrong, or what they find is not what they left. */
#include "test/shmem/segment/rig.h"

#include "opal/util/hash.h"

#include <fcntl.h>
#include <limits.h>
#include <linux/magic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/shm.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/vfs.h>
#include <unistd.h>

enum { SIZE = 5000, MIB = 1 << 20 };

#define DIRECTORY "shmem_mmap_backing_file_base_dir"

static opal_context *context_in(const char *directory) {
    return TEST_CONTEXT("shmem", "mmap", DIRECTORY, directory);
}

static void expect_component(opal_context *context, size_t size, const char *component) {
    opal_segment *segment;
    ASSERT_OK(opal_segment_create(context, NULL, size, &segment));
    ck_assert_str_eq(opal_segment_component(segment), component);
    memset(opal_segment_address(segment), 1, size);
    opal_segment_detach(segment);
}

static opal_verdict verdict_of(opal_context *context, int component) {
    opal_description *description;
    ASSERT_OK(opal_context_describe(context, "shmem", &description));
    opal_verdict verdict = OPAL_VERDICT_NONE;
    for (const opal_framework_info *at = description->frameworks; at; at = at->next)
        for (const opal_component_info *one = at->components; one; one = one->next)
            if (strcmp(one->name, component_names[component]) == 0)
                verdict = one->verdict;
    opal_description_destroy(description);
    return verdict;
}

static void fill_dev_shm(void) {
    static const char block[4096];
    int fd = open("/dev/shm/filler", O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    while (write(fd, block, sizeof block) > 0)
        continue;
    ck_assert_int_eq(errno, ENOSPC);
    close(fd);
}

/* ---- Mocks of the C library, for systems that a test cannot count on ---- */

static bool pretend_nfs, pretend_no_memfd;

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's names are reserved
__attribute__((visibility("default"))) int statfs(const char *path, struct statfs *system) {
    int fd = open(path, O_PATH | O_CLOEXEC), result = fstatfs(fd, system);
    close(fd);
    if (pretend_nfs)
        system->f_type = NFS_SUPER_MAGIC;
    return result;
}

__attribute__((visibility("default"))) int memfd_create(const char *name, unsigned flags) {
    errno = ENOSYS;
    return pretend_no_memfd ? -1 : (int)syscall(SYS_memfd_create, name, flags);
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

/* ---- Space ---- */

START_TEST(space_is_reserved_at_creation) {
    if (!isolate("size=1m"))
        return;
    opal_context *context = context_for(_i);
    opal_segment *segment;
    ASSERT_OK(opal_segment_create(context, NULL, MIB / 2, &segment));
    fill_dev_shm();
    memset(opal_segment_address(segment), 1, MIB / 2); /* no SIGBUS */
    opal_segment_detach(segment);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_small_tmpfs_gives_the_next_component_a_turn) {
    if (!isolate("size=1m"))
        return;
    opal_context *context = test_context(NULL);
    expect_component(context, SIZE, "mmap");
    ck_assert_int_eq(verdict_of(context, SYSV), OPAL_VERDICT_OUTRANKED);
    expect_component(context, MIB, "sysv");
    expect_component(context, SIZE, "mmap");

    opal_segment *segment;
    int fd;
    ASSERT_OK(opal_segment_create_unnamed(context, MIB, &segment, &fd));
    ck_assert_str_eq(opal_segment_component(segment), "mmap"); /* as a memfd */
    close(fd);
    opal_segment_detach(segment);
    ck_assert_int_eq(objects_left(), 0);
    ck_assert_str_eq(test_log(), "");
    opal_context_destroy(context);
}
END_TEST

START_TEST(sysv_keeps_no_persistent_segment_that_the_kernel_would_remove) {
    if (!isolate("size=1m") || !set_limit("shm_rmid_forced", "1"))
        return;
    opal_context *context = TEST_CONTEXT("shmem_base_hint", "sysv"), *alone = context_for(SYSV);
    expect_component(context, SIZE, "sysv");
    opal_segment *segment;
    ASSERT_REFUSED(opal_segment_create(alone, "kept", SIZE, &segment), OPAL_ERR_UNSUPPORTED,
                   "kernel.shm_rmid_forced");
    ASSERT_OK(opal_segment_create(context, "kept", SIZE, &segment));
    ck_assert_str_eq(opal_segment_component(segment), "mmap");
    opal_segment_detach(segment);
    ASSERT_OK(opal_segment_open(context, "kept", 0, &segment));
    opal_segment_detach(segment);
    ck_assert_str_eq(test_log(), "");
    opal_context_destroy(context);
    opal_context_destroy(alone);
}
END_TEST

START_TEST(no_room_anywhere_names_size_places_and_remedies) {
    if (!isolate("size=1m") || !set_limit("shmmax", "200000"))
        return;
    opal_context *context = TEST_CONTEXT("shmem_base_hint", "sysv");
    expect_component(context, SIZE, "sysv");
    expect_component(context, MIB / 2, "mmap");

    static const char *const parts[] = {"2097152 bytes", "/dev/shm has 1048576 bytes free",
                                        DIRECTORY,       "--shm-size",
                                        "200000 bytes",  "kernel.shmmax"};
    opal_segment *segment;
    ASSERT_STATUS(opal_segment_create(context, "big", 2 * MIB, &segment), OPAL_ERR_NO_SPACE);
    for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
        ASSERT_CONTAINS(opal_last_error(), parts[i]);
    ck_assert_int_eq(objects_left(), 0);
    opal_context_destroy(context);
}
END_TEST

START_TEST(full_tables_are_a_lack_of_space) {
    if (!isolate("nr_inodes=2") || !set_limit("shmmni", "1"))
        return;
    opal_context *context = context_for(_i);
    opal_segment *first, *second;
    ASSERT_OK(opal_segment_create(context, NULL, SIZE, &first));
    ASSERT_REFUSED(opal_segment_create(context, NULL, SIZE, &second), OPAL_ERR_NO_SPACE,
                   _i == SYSV ? "kernel.shmmni" : "/dev/shm");
    opal_segment_detach(first);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_full_component_steps_back_but_still_serves) {
    if (!isolate("size=1m"))
        return;
    opal_context *context = test_context(NULL);
    opal_segment *segment, *attached;
    ASSERT_OK(opal_segment_create(context, NULL, SIZE, &segment));
    opal_context_destroy(context);
    fill_dev_shm();
    ck_assert_int_eq(mknod("/dev/shm/opal-mmap-t0123456789abcdef01234567", S_IFREG | 0600, 0), 0);

    context = test_context(NULL);
    expect_component(context, SIZE, "sysv");
    ck_assert_int_ne(verdict_of(context, MMAP), OPAL_VERDICT_SELECTED);
    ASSERT_OK(opal_segment_attach(context, opal_segment_describe(segment), 0, &attached));
    ck_assert_uint_eq(reclaim(context), 1);
    opal_segment_detach(attached);
    opal_segment_detach(segment);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_file_size_limit_raises_no_signal) {
    opal_context *context = test_context(NULL);
    ck_assert_int_eq(setrlimit(RLIMIT_FSIZE, &(struct rlimit){MIB, MIB}), 0);
    expect_component(context, MIB, "sysv");
    opal_context_destroy(context);
}
END_TEST

START_TEST(more_than_the_machine_has_is_not_tried) {
    if (!isolate("size=0")) /* no limit */
        return;
    opal_context *context = context_for(_i);
    opal_segment *segment;
    int fd;
    ASSERT_REFUSED(opal_segment_create_unnamed(context, (size_t)1 << 50, &segment, &fd),
                   OPAL_ERR_NO_SPACE, "of memory and swap");
    ck_assert_int_eq(fd, -1);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_lack_of_file_descriptors_leaves_nothing) {
    if (!isolate(""))
        return;
    opal_context *context = context_for(_i);
    ck_assert_uint_eq(reclaim(context), 0);
    struct rlimit before;
    int next_fd = open("/", O_PATH | O_CLOEXEC);
    ck_assert(close(next_fd) == 0 && getrlimit(RLIMIT_NOFILE, &before) == 0);
    for (int spare = 0; spare <= 2; spare++) {
        opal_segment *made, *attached = NULL;
        setrlimit(RLIMIT_NOFILE, &(struct rlimit){next_fd + spare, before.rlim_max});
        opal_status status = opal_segment_create(context, NULL, SIZE, &made);
        if (!status)
            status = opal_segment_attach(context, opal_segment_describe(made), 0, &attached);
        ASSERT_CONTAINS(status ? opal_last_error() : "done", spare < 2 ? strerror(EMFILE) : "done");
        opal_segment_detach(made);
        opal_segment_detach(attached);
        setrlimit(RLIMIT_NOFILE, &before);
        ck_assert_int_eq(objects_left(), 0);
    }
    opal_context_destroy(context);
}
END_TEST

START_TEST(an_unnamed_file_that_needs_a_name_loses_it_at_once) {
    if (!isolate(""))
        return;
    pretend_no_memfd = true;
    opal_context *context = context_for(POSIX);
    opal_segment *made, *attached;
    int fd;
    ASSERT_OK(opal_segment_create_unnamed(context, SIZE, &made, &fd));
    struct stat file, directory;
    ck_assert(fstat(fd, &file) == 0 && stat("/dev/shm", &directory) == 0 &&
              file.st_dev == directory.st_dev);
    ck_assert_int_eq(objects_left(), 0);
    ASSERT_OK(opal_segment_attach_unnamed(context, opal_segment_describe(made), fd, 0, &attached));
    opal_segment_detach(attached);

    ck_assert_int_eq(ftruncate(fd, file.st_size - 1), 0);
    ASSERT_STATUS(
        opal_segment_attach_unnamed(context, opal_segment_describe(made), fd, 0, &attached),
        OPAL_ERR_DAMAGED);
    opal_segment_detach(made);
    close(fd);
    opal_context_destroy(context);
}
END_TEST

/* ---- Settings ---- */

START_TEST(mmap_declines_a_bad_directory_with_a_warning) {
    char missing[PATH_MAX];
    snprintf(missing, sizeof missing, "%s/missing", test_folder());
    const char *const directories[] = {missing, "", "/dev/null"};
    opal_context *context = TEST_CONTEXT(DIRECTORY, directories[_i]);
    expect_component(context, SIZE, "posix");
    ck_assert_int_eq(verdict_of(context, MMAP), OPAL_VERDICT_DECLINED);
    const char *log = test_log();
    ASSERT_CONTAINS(log, DIRECTORY);
    ASSERT_CONTAINS(log, directories[_i]);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_query_finds_out_that_dev_shm_is_read_only) {
    if (!isolate(""))
        return;
    ck_assert_int_eq(mount("none", "/dev/shm", NULL, MS_REMOUNT | MS_RDONLY, ""), 0);
    opal_context *context = test_context(NULL);
    expect_component(context, SIZE, "sysv");
    ck_assert_int_eq(verdict_of(context, MMAP), OPAL_VERDICT_DECLINED);
    ck_assert_int_eq(verdict_of(context, POSIX), OPAL_VERDICT_DECLINED);
    ASSERT_CONTAINS(test_log(), "Read-only");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_descriptor_holds_the_whole_path_or_is_not_made) {
    char deep[250] = {0};
    memset(deep, 'd', sizeof deep - 1);
    ck_assert(chdir(test_folder()) == 0 && mkdir("a b", 0700) == 0 && mkdir(deep, 0700) == 0);
    opal_context *relative = context_in("a b"), *other = test_context(NULL),
                 *far = context_in(deep);
    opal_segment *segment, *attached;
    ASSERT_REFUSED(opal_segment_create(far, NULL, SIZE, &segment), OPAL_ERR_SETTING,
                   "shorter path");

    ASSERT_OK(opal_segment_create(relative, NULL, SIZE, &segment));
    ck_assert_int_eq(chdir("/"), 0);
    ASSERT_OK(opal_segment_attach(other, opal_segment_describe(segment), 0, &attached));
    opal_segment_detach(segment);
    opal_segment_detach(attached);
    opal_context_destroy(relative);
    opal_context_destroy(other);
    opal_context_destroy(far);
}
END_TEST

START_TEST(mmap_warns_of_a_network_file_system) {
    pretend_nfs = true;
    opal_context *context = TEST_CONTEXT("shmem_mmap_enable_nfs_warning", _i ? "true" : "false");
    expect_component(context, SIZE, "mmap");
    const char *log = test_log();
    if (_i)
        ASSERT_CONTAINS(log, "/dev/shm is on a network file system (NFS)");
    else
        ck_assert_str_eq(log, "");
    opal_context_destroy(context);
}
END_TEST

START_TEST(attaching_loads_a_loser_but_not_what_is_excluded) {
    opal_context *sysv = context_for(SYSV), *any = test_context(NULL);
    opal_context *without = TEST_CONTEXT("shmem", "^sysv");
    opal_segment *segment, *attached;
    ASSERT_OK(opal_segment_create(sysv, NULL, SIZE, &segment));
    ASSERT_REFUSED(opal_segment_attach(without, opal_segment_describe(segment), 0, &attached),
                   OPAL_ERR_SETTING, "excluded");
    ASSERT_OK(opal_segment_attach(any, opal_segment_describe(segment), 0, &attached));
    expect_component(any, SIZE, "mmap");
    opal_segment_detach(attached);
    opal_segment_detach(segment);
    opal_context_destroy(sysv);
    opal_context_destroy(any);
    opal_context_destroy(without);
}
END_TEST

/* ---- What is found ---- */

START_TEST(read_only_is_enforced_by_the_system) {
    opal_context *context = context_for(_i);
    opal_segment *segment, *reader;
    ASSERT_OK(opal_segment_create(context, NULL, SIZE, &segment));
    ASSERT_OK(opal_segment_attach(context, opal_segment_describe(segment), OPAL_SEGMENT_READ_ONLY,
                                  &reader));
    int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);
    ck_assert_int_eq(read(zeros, opal_segment_address(segment), 1), 1);
    ck_assert(read(zeros, opal_segment_address(reader), 1) < 0 && errno == EFAULT);
    close(zeros);
    opal_segment_detach(reader);
    opal_segment_detach(segment);
    opal_context_destroy(context);
}
END_TEST

START_TEST(the_mode_is_0600_whatever_the_umask_and_files_close_on_exec) {
    if (!isolate(""))
        return;
    opal_context *context = context_for(_i / 2);
    ck_assert_uint_eq(reclaim(context), 0);
    int next_fd = open("/", O_PATH | O_CLOEXEC);
    close(next_fd);
    umask(_i % 2 ? 0 : 0777);
    opal_segment *segment;
    ASSERT_OK(opal_segment_create(context, NULL, SIZE, &segment));
    ck_assert_int_ne(fcntl(next_fd, F_GETFD), 0); /* not open, or with the flag */
    struct stat file;
    struct shmid_ds table;
    if (_i / 2 == SYSV)
        ck_assert(shmctl(shmctl(0, SHM_INFO, &table), SHM_STAT, &table) >= 0 &&
                  (table.shm_perm.mode & 0777) == 0600);
    else
        ck_assert(fstat(next_fd, &file) == 0 && (file.st_mode & 0777) == 0600);
    opal_segment_detach(segment);
    ck_assert_int_eq(fcntl(next_fd, F_GETFD), -1);
    opal_context_destroy(context);
}
END_TEST

/* In two new IPC namespaces the same steps give the same SysV id. */
START_TEST(a_descriptor_from_another_container_is_refused) {
    opal_context *contexts[2];
    opal_segment *segments[2], *attached;
    for (int i = 0; i < 2; i++) {
        if (!isolate(""))
            exit(EXIT_SUCCESS);
        contexts[i] = context_for(_i);
        ASSERT_OK(opal_segment_create(contexts[i], "same", SIZE, &segments[i]));
    }
    ASSERT_REFUSED(
        opal_segment_attach(contexts[1], opal_segment_describe(segments[0]), 0, &attached),
        OPAL_ERR_NOT_FOUND, "another segment is in its place");
    for (int i = 0; i < 2; i++) {
        opal_segment_detach(segments[i]);
        opal_context_destroy(contexts[i]);
    }
}
END_TEST

/* Where mmap keeps a persistent segment in the test's directory. */
static const char *path_of(const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/opal-mmap-p%u-%s", test_folder(), geteuid(), name);
    return path;
}

START_TEST(a_link_or_a_pipe_under_a_name_is_not_used) {
    opal_context *context = context_in(test_folder());
    opal_segment *segment;
    ck_assert(chdir(test_folder()) == 0 && symlink("target", path_of("link")) == 0);
    ASSERT_STATUS(opal_segment_create(context, "link", SIZE, &segment), OPAL_ERR_PERMISSION);
    ASSERT_REFUSED(opal_segment_open(context, "link", 0, &segment), OPAL_ERR_PERMISSION,
                   "symbolic link");
    ck_assert_int_ne(access("target", F_OK), 0);

    ck_assert_int_eq(mkfifo(path_of("pipe"), 0600), 0);
    ASSERT_STATUS(opal_segment_open(context, "pipe", OPAL_SEGMENT_READ_ONLY, &segment),
                  OPAL_ERR_PERMISSION);

    ASSERT_OK(opal_segment_create(context, "theirs", SIZE, &segment));
    opal_segment_detach(segment);
    if (chown(path_of("theirs"), geteuid() + 1, -1) == 0)
        ASSERT_STATUS(opal_segment_open(context, "theirs", 0, &segment), OPAL_ERR_PERMISSION);
    else
        test_skip("another user's file under a name", "that needs root");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_short_or_damaged_file_is_refused_and_can_be_removed) {
    opal_context *context = context_in(test_folder());
    opal_segment *segment;
    ASSERT_OK(opal_segment_create(context, "cut", SIZE, &segment));
    opal_segment_descriptor descriptor = *opal_segment_describe(segment);
    opal_segment_detach(segment);

    int fd = open(path_of("cut"), O_RDWR | O_CLOEXEC);
    const off_t lengths[] = {lseek(fd, 0, SEEK_END) - 1, 100};
    if (_i < 2)
        ck_assert_int_eq(ftruncate(fd, lengths[_i]), 0);
    else
        ck_assert_int_eq(pwrite(fd, "\xff", 1, 17), 1); /* in the size */
    close(fd);
    ASSERT_STATUS(opal_segment_attach(context, &descriptor, 0, &segment), OPAL_ERR_DAMAGED);
    ASSERT_REFUSED(opal_segment_open(context, "cut", 0, &segment), OPAL_ERR_DAMAGED,
                   _i < 2 ? "cut short" : "label is damaged");
    ck_assert_uint_eq(reclaim(context), 0);
    ASSERT_OK(opal_segment_remove(context, "cut"));
    opal_context_destroy(context);
}
END_TEST

/* ---- Stored formats ---- */

START_TEST(the_samples_of_format_1_open) {
    static char text[OPAL_SEGMENT_TEXT_SIZE + 1], bytes[8192];
    const char *samples = "test/shmem/segment/samples", *source = getenv("SOURCE");
    ck_assert(test_read(text, sizeof text - 1, "%s/%s/segment-descriptor-1.txt", source, samples));
    size_t length = test_read(bytes, sizeof bytes, "%s/%s/segment-1.bin", source, samples);
    int copy = open(path_of("sample"), O_WRONLY | O_CREAT | O_CLOEXEC, 0600);
    ck_assert(write(copy, bytes, length) == (ssize_t)length && close(copy) == 0);

    opal_context *context = context_in(test_folder());
    opal_segment *segment;
    ASSERT_OK(opal_segment_open(context, "sample", 0, &segment));
    ck_assert_uint_eq(opal_segment_size(segment), 16);
    ck_assert_str_eq(opal_segment_address(segment), "a stored sample");

    /* The descriptor is of that segment, in a directory that no longer exists. */
    opal_segment_descriptor descriptor;
    ASSERT_OK(opal_segment_descriptor_parse(text, &descriptor));
    ck_assert_mem_eq(descriptor.bytes + 12, opal_segment_describe(segment)->bytes + 12, 52);
    opal_segment_detach(segment);
    ASSERT_REFUSED(opal_segment_attach(context, &descriptor, 0, &segment), OPAL_ERR_NOT_FOUND,
                   "shmem/mmap, /tmp/libopal-sample/opal-mmap-p0-sample");
    opal_context_destroy(context);
}
END_TEST

/* The two names have one key for user 0, which isolate() makes us. */
START_TEST(sysv_keys_stay_put_and_a_collision_loses_nothing) {
    ck_assert_uint_eq(opal__hash32("foobar", 6), 0xbf9cf968);
    if (!isolate(""))
        return;
    opal_context *context = context_for(SYSV);
    opal_segment *segment;
    ASSERT_OK(opal_segment_create(context, "n162789", SIZE, &segment));
    opal_segment_detach(segment);
    ASSERT_STATUS(opal_segment_open(context, "n379192", 0, &segment), OPAL_ERR_NOT_FOUND);
    ASSERT_STATUS(opal_segment_remove(context, "n379192"), OPAL_ERR_NOT_FOUND);
    ASSERT_REFUSED(opal_segment_create(context, "n379192", SIZE, &segment), OPAL_ERR_EXISTS,
                   "use another name");
    ck_assert_int_ge(shmget(0x68c04ccb, 0, 0), 0);
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("segment_faults");
    TCase *group = test_group(suite, "faults");
    tcase_add_loop_test(group, space_is_reserved_at_creation, 0, SYSV);
    tcase_add_test(group, a_small_tmpfs_gives_the_next_component_a_turn);
    tcase_add_test(group, no_room_anywhere_names_size_places_and_remedies);
    tcase_add_loop_test(group, full_tables_are_a_lack_of_space, 0, COMPONENTS);
    tcase_add_test(group, a_full_component_steps_back_but_still_serves);
    tcase_add_test(group, a_file_size_limit_raises_no_signal);
    tcase_add_loop_test(group, more_than_the_machine_has_is_not_tried, 0, COMPONENTS);
    tcase_add_loop_test(group, a_lack_of_file_descriptors_leaves_nothing, 0, SYSV);
    tcase_add_test(group, an_unnamed_file_that_needs_a_name_loses_it_at_once);
    tcase_add_loop_test(group, mmap_declines_a_bad_directory_with_a_warning, 0, 3);
    tcase_add_test(group, a_query_finds_out_that_dev_shm_is_read_only);
    tcase_add_test(group, a_descriptor_holds_the_whole_path_or_is_not_made);
    tcase_add_loop_test(group, mmap_warns_of_a_network_file_system, 0, 2);
    tcase_add_test(group, attaching_loads_a_loser_but_not_what_is_excluded);
    tcase_add_loop_test(group, read_only_is_enforced_by_the_system, 0, COMPONENTS);
    tcase_add_loop_test(group, the_mode_is_0600_whatever_the_umask_and_files_close_on_exec, 0,
                        2 * COMPONENTS);
    tcase_add_loop_test(group, a_descriptor_from_another_container_is_refused, 0, COMPONENTS);
    tcase_add_test(group, a_link_or_a_pipe_under_a_name_is_not_used);
    tcase_add_loop_test(group, a_short_or_damaged_file_is_refused_and_can_be_removed, 0, 3);
    tcase_add_test(group, the_samples_of_format_1_open);
    tcase_add_test(group, sysv_keeps_no_persistent_segment_that_the_kernel_would_remove);
    tcase_add_test(group, sysv_keys_stay_put_and_a_collision_loses_nothing);
    return suite;
}
