/*
 * A survey finds this user's workers on this machine, and asks them for their snapshots. It is the
 * client side of opal/protocol/top.h.
 */
#ifndef OPAL_TOOLS_COMMON_SURVEY_H
#define OPAL_TOOLS_COMMON_SURVEY_H

#include "opal/protocol/top.h"

#include <sys/types.h>
#include <sys/un.h>

/* A worker counts as waiting once nothing has happened in it for this long. */
#define SURVEY_QUIET OPAL_MILLISECONDS(200)

typedef enum contact {
    CONTACT_SILENT, /* no answer yet: the process is not inside a libopal call on this worker */
    CONTACT_STOPPED,
    CONTACT_ANSWERED,
    CONTACT_OTHER_RELEASE,
    CONTACT_DAMAGED,
    CONTACT_GONE /* only during survey_ask() */
} contact;

/* The sums over the peers in a reply. */
typedef struct traffic {
    int64_t time;
    uint64_t messages_sent, bytes_sent, messages_received, bytes_received;
} traffic;

/* Strings from other processes are kept as printable ASCII, with \xNN for every other byte. */
#define ESCAPED_SIZE(length) (4 * (length) + 1)

typedef struct surveyed {
    char name[ESCAPED_SIZE(OPAL_WORKER_NAME_MAX)], command[ESCAPED_SIZE(16)];
    pid_t process; /* 0 if it is outside this PID namespace */
    int id;
    uint64_t instance;
    contact contact;
    /* The last good reply, perhaps from an earlier survey_ask(), or NULL. Its snapshot's arrays
     * have the lengths in its head, and its peers are in the order of their ids. */
    opal__top_reply *reply;
    traffic traffic, earlier; /* of that reply, and of one from an earlier survey_ask() */

    /* The rest is private. */
    char socket[sizeof(struct sockaddr_un){0}.sun_path];
    uint64_t inode;
    int fd, tries;
    int64_t asked_at, confirm_at;
    bool listed, wanted, trusted;
    bool queued;    /* a connection is waiting in the worker's listen queue */
    bool abandoned; /* our connection was closed before the answer came */
} surveyed;

/* Zero this, and then set `processes` or `prefix`. With neither, all workers are selected. */
typedef struct survey {
    /* Selects the workers of these processes and their descendants, and the rest of their jobs. */
    const pid_t *processes;
    size_t process_count;
    const char *prefix; /* selects the workers whose names start with it */

    surveyed *workers; /* by name, and then by id */
    size_t count;
    int64_t started; /* when survey_ask() last began to ask, by opal__now() */
} survey;

/*
 * Lists the workers again and asks them all. Returns when no answer has come for `patience`
 * nanoseconds, or after three times that in total. An unanswered connection is kept for the next
 * call, so that we never put more than one in a worker's listen queue.
 */
opal_status survey_ask(survey *all, int64_t patience);

void survey_release(survey *all);

/* ---- sockets.c ---- */

/* Adds the listening sockets that are new, and sets `listed` and `queued` in all. */
opal_status survey_list(survey *all);

/* Whether the process has the worker's socket open. Returns `unknown` if /proc does not say. */
bool survey_holds_socket(const surveyed *worker, bool unknown);

/* `to` has ESCAPED_SIZE(most) bytes, and `text` is cut after `most`. */
void survey_escape(char *to, const char *text, size_t most);

/* ---- reply.c ---- */

#define SURVEY_REPLY_MOST                                                                 \
    (sizeof(opal__top_reply) + 2 * (size_t)OPAL_TOP_PENDING_MOST * sizeof(opal_pending) + \
     OPAL_TOP_PEERS_MOST * sizeof(opal_peer_summary) +                                    \
     OPAL_TOP_COUNTERS_MOST * sizeof(opal__top_counter))

/* Validates a reply, and sets the worker's `contact`. A good one is copied to `reply`. This fails
 * only when memory has run out. */
opal_status survey_take_reply(surveyed *worker, const void *bytes, size_t length);

/* The counters in the worker's reply. Their strings need survey_escape(). */
const opal__top_counter *survey_counters(const surveyed *worker);

/* A peer in the worker's reply, or NULL. */
const opal_peer_summary *survey_peer(const surveyed *worker, int peer);

#endif
