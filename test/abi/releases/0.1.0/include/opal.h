/* libopal: everything that a program needs. A component includes its framework's
 * <opal/..._component.h> instead, and a runtime that declares a framework <opal/component.h>. */
#ifndef OPAL_H
#define OPAL_H

#include <opal/context.h>
#include <opal/describe.h>
#include <opal/device.h>
#include <opal/heap.h>
#include <opal/job.h>
#include <opal/segment.h>
#include <opal/status.h>
#include <opal/worker.h>

#endif
