/** @file
 *  Includes the headers that an ordinary program needs.
 *
 *  A component includes its framework's `<opal/..._component.h>` instead. A runtime that declares a
 *  framework includes <opal/component.h>, and code that uses work-item state <opal/reent.h>. */
#ifndef LIBOPAL_H /* Open MPI has an OPAL_H */
#define LIBOPAL_H

#include <opal/am.h>
#include <opal/context.h>
#include <opal/describe.h>
#include <opal/device.h>
#include <opal/group.h>
#include <opal/heap.h>
#include <opal/job.h>
#include <opal/queue.h>
#include <opal/rma.h>
#include <opal/segment.h>
#include <opal/snapshot.h>
#include <opal/status.h>
#include <opal/worker.h>

#endif
