/* Moves a component through its stages (opal__stage) and records its verdict. The caller holds the
 * framework's turn. lifecycle.c also implements opal_module_add() and opal_module_drop(). */
#ifndef OPAL_MCA_BASE_LIFECYCLE_H
#define OPAL_MCA_BASE_LIFECYCLE_H

#include "mca/base/state.h"

#include "mca/base/policy.h"

void opal__verdict(opal__component *component, opal_verdict verdict, const char *format, ...)
    OPAL_PRINTF(3, 4);

/* UNSEEN to WAITING, without loading the component. This function and the next two may leave it
 * OVER instead. */
void opal__component_consider(opal__component *component, opal__wish wish);

/* WAITING to QUERIED, through load, validate, open and query. It is UNSEEN again if its file turns
 * out to have been replaced. */
void opal__component_query(opal__component *component);

/* QUERIED to ACTIVE. */
void opal__component_init(opal__component *component);

/* Closes and unloads a component whose `open` callback has succeeded. The caller sets its stage. */
void opal__component_stop(opal__component *component);

#endif
