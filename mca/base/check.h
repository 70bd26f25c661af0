/* The part of opal_context_check() that a reload needs too. */
#ifndef OPAL_MCA_BASE_CHECK_H
#define OPAL_MCA_BASE_CHECK_H

#include "mca/base/state.h"

#include "mca/base/validate.h"

/* Finds what would prevent a component from starting. OPAL_CHECK_REQUIRED and OPAL_CHECK_VALIDATE
 * in `flags` select the checks. May load the component, so the caller must hold its framework's
 * turn. */
void opal__check_component(opal__validation *pass, opal__component *component, unsigned flags);

#endif
