/* Disconnecting a peer in the midst of a large message. This program stands between sm and
 * process_vm_writev(), so that it can halt a sender that holds the claim of a split. */
#include "opal/util/text.h"
#include "test/support/process.h"
#include "test/support/ranks/parcel.h"

#include <fcntl.h>
#include <linux/magic.h>
#include <linux/userfaultfd.h>
#include <signal.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/statfs.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <sys/wait.h>
#include <unistd.h>

enum { LENGTH = 1 << 20, REUSED = 0x5a };

static void (*before_write)(const struct iovec *source), (*after_write)(void);
static bool awaits_claim; /* the receiver, which would else often take both halves */

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
OPAL_EXPORT ssize_t process_vm_writev(pid_t process, const struct iovec *here, unsigned long count,
                                      const struct iovec *there, unsigned long there_count,
                                      unsigned long flags) {
    if (before_write)
        before_write(here);
    ssize_t written =
        syscall(SYS_process_vm_writev, process, here, count, there, there_count, flags);
    if (after_write)
        after_write();
    return written;
}

// NOLINTNEXTLINE(readability-inconsistent-declaration-parameter-name)
OPAL_EXPORT ssize_t process_vm_readv(pid_t process, const struct iovec *here, unsigned long count,
                                     const struct iovec *there, unsigned long there_count,
                                     unsigned long flags) {
    ssize_t got = syscall(SYS_process_vm_readv, process, here, count, there, there_count, flags);
    if (awaits_claim && got < 0)
        rank_skip("process_vm_readv is not permitted here");
    if (awaits_claim)
        AT(rank_hear_idle(0));
    awaits_claim = false;
    return got;
}

/* ---- Both sides ---- */

/* Returns the other's process. The sender, rank 0, must be able to write to the receiver. */
static pid_t link_up(void) {
    pid_t own = getpid(), other;
    rank_write(me.next, &own, sizeof own);
    CHECK(rank_read(me.next, &other, sizeof other));
    for (int i = 0; i < 3; i++)
        AT(link_with(me.next));
    return other;
}

/* The send may complete or fail. */
static void send_large(void) {
    parcel *out = parcel_send(STANDARD, at(1, 1), LENGTH, 1);
    AT(opal_request_wait(&out->request, OPAL_FOREVER));
    free(out);
    rank_tell(1);
}

static parcel *receive_until_claimed(void) {
    awaits_claim = true;
    parcel *in = parcel_receive(at(0, 1), LENGTH);
    while (awaits_claim)
        opal_worker_progress(me.worker, 0);
    return in;
}

static void disconnect_and_reuse(parcel *in) {
    int64_t start = opal__now();
    CHECK_OK(opal_worker_disconnect(me.worker, 0));
    AT(check_soon(start, SECOND / 2));
    CHECK_STATUS(in->request.status, OPAL_ERR_PEER_GONE);
    memset(in->data, REUSED, LENGTH);
}

static void check_untouched(parcel *in) {
    AT(rank_hear(0));
    for (size_t i = 0; i < LENGTH; i++)
        REQUIRE(in->data[i] == REUSED, "byte %zu was written after the disconnection", i);
    AT(parcel_end(in, OPAL_ERR_PEER_GONE));
}

/* ---- A sender that halts outside its call ---- */

static void halt(void) {
    rank_tell(1);
    if (me.seed / 2 % 2)
        AT(rank_hear_idle(1));
    else
        raise(SIGSTOP);
}

static void halt_before(const struct iovec *source) {
    (void)source;
    halt();
}

/* The seed says whether it halts before or after its write, and whether it stops or sleeps. */
static void halted_writer_is_not_waited_for(void) {
    pid_t other = link_up();
    if (me.id == 0) {
        before_write = me.seed % 2 ? halt_before : NULL;
        after_write = me.seed % 2 ? NULL : halt;
        send_large();
        return;
    }
    parcel *in = receive_until_claimed();
    disconnect_and_reuse(in);
    char state[256] = "";
    while (me.seed / 2 % 2 == 0 && !strstr(state, ") T "))
        test_read(state, sizeof state - 1, "/proc/%d/stat", other);
    kill(other, SIGCONT);
    rank_tell(0);
    check_untouched(in);
}

/* ---- A sender that is inside its call ---- */

static pid_t pager; /* a process of its own, which goes on while the sender is frozen */

/* Its end closes the userfaultfd, and the kernel then supplies the page. */
static _Noreturn void supply_page_late(int faults) {
    struct uffd_msg fault;
    CHECK(read(faults, &fault, sizeof fault) == sizeof fault);
    rank_tell(1);
    nap(5 * MOMENT);
    _exit(EXIT_SUCCESS);
}

/* The call will sleep at a page in the middle of its source. */
static void take_page_away(const struct iovec *source) {
    size_t size = (size_t)getpagesize();
    char *middle = (char *)source->iov_base + source->iov_len / 2;
    char *page = middle - (uintptr_t)middle % size;
    struct uffdio_register range = {{(uintptr_t)page, size}, UFFDIO_REGISTER_MODE_MISSING};
    int faults = (int)syscall(SYS_userfaultfd, O_CLOEXEC);
    if (faults < 0 || ioctl(faults, UFFDIO_API, &(struct uffdio_api){.api = UFFD_API}) != 0 ||
        ioctl(faults, UFFDIO_REGISTER, &range) != 0)
        rank_skip("this user has no userfaultfd");
    CHECK(madvise(page, size, MADV_DONTNEED) == 0);
    CHECK((pager = fork()) >= 0);
    if (pager == 0)
        supply_page_late(faults);
    close(faults);
}

static void send_with_late_page(void) {
    before_write = take_page_away;
    send_large();
    CHECK(waitpid(pager, NULL, 0) == pager);
}

static void write_under_way_is_waited_for(void) {
    link_up();
    if (me.id == 0) {
        send_with_late_page();
        return;
    }
    parcel *in = receive_until_claimed();
    disconnect_and_reuse(in);
    check_untouched(in);
}

/* ---- A sender that halts as its call returns ---- */

static const struct freezer {
    const char *root, *file, *frozen, *thawed;
} freezers[] = {{"/sys/fs/cgroup", "cgroup.freeze", "1", "0"},
                {"/sys/fs/cgroup/unified", "cgroup.freeze", "1", "0"},
                {"/sys/fs/cgroup/freezer", "freezer.state", "FROZEN", "THAWED"}};

static bool write_to(const char *folder, const char *file, const char *text) {
    char path[256] = "";
    opal__append(path, sizeof path, "%s/%s", folder, file);
    return write_text(path, text);
}

/* Moves a process into a new cgroup of the first freezer that there is, from the seed's on. */
static const struct freezer *enter_freezer(const char *process, char folder[128]) {
    for (size_t i = 0; i < OPAL_COUNT(freezers); i++) {
        const struct freezer *each = &freezers[(i + me.seed) % OPAL_COUNT(freezers)];
        snprintf(folder, 128, "%s/libopal-test-%s", each->root, process);
        struct statfs system;
        if (statfs(each->root, &system) != 0 || system.f_type == TMPFS_MAGIC)
            continue;
        if (mkdir(folder, 0700) == 0 && write_to(folder, each->file, each->thawed) &&
            write_to(folder, "cgroup.procs", process))
            return each;
        rmdir(folder);
    }
    rank_skip("this user cannot make a cgroup with a freezer");
}

static void frozen_writer_is_not_waited_for(void) {
    char process[16], folder[128];
    snprintf(process, sizeof process, "%d", link_up());
    if (me.id == 0) {
        send_with_late_page();
        return;
    }
    parcel *in = receive_until_claimed();
    const struct freezer *freezer = enter_freezer(process, folder);
    int ends[2];
    CHECK(pipe(ends) == 0);
    if (fork() == 0) { /* thaws the sender when the pipe closes, so also if this rank fails */
        close(ends[1]);
        _exit(read(ends[0], &(char){0}, 1) != 0 ||
              !write_to(folder, freezer->file, freezer->thawed) ||
              !write_to(freezer->root, "cgroup.procs", process) || rmdir(folder) != 0);
    }
    CHECK(write_to(folder, freezer->file, freezer->frozen));
    disconnect_and_reuse(in);
    close(ends[1]);
    int status;
    CHECK(wait(&status) > 0 && status == 0);
    check_untouched(in);
}

static void stopped_writer_is_not_waited_for(void) {
    pid_t other = link_up();
    if (me.id == 0) {
        send_with_late_page();
        return;
    }
    parcel *in = receive_until_claimed();
    kill(other, SIGSTOP);
    disconnect_and_reuse(in);
    kill(other, SIGCONT);
    check_untouched(in);
}

/* ---- A receiver that reads late ---- */

/* The receiver takes the offer while the link is up, and reads only after the sender has changed
 * the bytes. It has not seen the link's end by then, since it makes no call in between. */
static void late_reader_takes_no_changed_bytes(void) {
    link_up();
    if (me.id == 0) {
        parcel *out = parcel_send(STANDARD, at(1, 1), LENGTH, 1);
        AT(rank_hear(1));
        CHECK_OK(opal_worker_disconnect(me.worker, 1));
        memset(out->data, REUSED, LENGTH);
        rank_tell(1);
        AT(rank_hear(1));
        AT(parcel_end(out, OPAL_ERR_PEER_GONE));
        return;
    }
    CHECK_OK(opal_probe(me.worker, at(0, 1), OPAL_FOREVER, NULL, NULL));
    rank_tell(0);
    AT(rank_hear_idle(0));
    AT(parcel_end(parcel_receive(at(0, 1), LENGTH), OPAL_ERR_PEER_GONE));
    rank_tell(0);
}

#define SPLIT {"transport_sm_bulk", "split"}, .only = "sm"

static const scenario disconnect_scenarios[] = {
    SCENARIO(halted_writer_is_not_waited_for, 2, 0, SPLIT, .jobs = 4, .long_jobs = 4),
    SCENARIO(write_under_way_is_waited_for, 2, 0, SPLIT),
    SCENARIO(stopped_writer_is_not_waited_for, 2, 0, SPLIT),
    SCENARIO(frozen_writer_is_not_waited_for, 2, 0, SPLIT, .jobs = 2, .long_jobs = 2),
    SCENARIO(late_reader_takes_no_changed_bytes, 2, DATA_PATH, .only = "sm"),
    {0}};

const scenario *const scenario_lists[] = {disconnect_scenarios, NULL};
