/* A host for the tests of live settings, instances and the richer rows.
 *
 *     tuned   best one    knob 20, with the rows below, and spare 10, with none
 *     own     settings of the host's, with no components */
#ifndef OPAL_TEST_KNOB_H
#define OPAL_TEST_KNOB_H

#include "test/base/demo.h"
#include "test/support/harness.h"

/* Its validate call refuses a `low` above `high`, and a `high` above `room`. */
#define KNOB_PARAMS(P)                                                        \
    P(int, low, "1", 1, "At most high" OPAL_RANGE("0", "1m") OPAL_LIVE)       \
    P(int, high, "9", 1, "At most room" OPAL_SYNONYMS("tuned_top") OPAL_LIVE) \
    P(int64, room, "1t", 1, "It needs a restart")                             \
    P(strings, tags, "", 1, "A list" OPAL_LIVE)                               \
    P(string, password, "", 1, "Its init logs it" OPAL_SECRET OPAL_LIVE)      \
    P(int, pin, "0", 1, "A secret that can be wrong" OPAL_SECRET OPAL_RANGE("0", "9999"))
typedef OPAL_CONFIG(KNOB_PARAMS) knob_config;

#define KNOB_COUNTERS(C) \
    C(events, changes, "Its changed calls") C(level, running, "1 while it runs")
typedef OPAL_COUNTER_SET(KNOB_COUNTERS) knob_counters;

/* A context whose user file holds `file`, and whose command line has the other arguments. */
opal_context *knob_context(const char *file, const char *const *command_line);
opal_context *knob_context_with(opal_context_options options);
#define KNOB_CONTEXT(file, ...) knob_context(file, DEMO_LIST(__VA_ARGS__))

/* Starts the component or instance of that name, or finds it running. */
opal_component *knob_start(opal_context *context, const char *name);

static inline const knob_config *knob_now(const opal_component *knob) {
    return opal_config(knob);
}

/* Rewrites the user file and reloads. knob_news() then has a line for each change, which starts
 * with
 * `!` if it needs a restart. */
opal_status knob_reload(opal_context *context, const char *file);
const char *knob_news(void);

/* The struct that the last changed call was given. */
extern const knob_config *knob_before;

#endif
