/* State that is passed between the programs that run one after another as the same rank.
 *
 * The launcher keeps a rank's keys when its program exits, so the next program must use new ones.
 * libpmix does not show a new process the old ones. So the count of joins is also kept in a file,
 * in the directory that the launcher creates for the job on each machine and removes afterwards. */
#include "components/job/pmix/membership.h"

#include "opal/util/process.h"

#include <fcntl.h>
#include <limits.h>
#include <unistd.h>

/* Private to the process, and shared by all the copies of libopal in it. */
#define JOINS_KEY "libopal.joins"

typedef struct history {
    uint32_t joins;
    pid_t root; /* opal__job_root() */
    uint64_t root_birth;
} history;

static int open_history(int rank, int flags) {
    const char *folder = getenv("PMIX_SERVER_TMPDIR"), *name = getenv("PMIX_NAMESPACE");
    errno = ENOENT;
    if (!folder || !name)
        return -1;
    char path[PATH_MAX] = "";
    opal__append(path, sizeof path, "%s/libopal.%08x.%d", folder, opal__hash32(name, strlen(name)),
                 rank);
    return open(path, flags | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, 0600);
}

static history read_history(int rank) {
    history past;
    int fd = open_history(rank, O_RDONLY);
    if (fd < 0)
        return (history){0};
    bool whole = read(fd, &past, sizeof past) == sizeof past;
    close(fd);
    return whole ? past : (history){0};
}

opal_status opal__pmix_check_descent(int rank) {
    history past = read_history(rank);
    opal__process root;
    bool runs =
        past.root > 0 && opal__process_read(past.root, &root) && root.birth == past.root_birth;
    return opal__job_check_descent(runs ? past.root : 0, rank);
}

uint32_t opal__pmix_count_joins(const opal_member *member) {
    const membership *joined = member->state;
    pmix_value_t *value;
    pmix_status_t code =
        opal__pmix_get(&joined->self, JOINS_KEY, PMIX_OPTIONAL, PMIX_UINT32, &value);
    uint32_t count = code == PMIX_SUCCESS ? value->data.uint32 : read_history(member->rank).joins;
    opal__pmix_release(value);
    return count;
}

pmix_status_t opal__pmix_note_join(const opal_member *member) {
    const membership *joined = member->state;
    history now = {.joins = joined->join + 1, .root = opal__job_root(OPAL__PMIX)};
    opal__process root;
    now.root_birth = opal__process_read(now.root, &root) ? root.birth : 0;
    int fd = open_history(member->rank, O_WRONLY | O_CREAT);
    if (fd < 0 || write(fd, &now, sizeof now) < 0) {
        opal_last_error_set_errno("cannot write to PMIX_SERVER_TMPDIR");
        opal_log(member->module->component, OPAL_LOG_INFO,
                 "no later program can join as this rank: %s", opal_last_error());
    }
    if (fd >= 0)
        close(fd);
    pmix_value_t count = {.type = PMIX_UINT32, .data.uint32 = now.joins};
    return PMIx_Store_internal(&joined->self, JOINS_KEY, &count);
}
