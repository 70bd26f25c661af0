/* The lock, and turns.
 *
 * The lock guards the data, and is let go while a component's code runs, so that code may wait for
 * threads that call libopal. Meanwhile its framework's turn keeps others from starting, stopping or
 * changing that framework's components. Waiting for a turn lets go of the lock too. */
#ifndef OPAL_MCA_BASE_TURN_H
#define OPAL_MCA_BASE_TURN_H

#include "mca/base/state.h"

void opal__turns_init(opal_context *context);
void opal__turns_destroy(opal_context *context);

void opal__context_lock(opal_context *context);
void opal__context_unlock(opal_context *context);

/* Unlocks at the end of a public call, and gives its result: `status`, unless memory ran out. */
opal_status opal__context_leave(opal_context *context, opal_status status);

/* A framework's own calls may take its turn again. It is OPAL_ERR_STATE for one of its components'
 * calls, and wherever else waiting would never end. */
opal_status opal__turn_take(opal__framework *framework);
void opal__turn_give(opal__framework *framework);

/* The turns of all frameworks, present and future. OPAL_ERR_STATE if this thread has one. */
opal_status opal__turn_take_all(opal_context *context);
void opal__turn_give_all(opal_context *context);

#endif
