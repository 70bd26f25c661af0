/* Shared by the files of the diagnosis: their working state, and building findings. */
#ifndef OPAL_TOOLS_COMMON_REPORTER_H
#define OPAL_TOOLS_COMMON_REPORTER_H

#include "tools/common/diagnosis.h"
#include "tools/common/phrases.h"

/* Up to this many waits get a sentence each. More are grouped into this many sentences. */
enum { SPELT_OUT_MOST = 4 };

/* A worker with one of its waits, one of its unmatched messages, or both. */
typedef struct item {
    const wait_node *node;
    const wait_edge *edge;
    const opal_pending *message;
} item;

/* What is worked out for each node. */
typedef struct note {
    const wait_edge *step; /* if deadlocked: an edge to a node whose deadlock is as certain */
    size_t walk;           /* the number of the first walk that visited it, from 1 */
    const wait_node *end;  /* a node of the cycle that its steps lead to */
    bool on_cycle;
    const wait_node *next; /* in its job's list of the deadlocked */
    /* For each activity, a worker doing that for which this one waits. */
    const wait_node *causes[ACTIVITY_BLOCKED];
    const opal_pending *told; /* a request of this node that a finding has described already */
    size_t mark;
} note;

typedef struct reporter {
    wait_graph *graph;
    note *notes;
    const wait_node **deadlocked; /* for each job, the head of its list of deadlocked nodes */
    item *items; /* `items`, `some` and `others` are scratch arrays with room for all nodes */
    const wait_node **some, **others;
    size_t mark; /* identifies the current set; see add_once() in diagnosis.c */
    const wait_job *job;
    finding **tail;
    finding spare; /* a dummy to write to once memory has run out */
} reporter;

/* A group of similar items, described in one sentence. Their workers are in `self->some`. */
typedef struct fold {
    item first;
    size_t count;
    phrase workers, peer;
} fold;

static inline note *note_of(const reporter *self, const wait_node *node) {
    return &self->notes[node->index];
}

static inline bool is_wildcard(const wait_edge *edge) {
    return edge->to->id == OPAL_ANY_PEER;
}

static inline const char *waits(size_t count) {
    return count > 1 ? "wait" : "waits";
}

static inline const char *each_waits(size_t count) {
    return count > 1 ? "each wait" : "waits";
}

/* ---- reporter.c ---- */

/* Formats a sentence, and adds the capital and the full stop. */
const char *reporter_sentence(reporter *self, const char *format, ...) OPAL_PRINTF(2, 3);

/* Adds a finding to the job's, with a copy of the list. */
finding *reporter_add(reporter *self, const char *kind, const wait_node **workers, size_t count,
                      const char *text);

phrase reporter_list(const reporter *self, const wait_node **nodes, size_t count);

/* Lists the workers of `self->items`, and puts them into `self->some`. */
phrase reporter_list_items(reporter *self, size_t count);

/* Whether two requests differ only in their peers and lengths. Both may be NULL. */
bool reporter_same_subject(const wait_job *job, const opal_pending *a, const opal_pending *b);

/* Removes the first of `self->items` and, unless `alone`, all that are similar to it. */
fold reporter_fold(reporter *self, size_t *count, bool alone);

/* Adds the waits of `self->items` to a finding as details, and leaves room for one more. */
void reporter_detail(reporter *self, finding *found, size_t count, bool spell_out);

/* ---- cycles.c ---- */

/* Call the first once for the graph, and then the second for each job. */
void reporter_find_cycles(reporter *self);
void reporter_deadlock(reporter *self, deadlock level);

#endif
