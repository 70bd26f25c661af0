/* What the listings of opal_info share. */
#ifndef OPAL_TOOLS_INFO_H
#define OPAL_TOOLS_INFO_H

#include "tools/common/writer.h"

typedef struct info_run {
    opal_context *context;
    info_writer *out;
    struct info_findings *findings;
    info_style style;
    int level;  /* --level, from 1 to 9 */
    bool clean; /* --clean */
    bool test;  /* --test */
} info_run;

/* After a failure main() prints opal_last_error(), continues with the next listing, and exits 1. */
opal_status info_segments(const info_run *run); /* --segments [--clean] */
opal_status info_devices(const info_run *run);  /* --devices [--test] */

#endif
