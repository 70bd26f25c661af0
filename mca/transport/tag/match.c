#include "mca/transport/tag/match.h"

#include <stdlib.h>

_Static_assert(offsetof(opal__pattern, nodes) == sizeof(opal__match_entry) &&
                   offsetof(opal__matchable, nodes) == sizeof(opal__match_entry),
               "an entry's nodes follow it");

OPAL_INLINE opal__match_node *node_of(opal__match_entry *entry, unsigned index) {
    return (opal__match_node *)(entry + 1) + index;
}

OPAL_INLINE opal__match_entry *entry_of(opal__match_node *node, unsigned index) {
    return (opal__match_entry *)(node - index) - 1;
}

OPAL_INLINE unsigned shape_of(opal_envelope pattern) {
    return (pattern.peer == OPAL_ANY_PEER ? 1U : 0) | (pattern.tag == OPAL_ANY_TAG ? 2U : 0);
}

OPAL_INLINE opal_envelope in_shape(opal_envelope key, unsigned shape) {
    key.peer = shape & 1 ? OPAL_ANY_PEER : key.peer;
    key.tag = shape & 2 ? OPAL_ANY_TAG : key.tag;
    return key;
}

enum { BY_PEER = 1 /* in a queue of patterns, the index by peer */ };

/* The key under which an index has an entry. */
OPAL_INLINE opal_envelope key_in(const opal__match_queue *queue, unsigned index,
                                 const opal__match_entry *entry) {
    return index == BY_PEER && queue->of_patterns ? (opal_envelope){.peer = entry->key.peer}
                                                  : in_shape(entry->key, index);
}

/* Consecutive tags get adjacent buckets, which saves cache misses. Everything else is scattered. */
OPAL_INLINE size_t hash(opal_envelope key) {
    uint64_t mixed =
        ((uint64_t)(unsigned)key.peer << 32 | (unsigned)key.tag >> 5) * 0x9e3779b97f4a7c15 +
        (unsigned)key.channel;
    mixed = (mixed ^ mixed >> 32) * 0xd6e8feb86659fd93;
    return (size_t)(mixed >> 32) + (unsigned)key.tag;
}

/* The link that points to the oldest node with this key, or the NULL at its chain's end. */
OPAL_INLINE opal__match_node **find(opal__match_queue *queue, unsigned index, opal_envelope key) {
    const opal__match_index *table = &queue->indexes[index];
    opal__match_node **link = &table->buckets[hash(key) & table->mask];
    for (; *link; link = &(*link)->chain) {
        opal_envelope other = key_in(queue, index, entry_of(*link, index));
        if (other.tag == key.tag && other.peer == key.peer && other.channel == key.channel)
            break;
    }
    return link;
}

static void free_buckets(opal__match_index *table) {
    if (table->buckets != &table->only)
        free(table->buckets);
}

/* Without the memory for more buckets, the chains just get longer. */
static void grow(opal__match_queue *queue, unsigned index) {
    opal__match_index *table = &queue->indexes[index];
    size_t count = table->mask ? 4 * (table->mask + 1) : 256;
    opal__match_node **buckets = calloc(count, sizeof(opal__match_node *));
    if (!buckets)
        return;
    for (size_t i = 0; i <= table->mask; i++) {
        for (opal__match_node *node = table->buckets[i], *next; node; node = next) {
            next = node->chain;
            size_t place = hash(key_in(queue, index, entry_of(node, index))) & (count - 1);
            node->chain = buckets[place];
            buckets[place] = node;
        }
    }
    free_buckets(table);
    table->buckets = buckets;
    table->mask = count - 1;
}

/* Indexes the entries that are not in this index yet. They are always the newest. */
OPAL_NOINLINE static void catch_up(opal__match_queue *queue, unsigned index) {
    opal__match_index *table = &queue->indexes[index];
    opal__list *at = queue->order.prev;
    while (at != &queue->order && !(opal__match_at(at)->indexed >> index & 1))
        at = at->prev;
    while ((at = at->next) != &queue->order) {
        opal__match_entry *entry = opal__match_at(at);
        opal__match_node *node = node_of(entry, index);
        opal__match_node **link = find(queue, index, key_in(queue, index, entry));
        entry->indexed |= (uint8_t)(1U << index);
        if (index == 0) {
            entry->age = queue->age++ & (UINT64_MAX >> 8);
            queue->shapes |= 1U << shape_of(entry->key);
        }
        if (*link) {
            opal__list_append(&(*link)->equals, &node->equals);
            continue;
        }
        node->chain = NULL;
        opal__list_init(&node->equals);
        *link = node;
        if (++table->keys > table->mask / 2)
            grow(queue, index);
    }
}

OPAL_INLINE opal__match_entry *look_up(opal__match_queue *queue, unsigned index,
                                       opal_envelope key) {
    if (!(opal__match_at(queue->order.prev)->indexed >> index & 1))
        catch_up(queue, index);
    opal__match_node *node = *find(queue, index, key);
    return node ? entry_of(node, index) : NULL;
}

opal__match_entry *opal__match_naming(opal__match_queue *patterns, int peer) {
    opal__match_entry *oldest = opal__match_oldest(patterns);
    if (!oldest || oldest->key.peer == peer)
        return oldest;
    return look_up(patterns, BY_PEER, (opal_envelope){.peer = peer});
}

void opal__match_visit_naming(opal__match_queue *patterns, int peer,
                              void (*visit)(const opal__match_entry *, void *), void *arg) {
    opal__match_entry *oldest = opal__match_oldest(patterns)
                                    ? look_up(patterns, BY_PEER, (opal_envelope){.peer = peer})
                                    : NULL;
    if (!oldest)
        return;
    visit(oldest, arg);
    OPAL_LIST_EACH (at, &node_of(oldest, BY_PEER)->equals)
        visit(entry_of(OPAL_CONTAINER(at, opal__match_node, equals), BY_PEER), arg);
}

opal__match_entry *opal__match_pattern(opal__match_queue *patterns, opal_envelope message) {
    opal__match_entry *best = opal__match_oldest(patterns);
    if (!best || opal__match_fits(best->key, message))
        return best;
    best = look_up(patterns, 0, message);
    for (unsigned shape = 1; patterns->shapes >> shape; shape++) {
        opal__match_entry *other = look_up(patterns, 0, in_shape(message, shape));
        if (other && (!best || other->age < best->age))
            best = other;
    }
    return best;
}

opal__match_entry *opal__match_message(opal__match_queue *messages, opal_envelope pattern) {
    opal__match_entry *oldest = opal__match_oldest(messages);
    if (!oldest || opal__match_fits(pattern, oldest->key))
        return oldest;
    unsigned shape = shape_of(pattern);
    return look_up(messages, shape, pattern);
}

/* `link` leads to the oldest node with the key of `node`. */
OPAL_INLINE void unlink_node(opal__match_index *table, opal__match_node **link,
                             opal__match_node *node) {
    if (opal__list_empty(&node->equals)) {
        *link = node->chain;
        table->keys--;
        return;
    }
    if (*link == node) {
        *link = OPAL_CONTAINER(node->equals.next, opal__match_node, equals);
        (*link)->chain = node->chain;
    }
    opal__list_remove(&node->equals);
}

void opal__match_unindex(opal__match_queue *queue, opal__match_entry *entry) {
    for (unsigned index = 0; entry->indexed >> index; index++)
        if (entry->indexed >> index & 1)
            unlink_node(&queue->indexes[index], find(queue, index, key_in(queue, index, entry)),
                        node_of(entry, index));
}

opal__match_entry *opal__match_take(opal__match_queue *messages, opal_envelope pattern) {
    opal__match_entry *entry;
    if (shape_of(pattern) || opal__list_empty(&messages->order) ||
        !(opal__match_at(messages->order.prev)->indexed & 1)) {
        if (!(entry = opal__match_message(messages, pattern)))
            return NULL;
    } else { /* exact pattern, current index: one search finds and unlinks */
        opal__match_node **link = find(messages, 0, pattern);
        if (!*link)
            return NULL;
        entry = entry_of(*link, 0);
        unlink_node(&messages->indexes[0], link, *link);
        entry->indexed &= 0xfe;
    }
    opal__match_remove(messages, entry);
    return entry;
}

void opal__match_init(opal__match_queue *queue, bool of_patterns) {
    *queue = (opal__match_queue){.of_patterns = of_patterns};
    opal__list_init(&queue->order);
    for (unsigned index = 0; index < OPAL_SHAPES; index++)
        queue->indexes[index].buckets = &queue->indexes[index].only;
}

void opal__match_free(opal__match_queue *queue) {
    for (unsigned index = 0; index < OPAL_SHAPES; index++)
        free_buckets(&queue->indexes[index]);
}
