/* Changing the values of running components, all or nothing. The steps come in this order, and all
 * but the last need the turns of the components' frameworks throughout. */
#ifndef OPAL_MCA_BASE_LIVE_H
#define OPAL_MCA_BASE_LIVE_H

#include "mca/base/state.h"

typedef struct opal__news {
    struct opal__news *next;
    opal_change change;
} opal__news;

/* A change under way. Zero it, and free its arena at the end. */
typedef struct opal__plan {
    opal__arena arena;
    struct opal__update *updates;
    opal__news *news, *last_news; /* what the host will be told */
} opal__plan;

/* Whether a running instance is gone from the settings, or is another component's there. Those of
 * its name are then not meant for it, so it keeps all its values. */
bool opal__plan_is_orphan(const opal__component *instance, opal__held instance_of);

/* Works out what the settings, as they are at this moment, mean for a running component. */
opal_status opal__plan_add(opal__plan *plan, opal__component *component);

/* Lets each component refuse its new values. Other threads run meanwhile, and must see the old
 * settings. */
opal_status opal__plan_validate(const opal__plan *plan);

void opal__plan_apply(const opal__plan *plan);

/* Makes the `changed` calls. */
void opal__plan_announce(const opal__plan *plan);

void opal__plan_note(opal__plan *plan, const char *name, bool needs_restart, const char *format,
                     ...) OPAL_PRINTF(4, 5);

#endif
