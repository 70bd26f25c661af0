/* The rules of selection: which components may be used, in which order, and what ends a search. */
#ifndef OPAL_MCA_BASE_POLICY_H
#define OPAL_MCA_BASE_POLICY_H

#include "mca/base/state.h"

/* What the user asks of a framework's selection. */
typedef struct opal__wish {
    const char *list, *hint;
} opal__wish;

opal__wish opal__wish_of(const opal__framework *framework);

opal_policy opal__policy_of(const opal__framework *framework);

/* Whether the hint names a component, or the list keeps it by name. */
bool opal__is_hinted(const opal__component *component, opal__wish wish);
bool opal__is_named(const opal__component *component, opal__wish wish);

/* Whether it takes part in the selection, unless it is excluded. An instance must be named. */
bool opal__competes(const opal__component *component, opal__wish wish);

/* Why it may not be used, or NULL. Only once its manifest is read is the answer whole. */
const char *opal__exclusion(const opal__component *component, opal__wish wish);

/* Its priority parameter. Without a manifest it could be any, so it counts as the highest. */
int opal__configured_priority(const opal__component *component);

/* Whether `a` is tried before `b`, by their `hinted` and `priority`. */
bool opal__precedes(const opal__component *a, const opal__component *b);

/* Whether a component's fault is an error of the selection that reaches it. */
bool opal__stops_search(const opal__component *component);

#endif
