/* The context's lock, and the frameworks' turns.
 *
 * The lock protects the context's data. It is released while a component's code runs, so that code
 * may wait for threads that call libopal.
 *
 * A turn is a recursive lock on one framework, which stays held while a component's code runs. It
 * keeps other threads from starting, stopping or changing that framework's components. Waiting for
 * a turn releases the context's lock. */
#ifndef OPAL_MCA_BASE_TURN_H
#define OPAL_MCA_BASE_TURN_H

#include "mca/base/state.h"

void opal__turns_init(opal_context *context);
void opal__turns_destroy(opal_context *context);

void opal__context_lock(opal_context *context);
void opal__context_unlock(opal_context *context);

/* Unlocks at the end of a public call. Returns `status`, or OPAL_ERR_NO_MEMORY if memory ran
 * out. */
opal_status opal__context_leave(opal_context *context, opal_status status);

/* Takes a framework's turn. The framework's own callbacks may take it again. Fails with
 * OPAL_ERR_STATE inside a callback of one of its components, and wherever else waiting would
 * deadlock. */
opal_status opal__turn_take(opal__framework *framework);
void opal__turn_give(opal__framework *framework);

/* Takes the turns of all frameworks, including any that are added later. Fails with OPAL_ERR_STATE
 * if this thread already holds a turn. */
opal_status opal__turn_take_all(opal_context *context);
void opal__turn_give_all(opal_context *context);

#endif
