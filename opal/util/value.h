/* The types of parameters: reading their values from text, and printing them. */
#ifndef OPAL_UTIL_VALUE_H
#define OPAL_UTIL_VALUE_H

#include "opal/util/text.h"

#include <stdint.h>

/* In the order of opal__type. */
#define OPAL_TYPE_NAMES                                                                        \
    "int,int64,size,duration,double,bool,verbosity,enum,flags,string,strings,path,files,dirs," \
    "filter,selection"

typedef enum opal__type {
    OPAL__INT,
    OPAL__INT64,
    OPAL__SIZE,
    OPAL__DURATION,
    OPAL__DOUBLE,
    OPAL__BOOL,
    OPAL__VERBOSITY,
    OPAL__ENUM,
    OPAL__FLAGS,
    OPAL__STRING, /* from here on, the value is the text */
    OPAL__STRINGS,
    OPAL__PATH,
    OPAL__FILES,
    OPAL__DIRS,
    OPAL__FILTER, /* "true", "false", or a selection list of frameworks and components */
    OPAL__SELECTION
} opal__type;

/* The values that a parameter accepts. The strings are never NULL; "" means no bound, or no
 * choices. */
typedef struct opal__domain {
    opal__type type;
    const char *least, *most, *choices;
    bool automatic; /* the word "auto" too */
} opal__domain;

/* One member of a config struct. */
typedef union opal__value {
    int integer; /* int, verbosity, enum */
    size_t size;
    int64_t duration; /* and int64 */
    double real;
    bool boolean;
    unsigned flags;
    const char *text;
    const char *const *items; /* what the text of `strings` becomes in a config struct */
} opal__value;

_Static_assert(sizeof(opal__value) == 8, "OPAL_CONFIG puts its members 8 bytes apart");

/* Parses a trimmed string. For the string types, the value points to `text`. */
bool opal__value_parse(const opal__domain *domain, const char *text, opal__value *value);

/* Returns the canonical string for a value, which parses back to it. The result may be `buffer`, a
 * literal or `value.text`. */
const char *opal__value_format(const opal__domain *domain, opal__value value, char *buffer,
                               size_t size);

/* Says in words what the domain accepts. */
void opal__domain_describe(const opal__domain *domain, char *text, size_t size);

/* Takes the next name of a selection list, without its `^`. False at the end. */
bool opal__selection_next(opal__span *list, opal__span *name);

/* Whether a selection list names components to exclude (^a,b), rather than components to keep
 * (a,b). */
bool opal__selection_drops(const char *list);

/* Whether a selection list mentions the component, and whether the list excludes it. */
bool opal__selection_names(const char *list, const char *component);
bool opal__selection_excludes(const char *list, const char *component);

/* Whether a filter lets a component through. Its items are FRAMEWORK or FRAMEWORK/COMPONENT. */
bool opal__filter_passes(const char *filter, const char *framework, const char *component);

#endif
