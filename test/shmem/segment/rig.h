/* What the Linux tests of segments share. They rely on Check to run each test in a new process. */
#ifndef OPAL_TEST_SEGMENT_RIG_H
#define OPAL_TEST_SEGMENT_RIG_H

#include "test/support/harness.h"
#include "test/support/process.h"

enum { MMAP, POSIX, SYSV, COMPONENTS };
extern const char *const component_names[COMPONENTS];

opal_context *context_for(int component);

/* Gives this process a SysV table and a /dev/shm of its own, the latter mounted with `options`.
 * Where that is not allowed it records a skip, and returns false. */
bool isolate(const char *options);

/* Sets kernel.NAME after isolate(), or records a skip. */
bool set_limit(const char *name, const char *value);

/* The files in /dev/shm and the SysV segments, as the system counts them. */
int objects_left(void);

/* A listing, with the details of its last segment. */
typedef struct census {
    int segments, orphans;
    opal_segment_info last; /* its texts point into this struct */
    char place[256], name[256], problem[256];
} census;
void take_census(opal_context *context, census *found);

size_t reclaim(opal_context *context);

#endif
