/* What the parts of the diagnosis share: their work space, and the making of findings. */
#ifndef OPAL_TOOLS_COMMON_REPORTER_H
#define OPAL_TOOLS_COMMON_REPORTER_H

#include "tools/common/diagnosis.h"
#include "tools/common/phrases.h"

/* So few waits each get a sentence; more are folded into as many. */
enum { SPELT_OUT_MOST = 4 };

/* A worker with one of its waits, one of its unmatched messages, or both. */
typedef struct item {
    const wait_node *node;
    const wait_edge *edge;
    const opal_pending *message;
} item;

/* What is worked out for each node. */
typedef struct note {
    const wait_edge *step; /* of a deadlocked node: to one that is no less so */
    size_t walk;           /* that first came by, from 1 */
    const wait_node *end;  /* a node of the cycle at which its steps end */
    bool on_cycle;
    const wait_node *next;                     /* in its job's list of the deadlocked */
    const wait_node *causes[ACTIVITY_BLOCKED]; /* for each activity, one that it waits for */
    const opal_pending *told; /* a request of its own that a finding has described */
    size_t mark;
} note;

typedef struct reporter {
    wait_graph *graph;
    note *notes;
    const wait_node **deadlocked; /* the first for each job */
    item *items;                  /* each of these three has room for all nodes */
    const wait_node **some, **others;
    size_t mark; /* the last that was given out */
    const wait_job *job;
    finding **tail;
    finding spare; /* takes what is said once memory has run out */
} reporter;

/* Some items of the same kind. Their workers are in `self->some`. */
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

/* Adds the capital and the full stop. */
const char *reporter_sentence(reporter *self, const char *format, ...) OPAL_PRINTF(2, 3);

/* Adds a finding to the job's, with a copy of the list. */
finding *reporter_add(reporter *self, const char *kind, const wait_node **workers, size_t count,
                      const char *text);

phrase reporter_list(const reporter *self, const wait_node **nodes, size_t count);

/* Lists the workers of `self->items`, and puts them into `self->some`. */
phrase reporter_list_items(reporter *self, size_t count);

/* Whether two requests differ only in their peers and lengths. Both may be NULL. */
bool reporter_same_subject(const wait_job *job, const opal_pending *a, const opal_pending *b);

/* Takes the first of `self->items` out of them, and unless it is to be `alone`, all that go with
 * it.
 */
fold reporter_fold(reporter *self, size_t *count, bool alone);

/* Gives a finding the waits of `self->items` as details, and leaves room for one more. */
void reporter_detail(reporter *self, finding *found, size_t count, bool spell_out);

/* ---- cycles.c ---- */

/* Once for the graph, and then for each job. */
void reporter_find_cycles(reporter *self);
void reporter_deadlock(reporter *self, deadlock level);

#endif
