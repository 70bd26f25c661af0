/* Opening and closing frameworks. */
#ifndef OPAL_MCA_BASE_FRAMEWORK_H
#define OPAL_MCA_BASE_FRAMEWORK_H

#include "mca/base/state.h"

/* Closes an open framework, and then its components. */
void opal__framework_close(opal__framework *framework);

#endif
