#ifndef OPAL_HEAP_H
#define OPAL_HEAP_H

#include <opal/context.h>

#endif
