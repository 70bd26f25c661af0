/* The parts of opal_top. Finding the workers and the diagnosis are in tools/common/. */
#ifndef OPAL_TOOLS_TOP_H
#define OPAL_TOOLS_TOP_H

#include "tools/common/diagnosis.h"
#include "tools/common/writer.h"

#include <stdio.h>

typedef struct top_view {
    survey all;
    diagnosis found;
    bool verbose;
} top_view;

/* ---- main.c ---- */

/* Asks the workers again, and renews the diagnosis. */
opal_status top_refresh(top_view *view, int64_t patience);

/* ---- tables.c ---- */

typedef struct top_layout {
    int width; /* for sentences, and to choose the columns; 0 is no limit */
    bool live; /* with rates for totals, and each diagnosis before its table */
} top_layout;

/* Prints only ASCII. */
void top_print(const top_view *view, top_layout layout, FILE *out);

/* ---- fields.c ---- */

/* For --parsable and --json. */
void top_write_fields(const top_view *view, info_writer *out);

const char *top_state(const wait_node *node);
const char *top_stage(opal_stage stage);
const char *top_peer_state(opal_peer_state state);

/* ---- live.c ---- */

/* Shows the workers on the terminal until the user quits. */
opal_status top_live(top_view *view);

#endif
