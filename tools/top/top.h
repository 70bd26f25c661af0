/* The parts of opal_top. Finding the workers and the diagnosis are in tools/common/. */
#ifndef OPAL_TOOLS_TOP_H
#define OPAL_TOOLS_TOP_H

#include "tools/common/diagnosis.h"
#include "tools/common/writer.h"

#include <stdio.h>

#define TOP_NO_RATE (-1.0)

typedef struct top_counter {
    char name[ESCAPED_SIZE(sizeof(opal__top_counter){0}.name)];
    char kind[ESCAPED_SIZE(sizeof(opal__top_counter){0}.kind)];
    int64_t value;
    double rate; /* per second since the previous refresh, or TOP_NO_RATE */
} top_counter;

/* Workers that share their counters. */
typedef struct top_context {
    pid_t process;
    uint64_t id;
    const surveyed **workers; /* by id; they last until the next survey_ask() */
    size_t worker_count;
    int64_t time; /* of the reply that the counters come from */
    top_counter *counters;
    size_t count, whole_count;
} top_context;

typedef struct top_contexts {
    top_context *list; /* by process */
    size_t count;
    const surveyed **workers; /* of all of them */
} top_contexts;

typedef struct top_view {
    survey all;
    diagnosis found;
    top_contexts contexts;
    bool verbose, counters;
} top_view;

/* ---- main.c ---- */

/* Asks the workers again, and renews the diagnosis and the counters. */
opal_status top_refresh(top_view *view, int64_t patience);

/* ---- tables.c ---- */

typedef struct top_layout {
    int width; /* for sentences, and to choose the columns; 0 is no limit */
    bool live; /* show rates instead of totals, and each diagnosis before its table */
} top_layout;

/* Prints only ASCII. */
void top_print(const top_view *view, top_layout layout, FILE *out);

/* ---- counters.c ---- */

opal_status top_contexts_renew(top_contexts *contexts, const survey *all);
void top_contexts_release(top_contexts *contexts);
void top_print_counters(const top_context *context, top_layout layout, FILE *out);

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
