/* The part of opal_context_check() that a reload needs too. */
#ifndef OPAL_MCA_BASE_CHECK_H
#define OPAL_MCA_BASE_CHECK_H

#include "mca/base/state.h"

#include "mca/base/validate.h"

/* Looks for what would keep a component from starting, as OPAL_CHECK_REQUIRED and
 * OPAL_CHECK_VALIDATE in `flags` say. It may load it, and so needs its framework's turn. */
void opal__check_component(opal__validation *pass, opal__component *component, unsigned flags);

#endif
