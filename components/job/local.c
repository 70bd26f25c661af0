/* job/local: the ranks that opal_run starts on one machine. See opal/protocol/launch.h. */
#include "opal/protocol/launch.h"
#include "opal/util/value.h"

#include <opal/job_component.h>

#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

/* What the environment said when the component started. */
typedef struct launch {
    char job[OPAL_LAUNCH_JOB_LENGTH];
    int rank, size;
} launch;

/* A member's state: the mapping of every rank's address. */
typedef struct table {
    void *bytes;
    size_t size;
} table;

static opal_status enter(opal_member *member) {
    const launch *launched = member->module->state;
    member->rank = member->local_rank = launched->rank;
    member->size = launched->size;
    member->flags = OPAL_JOB_ONE_HOST | OPAL_JOB_LAUNCHER_RECLAIMS;
    member->state = calloc(1, sizeof(table));
    return member->state ? OPAL_OK : OPAL_FAIL_MEMORY();
}

static opal_status ask(const launch *launched, int fd, bool failed, const void *body,
                       size_t length) {
    struct sockaddr_un address;
    socklen_t address_length = opal__launch_address(launched->job, &address);
    if (TEMP_FAILURE_RETRY(connect(fd, (struct sockaddr *)&address, address_length)) != 0)
        return OPAL_FAIL_ERRNO("cannot reach opal_run, which must still be running and be in this "
                               "process's network namespace");

    opal__launch_request request = {.version = OPAL_LAUNCH_VERSION,
                                    .rank = (uint32_t)launched->rank,
                                    .size = (uint32_t)launched->size,
                                    .failed = failed};
    memcpy(request.job, launched->job, sizeof request.job);
    struct iovec parts[] = {{&request, sizeof request}, {(void *)body, length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = 2};
    if (TEMP_FAILURE_RETRY(sendmsg(fd, &message, MSG_NOSIGNAL)) < 0)
        return OPAL_FAIL_ERRNO("cannot send this rank's address to opal_run");
    return OPAL_OK;
}

/* `*file` is the caller's to close if it is set, whatever the result. */
static opal_status await_reply(int fd, int *file) {
    opal__launch_reply reply;
    opal__launch_control control;
    struct iovec part = {&reply, sizeof reply};
    struct msghdr message = {.msg_iov = &part,
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = CMSG_LEN(sizeof *file)};
    ssize_t got = TEMP_FAILURE_RETRY(recvmsg(fd, &message, MSG_CMSG_CLOEXEC));
    const struct cmsghdr *rights = got > 0 ? CMSG_FIRSTHDR(&message) : NULL;
    if (rights && rights->cmsg_type == SCM_RIGHTS && rights->cmsg_len == CMSG_LEN(sizeof *file))
        memcpy(file, CMSG_DATA(rights), sizeof *file);

    if (got != sizeof reply)
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "opal_run ended before every rank had joined");
    if (reply.status != OPAL_OK)
        return OPAL_FAIL((opal_status)reply.status, "cannot join the job: %.*s",
                         (int)sizeof reply.error, reply.error);
    if (*file < 0)
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "no descriptor is free for the other ranks' addresses; "
                                          "raise the limit with ulimit -n");
    return OPAL_OK;
}

static opal_status map_table(opal_member *member, int file) {
    struct stat facts;
    if (fstat(file, &facts) != 0)
        return OPAL_FAIL_ERRNO("cannot read the other ranks' addresses");
    size_t size = (size_t)facts.st_size;
    if (size / sizeof(opal__launch_entry) < (size_t)member->size)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "opal_run gave a damaged table of addresses");
    void *bytes = mmap(NULL, size, PROT_READ, MAP_PRIVATE, file, 0);
    if (bytes == MAP_FAILED)
        return OPAL_FAIL_ERRNO("cannot map the other ranks' addresses");
    *(table *)member->state = (table){bytes, size};
    return OPAL_OK;
}

static opal_status exchange(opal_member *member, const void *address, size_t length) {
    const launch *launched = member->module->state;
    int fd = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0), file = -1;
    if (fd < 0)
        return OPAL_FAIL_ERRNO("cannot make a socket to reach opal_run");

    opal_status status =
        address ? ask(launched, fd, false, address, length)
                : ask(launched, fd, true, opal_last_error(), strlen(opal_last_error()));
    /* The reply also shows that this join has been counted, before the next one can be. */
    if (status == OPAL_OK)
        status = await_reply(fd, &file);
    if (status == OPAL_OK)
        status = map_table(member, file);
    if (file >= 0)
        close(file);
    close(fd);
    return status;
}

static opal_status lookup(opal_member *member, int rank, const void **address, size_t *length) {
    const table *addresses = member->state;
    opal__launch_entry entry = ((const opal__launch_entry *)addresses->bytes)[rank];
    if (entry.offset > addresses->size || entry.length > addresses->size - entry.offset)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "opal_run gave a damaged address for rank %d", rank);
    *address = (const char *)addresses->bytes + entry.offset;
    *length = entry.length;
    return OPAL_OK;
}

static void leave(opal_member *member) {
    table *addresses = member->state;
    if (addresses->bytes)
        munmap(addresses->bytes, addresses->size);
    free(addresses);
}

static opal_status read_number(const char *variable, int least, int most, int *number) {
    static const opal__domain integers = {OPAL__INT, "", "", "", false};
    const char *text = secure_getenv(variable);
    opal__value value;
    if (!text)
        return OPAL_FAIL(OPAL_ERR_SETTING, "%s is not set" OPAL_LAUNCH_WAY_OUT, variable);
    if (!opal__value_parse(&integers, text, &value) || value.integer < least ||
        value.integer > most)
        return OPAL_FAIL(OPAL_ERR_SETTING,
                         "%s is \"%.40s\", not a number from %d to %d" OPAL_LAUNCH_WAY_OUT,
                         variable, text, least, most);
    *number = value.integer;
    return OPAL_OK;
}

static opal_status init(opal_component *self) {
    static const opal_job_ops ops = {
        .enter = enter, .exchange = exchange, .lookup = lookup, .leave = leave};
    const char *job = secure_getenv("OPAL_JOB");
    if (!job)
        return OPAL_FAIL(OPAL_DECLINED,
                         "OPAL_JOB is not set, so opal_run did not start this process");
    if (strlen(job) != OPAL_LAUNCH_JOB_LENGTH)
        return OPAL_FAIL(OPAL_ERR_SETTING, "OPAL_JOB is damaged" OPAL_LAUNCH_WAY_OUT);

    launch *launched = self->state = calloc(1, sizeof *launched);
    if (!launched)
        return OPAL_FAIL_MEMORY();
    memcpy(launched->job, job, sizeof launched->job);
    opal_status status = read_number("OPAL_SIZE", 1, OPAL_PEER_MAX + 1, &launched->size);
    if (status == OPAL_OK)
        status = read_number("OPAL_RANK", 0, launched->size - 1, &launched->rank);
    return status == OPAL_OK ? opal_module_add(self, NULL, &ops, sizeof ops, launched) : status;
}

static void close_component(opal_component *self) {
    free(self->state);
}

OPAL_COMPONENT(job, local, OPAL_JOB_ABI, OPAL_LIBRARY_VERSION, 50, OPAL_THREAD_SAFE,
               "Ranks that opal_run started on this machine", OPAL_NO_PARAMS, .init = init,
               .close = close_component);
