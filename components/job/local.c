/* job/local: the ranks that opal_run starts on one machine. See opal/protocol/launch.h. */
#include "components/job/common.h"
#include "opal/protocol/launch.h"
#include "opal/util/clock.h"
#include "opal/util/linux.h"
#include "opal/util/text.h"

#include <inttypes.h>
#include <poll.h>
#include <sys/mman.h>
#include <unistd.h>

enum { ABORT_REPLY_MOST = 10000 /* milliseconds */ };

/* A member's state: the mapping of every rank's address. */
typedef struct table {
    char *bytes;
    size_t size;
} table;

/* Builds a request. The module's state is a template with the fields that all requests share. */
static opal__launch_request request_of(const opal_member *member, opal__launch_kind kind,
                                       int value) {
    opal__launch_request request = *(const opal__launch_request *)member->module->state;
    request.kind = (uint16_t)kind;
    request.value = (uint64_t)value;
    request.time = opal__now();
    return request;
}

/* Connects and sends a request. `*fd` is the caller's to close if it is set, whatever the result.
 */
static opal_status ask(opal__launch_request request, const void *body, size_t length, int *fd) {
    int flags = SOCK_CLOEXEC | (request.kind == OPAL_LAUNCH_LOST ? SOCK_NONBLOCK : 0);
    if ((*fd = socket(AF_UNIX, SOCK_SEQPACKET | flags, 0)) < 0)
        return OPAL_FAIL_ERRNO("cannot make a socket to reach opal_run");
    struct sockaddr_un address;
    socklen_t address_length = opal__launch_address(request.job, &address);
    if (OPAL_RETRY(connect(*fd, (struct sockaddr *)&address, address_length)) != 0)
        return OPAL_FAIL_ERRNO("cannot reach opal_run, which must still be running and be in this "
                               "process's network namespace");
    struct iovec parts[] = {{&request, sizeof request}, {(void *)body, length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    if (OPAL_RETRY(sendmsg(*fd, &message, MSG_NOSIGNAL)) < 0)
        return OPAL_FAIL_ERRNO("cannot send this rank's request to opal_run");
    return OPAL_OK;
}

/* `*file` is the caller's to close if it is set, whatever the result. */
static opal_status read_reply(int fd, opal__launch_reply *reply, int *file) {
    opal__launch_control control;
    struct iovec part = {reply, sizeof *reply};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof *file)};
    ssize_t got = OPAL_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC));
    const struct cmsghdr *rights = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof *file))
        memcpy(file, CMSG_DATA(rights), sizeof *file);

    if (got < 0 && errno != ECONNRESET)
        return OPAL_FAIL_ERRNO("cannot read opal_run's reply");
    if (got != sizeof *reply)
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "opal_run ended before every rank had joined");
    if (reply->status != OPAL_OK)
        return OPAL_FAIL((opal_status)reply->status, "cannot join the job: %.*s",
                         (int)sizeof reply->error, reply->error);
    if (message.msg_flags & MSG_CTRUNC)
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "no descriptor is free for the other ranks' addresses; "
                                          "raise the limit with ulimit -n");
    return OPAL_OK;
}

static opal_status read_table(const opal_member *member, int fd) {
    const table *addresses = member->state;
    opal__launch_request request = request_of(member, OPAL_LAUNCH_READ, 0);
    for (size_t done = 0; done < addresses->size;) {
        ssize_t got = OPAL_RETRY(send(fd, &request, sizeof request, MSG_NOSIGNAL));
        if (got > 0)
            got = OPAL_RETRY(recv(fd, addresses->bytes + done, addresses->size - done, 0));
        if (got < 0)
            return OPAL_FAIL_ERRNO("cannot read the other ranks' addresses from opal_run");
        if (got == 0)
            return OPAL_FAIL(OPAL_ERR_PEER_GONE, "opal_run ended while it sent the addresses");
        done += (size_t)got;
    }
    return OPAL_OK;
}

static opal_status take_table(opal_member *member, size_t size, int file, int fd) {
    if (size / sizeof(opal__launch_entry) < (size_t)member->size)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "opal_run gave a damaged table of addresses");
    void *bytes =
        file >= 0 ? mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0)
                  : mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (bytes == MAP_FAILED)
        return OPAL_FAIL_ERRNO("cannot map the other ranks' addresses");
    *(table *)member->state = (table){bytes, size};
    return file >= 0 ? OPAL_OK : read_table(member, fd);
}

static bool is_first_join(const char *job) {
    struct sockaddr_un address;
    socklen_t length = opal__launch_marker(job, &address);
    int fd = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool first = connect(fd, (struct sockaddr *)&address, length) != 0 && errno == ECONNREFUSED;
    close(fd);
    return first;
}

static opal_status name_join(opal_member *member) {
    int fd = -1, file = -1;
    opal__launch_reply reply = {.joins = 0};
    opal__launch_request request = request_of(member, OPAL_LAUNCH_COUNT, 0);
    opal_status status = OPAL_OK;
    if (!is_first_join(request.job) && !(status = ask(request, NULL, 0, &fd)) &&
        !(status = opal_workers_wait_fd(fd, OPAL_FOREVER)))
        status = read_reply(fd, &reply, &file);
    if (fd >= 0)
        close(fd);
    opal__append(member->name, sizeof member->name, OPAL_LAUNCH_WORKERS(request.job));
    opal__append(member->name, sizeof member->name, "%" PRIu64, reply.joins);
    return status;
}

static opal_status enter(opal_member *member) {
    const opal__launch_request *head = member->module->state;
    member->rank = member->local_rank = (int)head->rank;
    member->size = (int)head->size;
    member->flags = OPAL_JOB_ONE_HOST | OPAL_JOB_LAUNCHER_RECLAIMS;
    opal_status status = name_join(member);
    if (status)
        return status;
    member->state = calloc(1, sizeof(table));
    return member->state ? OPAL_OK : OPAL_FAIL_MEMORY();
}

static opal_status exchange(opal_member *member, const void *address, size_t length) {
    int fd = -1, file = -1;
    opal__launch_reply reply;
    opal_status status = address
                             ? ask(request_of(member, OPAL_LAUNCH_JOIN, 0), address, length, &fd)
                             : ask(request_of(member, OPAL_LAUNCH_CANNOT_JOIN, 0),
                                   opal_last_error(), strlen(opal_last_error()), &fd);
    /* The reply also confirms that opal_run has counted this join before the next one starts. */
    if (!status && !(status = opal_workers_wait_fd(fd, OPAL_FOREVER)) &&
        !(status = read_reply(fd, &reply, &file)))
        status = take_table(member, reply.file_size, file, fd);
    if (file >= 0)
        close(file);
    if (fd >= 0)
        close(fd);
    return status;
}

static opal_status lookup(opal_member *member, int rank, const void **address, size_t *length) {
    const table *addresses = member->state;
    opal__launch_entry entry = ((const opal__launch_entry *)(void *)addresses->bytes)[rank];
    if (entry.offset > addresses->size || entry.length > addresses->size - entry.offset)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "opal_run gave a damaged address for rank %d", rank);
    *address = addresses->bytes + entry.offset;
    *length = entry.length;
    return OPAL_OK;
}

static void leave(opal_member *member) {
    table *addresses = member->state;
    if (addresses->bytes)
        munmap(addresses->bytes, addresses->size);
    free(addresses);
}

static void lost(opal_member *member, int rank) {
    int fd = -1;
    if (ask(request_of(member, OPAL_LAUNCH_LOST, rank), NULL, 0, &fd) != OPAL_OK)
        opal_log(member->module->component, OPAL_LOG_INFO,
                 "opal_run is not told that rank %d has gone: %s", rank, opal_last_error());
    if (fd >= 0)
        close(fd);
}

static opal_status abort_job(opal_member *member, int status, const char *reason) {
    int fd = -1, file = -1;
    opal__launch_reply reply;
    opal_status result =
        ask(request_of(member, OPAL_LAUNCH_ABORT, status), reason, strlen(reason), &fd);
    /* If no reply comes in time, the request is still queued for opal_run to read. */
    if (!result && poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, ABORT_REPLY_MOST) == 1)
        result = read_reply(fd, &reply, &file);
    return result;
}

static opal_status init(opal_component *self) {
    static const opal_job_ops ops = {.enter = enter,
                                     .exchange = exchange,
                                     .lookup = lookup,
                                     .leave = leave,
                                     .lost = lost,
                                     .abort = abort_job};
    opal__launcher_id launcher;
    opal_status status = opal__job_find_launcher(self, &launcher);
    if (status)
        return status;
    const char *job = getenv("OPAL_JOB");
    if (!job || strlen(job) != OPAL_LAUNCH_JOB_LENGTH)
        return OPAL_FAIL(OPAL_ERR_SETTING, "OPAL_JOB is damaged" OPAL_LAUNCH_WAY_OUT);
    int rank, size;
    if ((status = opal__job_read_number("OPAL_SIZE", 1, OPAL_PEER_MAX + 1, OPAL_LAUNCH_WAY_OUT,
                                        &size)) ||
        (status = opal__job_read_number("OPAL_RANK", 0, size - 1, OPAL_LAUNCH_WAY_OUT, &rank)))
        return status;

    opal__launch_request *head = self->state = malloc(sizeof *head);
    if (!head)
        return OPAL_FAIL_MEMORY();
    *head = (opal__launch_request){
        .version = OPAL_LAUNCH_VERSION, .rank = (uint32_t)rank, .size = (uint32_t)size};
    memcpy(head->job, job, sizeof head->job);
    return opal_module_add(self, NULL, &ops, sizeof ops, head);
}

static void close_component(opal_component *self) {
    free(self->state);
}

OPAL_COMPONENT(job, local, OPAL_JOB_ABI, OPAL_LIBRARY_VERSION, 50, OPAL_THREAD_SAFE,
               "Ranks that opal_run started on this machine", OPAL_NO_PARAMS, .init = init,
               .close = close_component);
