/* Changes the parameters of running components, all or nothing. The steps are add, validate, apply
 * and announce. The caller holds the turns of the components' frameworks throughout the first
 * three. */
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
    opal__news *news, *last_news; /* the changes to report to the host */
} opal__plan;

/* Whether a running instance's _instance_of setting has been removed, or names another component.
 * The settings under its name are then not meant for it, so it keeps all its values. */
bool opal__plan_is_orphan(const opal__component *instance, opal__held instance_of);

/* Computes a running component's new values from the current settings, and adds them to the
 * plan. */
opal_status opal__plan_add(opal__plan *plan, opal__component *component);

/* Runs each component's `validate` callback on its new values. The lock is released meanwhile, so
 * the context must still hold the old settings for other threads to see. */
opal_status opal__plan_validate(const opal__plan *plan);

void opal__plan_apply(const opal__plan *plan);

/* Runs the components' `changed` callbacks. */
void opal__plan_announce(const opal__plan *plan);

void opal__plan_note(opal__plan *plan, const char *name, bool needs_restart, const char *format,
                     ...) OPAL_PRINTF(4, 5);

#endif
