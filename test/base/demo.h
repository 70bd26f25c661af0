/* Frameworks for the tests of the base layer, whose components do as their parameters say.
 *
 *     demo      best one          alpha 30, beta 20, gamma 10, shy 90 (on request)
 *     lenient   best that works   alpha 30, beta 20
 *     strict    best or none      alpha 30, beta 20
 *     every     all that work     one 30, two 20, three 10
 *     typed     no components, and a parameter of each kind */
#ifndef OPAL_TEST_DEMO_H
#define OPAL_TEST_DEMO_H

#include <opal/component.h>

#define DEMO_ABI OPAL_ABI(2, 1)

typedef struct demo_ops {
    int (*answer)(void);
    int (*since_2_1)(void);
} demo_ops;

#define TYPED_PARAMS(P)                                                               \
    P(int, count, "3", 1, "An integer" OPAL_RANGE("-10", "1k"))                       \
    P(size, bytes, "4k", 2, "A size" OPAL_RANGE("1", ""))                             \
    P(duration, pause, "20us", 3, "A duration")                                       \
    P(bool, strict, "no", 4, "A boolean")                                             \
    P(double, ratio, "0.5", 5, "A fraction" OPAL_RANGE("0", "1"))                     \
    P(enum, colour, "green", 6, "A choice" OPAL_CHOICES("red,green,blue"))            \
    P(flags, traits, "", 7, "Several choices" OPAL_CHOICES("fast,safe,small"))        \
    P(string, text, "plain", 8, "A text")                                             \
    P(path, folder, "~/demo", 9, "A path")                                            \
    P(files, inputs, "", 9, "Files")                                                  \
    P(dirs, search, "", 9, "Directories")                                             \
    P(size, chunk, "auto", 9, "A computed size")                                      \
    P(int, renamed, "1", 9,                                                           \
      "It has other names" OPAL_SYNONYMS("typed_alias") OPAL_DEPRECATED("typed_old")) \
    P(int, fact, "64", 9, "Nobody sets it" OPAL_READ_ONLY)
typedef OPAL_CONFIG(TYPED_PARAMS) typed_config;

/* test_context_with(), and those frameworks. It has no component path unless `options` gives one.
 */
opal_context *demo_context(opal_context_options options);
#define DEMO_LIST(...) ((const char *const[]){__VA_ARGS__, NULL})
#define DEMO_CONTEXT(...) \
    demo_context((opal_context_options){.command_line = DEMO_LIST(__VA_ARGS__)})

opal_framework *demo_open(opal_context *context, const char *framework);
const char *demo_value(opal_context *context, const char *param);

/* The calls that this thread's components have had since the last time, as "alpha.open ...". */
const char *demo_calls(void);

/* These fail the test if there is none of that name. */
const opal_param_info *demo_param(const opal_description *description, const char *name);
const opal_component_info *demo_component(const opal_description *description, const char *name);

/* Sets an environment variable, or takes it away if `value` is NULL. */
void demo_setenv(const char *name, const char *value);

size_t demo_count(const char *text, const char *part);

#endif
