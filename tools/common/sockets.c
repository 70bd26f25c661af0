/* The workers' sockets, as /proc lists them. Any user can make a socket with any name, so a name is
 * only a claim until the kernel has confirmed the socket's owner. */
#include "tools/common/survey.h"

#include <dirent.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define SOCKET_TABLE "/proc/net/unix"

/* The table's columns, and the flag of a listening socket. */
enum { FLAGS = 3, INODE = 6, PATH = 7, LISTENING = 0x10000 };

void survey_escape(char *to, const char *text, size_t most) {
    *to = '\0';
    for (size_t i = 0; i < most && text[i]; i++) {
        unsigned char c = (unsigned char)text[i];
        to += snprintf(to, sizeof "\\xNN", c >= ' ' && c < 0x7f && c != '\\' ? "%c" : "\\x%02x", c);
    }
}

/* Takes a number and the dash after it. */
static bool take_number(const char **text, int base, uint64_t most, uint64_t *number) {
    size_t digits = strspn(*text, base == 16 ? "0123456789abcdef" : "0123456789");
    *number = strtoull(*text, NULL, base);
    if (digits == 0 || (*text)[digits] != '-' || *number > most)
        return false;
    *text += digits + 1;
    return true;
}

static bool parse_name(const char *path, surveyed *worker) {
    if (strncmp(path, "@" OPAL_TOP_PREFIX, strlen("@" OPAL_TOP_PREFIX)) != 0 ||
        strlen(path) > sizeof worker->socket)
        return false;
    const char *rest = path + strlen("@" OPAL_TOP_PREFIX);
    uint64_t user, process, id;
    if (!take_number(&rest, 10, UINT32_MAX, &user) || user != geteuid() ||
        !take_number(&rest, 10, INT32_MAX, &process) ||
        !take_number(&rest, 10, OPAL_PEER_MAX, &id) ||
        !take_number(&rest, 16, UINT64_MAX, &worker->instance) ||
        strlen(rest) > OPAL_WORKER_NAME_MAX)
        return false;
    snprintf(worker->socket, sizeof worker->socket, "%s", path + 1);
    survey_escape(worker->name, rest, OPAL_WORKER_NAME_MAX);
    worker->process = (pid_t)process;
    worker->id = (int)id;
    return true;
}

/* A connection that has not been accepted is listed with its listener's name, and no inode. */
static bool parse_line(char *line, surveyed *worker) {
    char *columns[PATH + 1], *rest = NULL;
    for (int i = 0; i <= PATH; i++)
        if (!(columns[i] = strtok_r(i ? NULL : line, i < PATH ? " " : "\n", &rest)))
            return false;
    *worker = (surveyed){.fd = -1,
                         .inode = strtoull(columns[INODE], NULL, 10),
                         .listed = strtoul(columns[FLAGS], NULL, 16) & LISTENING};
    worker->queued = worker->inode == 0;
    return (worker->listed || worker->queued) && parse_name(columns[PATH], worker);
}

static opal_status read_table(survey *all) {
    FILE *table = fopen(SOCKET_TABLE, "re");
    if (!table)
        return OPAL_FAIL_ERRNO("cannot read " SOCKET_TABLE ", which lists the workers' sockets");
    opal_status status = OPAL_OK;
    size_t room = all->count;
    surveyed found;
    for (char line[512]; status == OPAL_OK && fgets(line, sizeof line, table);) {
        if (!parse_line(line, &found))
            continue;
        surveyed *grown = all->workers;
        if (all->count == room)
            grown = realloc(grown, (room = 2 * room + 16) * sizeof *grown);
        if (grown)
            (all->workers = grown)[all->count++] = found;
        else
            status = OPAL_FAIL_MEMORY();
    }
    fclose(table);
    return status;
}

/*
 * Among the entries for one socket, that of an earlier survey_ask() sorts first, and then the
 * listener's.
 */
static int by_name(const void *left, const void *right) {
    const surveyed *a = left, *b = right;
    int order = strcmp(a->name, b->name);
    order = order ? order : a->id - b->id;
    order = order ? order : strcmp(a->socket, b->socket);
    order = order ? order : b->wanted - a->wanted;
    return order ? order : b->listed - a->listed;
}

opal_status survey_list(survey *all) {
    for (size_t i = 0; i < all->count; i++)
        all->workers[i].listed = all->workers[i].queued = false;
    /* The kernel may skip a line when another socket is closed during the reading. */
    opal_status status = read_table(all);
    if (status == OPAL_OK)
        status = read_table(all);
    if (all->count == 0)
        return status;
    qsort(all->workers, all->count, sizeof *all->workers, by_name);
    surveyed *kept = all->workers;
    for (const surveyed *next = kept + 1; next < all->workers + all->count; next++) {
        if (strcmp(kept->socket, next->socket) != 0)
            *++kept = *next;
        kept->listed |= next->listed;
        kept->queued |= next->queued;
    }
    all->count = (size_t)(kept - all->workers) + 1;
    return status;
}

bool survey_holds_socket(const surveyed *worker, bool unknown) {
    char path[32], wanted[32], found[sizeof wanted];
    snprintf(path, sizeof path, "/proc/%d/fd", worker->process);
    int length = snprintf(wanted, sizeof wanted, "socket:[%" PRIu64 "]", worker->inode);
    DIR *folder = opendir(path);
    if (!folder)
        return errno != ENOENT && unknown;
    struct stat owner; /* root may look into other users' processes too */
    bool ours = fstat(dirfd(folder), &owner) == 0 && owner.st_uid == geteuid(), holds = false;
    for (const struct dirent *entry; ours && !holds && (entry = readdir(folder));)
        holds = readlinkat(dirfd(folder), entry->d_name, found, sizeof found) == length &&
                memcmp(found, wanted, (size_t)length) == 0;
    closedir(folder);
    return holds;
}
