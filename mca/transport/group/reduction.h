/* The arithmetic of reductions. */
#ifndef OPAL_MCA_TRANSPORT_GROUP_REDUCTION_H
#define OPAL_MCA_TRANSPORT_GROUP_REDUCTION_H

#include <opal/group.h>

/* Returns what is wrong with a reduction, or sets its `element_size` and returns NULL. */
const char *opal__reduction_check(opal_reduction *reduction);

/* A number for the call's signature. It is equal for equal reductions. The host's functions are
 * compared only by their element size. */
uint64_t opal__reduction_code(const opal_reduction *reduction);

/* These set `result` to the combination of a member's own elements with received ones.
 * opal__reduce_before() takes elements from higher ranks. opal__reduce_after() takes them from
 * lower ranks, and may overwrite `lower`. `result` may be either operand, except that it must not
 * be `higher` if the reduction uses the host's function. */
void opal__reduce_before(const opal_reduction *reduction, void *result, const void *own,
                         const void *higher, size_t count);
void opal__reduce_after(const opal_reduction *reduction, void *result, void *lower, const void *own,
                        size_t count);

#endif
