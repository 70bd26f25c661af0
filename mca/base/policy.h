/* The rules of selection: which components may be used, in which order, and what ends a search. */
#ifndef OPAL_MCA_BASE_POLICY_H
#define OPAL_MCA_BASE_POLICY_H

#include "mca/base/state.h"

/* The user's selection settings: the parameters <framework> and <framework>_base_hint. */
typedef struct opal__wish {
    const char *list, *hint;
} opal__wish;

opal__wish opal__wish_of(const opal__framework *framework);

opal_policy opal__policy_of(const opal__framework *framework);

/* A component is hinted if the hint names it. It is named if it is hinted, or is in a selection
 * list of components to keep. */
bool opal__is_hinted(const opal__component *component, opal__wish wish);
bool opal__is_named(const opal__component *component, opal__wish wish);

/* Whether a component is a candidate for selection, ignoring exclusions. A shadowed component never
 * is, and an instance only if it is named. */
bool opal__competes(const opal__component *component, opal__wish wish);

/* Returns why a component is excluded, or NULL. OPAL_ON_REQUEST is taken into account only after
 * the manifest has been read. */
const char *opal__exclusion(const opal__component *component, opal__wish wish);

/* Returns a component's priority parameter. Without a manifest the priority is unknown, and counts
 * as the highest. */
int opal__configured_priority(const opal__component *component);

/* Whether `a` is tried before `b`, by their `hinted` and `priority`. */
bool opal__precedes(const opal__component *a, const opal__component *b);

/* Whether a component's fault makes the selection fail, rather than try the next component. */
bool opal__stops_search(const opal__component *component);

#endif
