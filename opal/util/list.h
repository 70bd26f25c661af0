/* Circular, intrusive, doubly linked lists. A list's head is a node too. */
#ifndef OPAL_UTIL_LIST_H
#define OPAL_UTIL_LIST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdlib.h>

typedef struct opal__list {
    struct opal__list *next, *prev;
} opal__list;

/* The struct of which `pointer` is the member `member`. */
#define OPAL_CONTAINER(pointer, type, member) \
    ((type *)(void *)((char *)(pointer)-offsetof(type, member)))

#define OPAL_COUNT(array) (sizeof(array) / sizeof((array)[0]))

/* Visits each node; the body may remove the node it is at, and no other. */
#define OPAL_LIST_EACH(node, head)                                                   \
    for (opal__list *node = (head)->next, *node##_next = node->next; node != (head); \
         node = node##_next, node##_next = node->next)

static inline void opal__list_init(opal__list *head) {
    head->next = head->prev = head;
}

static inline bool opal__list_empty(const opal__list *head) {
    return head->next == head;
}

/* Puts `node` before `place`: at the list's end if `place` is the head. */
static inline void opal__list_append(opal__list *place, opal__list *node) {
    opal__list *last = place->prev;
    node->next = place;
    node->prev = last;
    last->next = node;
    place->prev = node;
}

/* Takes a node out, and leaves its own pointers stale. */
static inline void opal__list_remove(opal__list *node) {
    node->prev->next = node->next;
    node->next->prev = node->prev;
}

/* Removes a node and reinitialises it, so that opal__list_empty(node) is true. Safe to repeat. */
static inline void opal__list_leave(opal__list *node) {
    opal__list_remove(node);
    opal__list_init(node);
}

/* Moves all nodes of one list to the end of another. */
static inline void opal__list_move(opal__list *to, opal__list *from) {
    to->prev->next = from;
    from->prev->next = to;
    opal__list *last = to->prev;
    to->prev = from->prev;
    from->prev = last;
    opal__list_leave(from);
}

/* Frees every node and empties the list. Each node must be at the start of its allocation. */
static inline void opal__list_free(opal__list *head) {
    OPAL_LIST_EACH (node, head)
        free(node);
    opal__list_init(head);
}

#endif
