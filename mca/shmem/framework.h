/* The shmem framework's parameters and counters, which segments and heaps share. */
#ifndef OPAL_SHMEM_FRAMEWORK_H
#define OPAL_SHMEM_FRAMEWORK_H

#include <opal/component.h>

#define SHMEM_PARAMS(P)             \
    P(bool, heap_debug, "false", 4, \
      "Give new heaps guard words, poison and a record of where each block was allocated")
typedef OPAL_CONFIG(SHMEM_PARAMS) opal__shmem_config;

#define SHMEM_COUNTERS(C)                                                       \
    C(events, creates, "Segments created")                                      \
    C(events, create_failures, "Segments that could not be created")            \
    C(events, attaches, "Segments attached, or opened by name")                 \
    C(events, attach_failures, "Segments that could not be attached or opened") \
    C(level, segments, "Segments that are mapped now")                          \
    C(level, mapped_bytes, "The sizes of those segments, added up")             \
    C(events, orphans_reclaimed, "Orphaned segments removed")                   \
    C(events, heap_full, "Allocations that a heap had no room for")             \
    C(events, heap_recoveries, "Heap calls undone because their process died")  \
    C(events, mutex_deaths, "Locks of a heap's mutex whose last holder had died")
typedef OPAL_COUNTER_SET(SHMEM_COUNTERS) opal__shmem_counters;

#endif
