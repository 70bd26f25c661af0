/*
 * The wait-for graph of a survey, and which of its workers are deadlocked.
 *
 * The snapshots are taken at different times. So a worker counts as blocked only if it has been
 * idle since well before the first snapshot, which makes all the waits simultaneous. A worker whose
 * state is unknown is assumed to be able to make progress.
 */
#ifndef OPAL_TOOLS_COMMON_WAITS_H
#define OPAL_TOOLS_COMMON_WAITS_H

#include "opal/util/arena.h"
#include "opal/util/map.h"
#include "tools/common/survey.h"

/* The name, the word in a table, and what follows "rank 3" and "ranks 3-5" in a sentence. */
#define ACTIVITY_LIST(X)                                                                           \
    X(STOPPED, "stopped", "is stopped", "are stopped")                                             \
    X(ENDED, "ended", "has ended or left the job", "have ended or left the job")                   \
    X(COMPUTING, "computing", "is computing", "are computing")                                     \
    X(OCCUPIED, "elsewhere", "waits in another of its workers", "wait in other workers of theirs") \
    X(IDLE, "idle", "is idle with nothing pending", "are idle with nothing pending")               \
    X(LISTENING, "listening", "waits for a message from anyone", "wait for a message from anyone") \
    X(OTHER_RELEASE, "other-release", "uses another release of libopal",                           \
      "use another release of libopal")                                                            \
    X(DAMAGED, "unreadable", "gives a damaged answer", "give damaged answers")                     \
    X(REMOTE, "remote", "is on another machine", "are on other machines")                          \
    X(UNSEEN, "unseen", "is not among this machine's workers",                                     \
      "are not among this machine's workers")                                                      \
    X(ACTIVE, "active", "is exchanging messages", "are exchanging messages")                       \
    X(BLOCKED, "waiting", "is waiting", "are waiting")

#define ACTIVITY_NAME(name, ...) ACTIVITY_##name,
/*
 * A hub is a node that stands for "any rank" of a job. A wildcard receive waits for the hub, and
 * the hub waits for any one of the ranks.
 */
typedef enum activity { ACTIVITY_LIST(ACTIVITY_NAME) ACTIVITY_HUB } activity;

/*
 * Whether a worker waits for ever. A deadlock is only probable if one of the workers involved
 * polls, waits with a timeout or may have other threads, and so could continue by itself.
 */
typedef enum deadlock { DEADLOCK_NONE, DEADLOCK_PROBABLE, DEADLOCK_CERTAIN } deadlock;

typedef struct wait_node wait_node;

typedef struct wait_edge {
    wait_node *from, *to;
    const opal_pending *request; /* NULL from a hub */
    struct wait_edge *next_in;
} wait_edge;

/* The workers that share a name. All unnamed workers form one job too. */
typedef struct wait_job {
    const char *name;
    wait_node *members, *hub; /* `members` are the workers in the survey */
    size_t count;
    int ranks;     /* the job's size, or 0 if no member has reported it */
    bool numbered; /* ids are unique among the members */
    bool mpi, one_host;
    bool at_rest; /* every member waits or is idle */
} wait_job;

struct wait_node {
    const surveyed *worker; /* NULL for a hub, and for a peer that is not in the survey */
    wait_job *job;
    int id;
    activity activity;
    deadlock deadlock;
    wait_edge *edges; /* the likeliest to matter first, and wildcards last */
    size_t edge_count;
    wait_edge *incoming; /* from blocked workers and hubs */
    bool needs_all;      /* it needs all its waits to end; otherwise any one is enough */
    bool open;           /* it has further waits, which are not known */
    bool unsure;         /* see DEADLOCK_PROBABLE */
    bool alone;          /* no other worker of the survey is in its process */
    size_t index;        /* below the graph's `count` */

    opal__map_node by_instance, by_id;
    size_t unmet;
    wait_node *next;
};

typedef struct wait_graph {
    opal__arena arena;
    wait_job *jobs;
    size_t job_count;
    wait_node **nodes; /* the survey's workers come first, in its order */
    size_t count;
} wait_graph;

/* Fills a zeroed graph, which points into the survey. Whatever the status, the caller frees its
 * arena. */
opal_status waits_build(const survey *all, wait_graph *graph);

#endif
