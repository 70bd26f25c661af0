#ifndef OPAL_DEVICE_H
#define OPAL_DEVICE_H

#include <opal/context.h>

#endif
