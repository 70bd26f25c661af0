/* Matching queues, which find their oldest matching entry in constant time, even with wildcards.
 *
 * A queue holds either patterns (posted receives) or messages. Its entries are in one list, oldest
 * first, and most searches stop at the first entry. Only a search that does not stop there updates
 * a hash index, and only with the entries added since the last update. So an entry is added to each
 * index at most once, and traffic that is received in order is never hashed. */
#ifndef OPAL_MCA_TRANSPORT_TAG_MATCH_H
#define OPAL_MCA_TRANSPORT_TAG_MATCH_H

#include "opal/util/fast.h"
#include "opal/util/list.h"

#include <opal/worker.h>

/* A pattern's shape says which wildcards it has: bit 0 the peer, bit 1 the tag. */
enum { OPAL_SHAPES = 4 };

/* An entry's place in one index. Entries with equal keys form a ring, of which only the oldest is
 * in its bucket's chain. */
typedef struct opal__match_node {
    struct opal__match_node *chain;
    opal__list equals;
} opal__match_node;

typedef struct opal__match_entry {
    opal__list order;
    opal_envelope key;
    uint64_t indexed : 8; /* bit i: it is in index i */
    uint64_t age : 56;    /* a pattern's sequence number, set when it is indexed */
} opal__match_entry;

/* A pattern is indexed under its own key, and also under its peer alone once that has been searched
 * for. A message is indexed once for each shape that has been searched for, under its key with
 * those wildcards put in. */
typedef struct opal__pattern {
    opal__match_entry entry;
    opal__match_node nodes[2];
} opal__pattern;

typedef struct opal__matchable {
    opal__match_entry entry;
    opal__match_node nodes[OPAL_SHAPES];
} opal__matchable;

typedef struct opal__match_index {
    /* Initially points to `only`, so that matching needs no allocation. */
    opal__match_node **buckets;
    opal__match_node *only;
    size_t mask, keys;
} opal__match_index;

typedef struct opal__match_queue {
    opal__list order;
    uint64_t age;
    bool of_patterns;
    unsigned shapes; /* bit s: a pattern of shape s has been indexed */
    opal__match_index indexes[OPAL_SHAPES];
} opal__match_queue;

void opal__match_init(opal__match_queue *queue, bool of_patterns);
void opal__match_free(opal__match_queue *queue);

/* The oldest pattern that names this peer, which may be OPAL_ANY_PEER; or NULL. */
opal__match_entry *opal__match_naming(opal__match_queue *patterns, int peer);

/* Visits every pattern that names this peer. */
void opal__match_visit_naming(opal__match_queue *patterns, int peer,
                              void (*visit)(const opal__match_entry *, void *), void *arg);

/* These return the oldest pattern that matches a message, and the oldest message that matches a
 * pattern, or NULL. */
opal__match_entry *opal__match_pattern(opal__match_queue *patterns, opal_envelope message);
opal__match_entry *opal__match_message(opal__match_queue *messages, opal_envelope pattern);

/* Like opal__match_message(), but also removes the message. */
opal__match_entry *opal__match_take(opal__match_queue *messages, opal_envelope pattern);

void opal__match_unindex(opal__match_queue *queue, opal__match_entry *entry);

OPAL_INLINE bool opal__match_fits_peer(opal_envelope pattern, int peer) {
    return OPAL_LIKELY(pattern.peer == peer) || pattern.peer == OPAL_ANY_PEER;
}

OPAL_INLINE bool opal__match_fits(opal_envelope pattern, opal_envelope message) {
    return pattern.channel == message.channel &&
           (pattern.tag == message.tag || pattern.tag == OPAL_ANY_TAG) &&
           opal__match_fits_peer(pattern, message.peer);
}

OPAL_INLINE opal__match_entry *opal__match_at(opal__list *node) {
    return OPAL_CONTAINER(node, opal__match_entry, order);
}

OPAL_INLINE opal__match_entry *opal__match_oldest(opal__match_queue *queue) {
    return opal__list_empty(&queue->order) ? NULL : opal__match_at(queue->order.next);
}

OPAL_INLINE void opal__match_add(opal__match_queue *queue, opal__match_entry *entry,
                                 opal_envelope key) {
    entry->key = key;
    entry->indexed = 0;
    opal__list_append(&queue->order, &entry->order);
}

OPAL_INLINE void opal__match_remove(opal__match_queue *queue, opal__match_entry *entry) {
    if (entry->indexed)
        opal__match_unindex(queue, entry);
    opal__list_remove(&entry->order);
}

#endif
