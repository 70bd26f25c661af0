/* The base layer's data structures. Each other header in this directory declares the functions of
 * one source file, and no two source files depend on each other. Those functions need the context's
 * lock unless they say otherwise. turn.h describes the lock and the frameworks' turns.
 *
 * The context's data lives in its arena. When memory runs out, a function stops early and sets the
 * arena's `exhausted`. opal__context_leave() then fails the current public call, and
 * opal__context_enter() fails every later one. */
#ifndef OPAL_MCA_BASE_STATE_H
#define OPAL_MCA_BASE_STATE_H

#include "opal/util/arena.h"
#include "opal/util/list.h"
#include "opal/util/table.h"
#include "opal/util/value.h"

#include <opal/component.h>

#include <pthread.h>
#include <stdatomic.h>

/* The sources of settings, weakest first. */
typedef enum opal__tier {
    OPAL__DEFAULTS,
    OPAL__SYSTEM_FILE,
    OPAL__USER_FILES,
    OPAL__TUNE_FILES,
    OPAL__ENVIRONMENT,
    OPAL__CALLER,
    OPAL__OVERRIDE_FILE
} opal__tier;

typedef struct opal__setting {
    struct opal__setting *next;      /* in its store, oldest first */
    struct opal__setting *same_name; /* in its store, newest first */
    const char *name;                /* in lower case; NULL until the context has started */
    const char *written;             /* the name as it was written */
    const char *text, *source;
    opal__tier tier;
    size_t file;    /* 0, or its file's position in reading order; lower wins within a tier */
    size_t serial;  /* the higher wins within a file */
    bool withdrawn; /* unset by opal_param_set(), or about to be */
    bool warned, warned_unknown;
} opal__setting;

typedef struct opal__store {
    opal__table by_name; /* a name -> its settings */
    opal__setting *first, *last;
    size_t serial;
} opal__store;

/* A message or path that is saved for opal_context_check() to report. */
typedef struct opal__note {
    struct opal__note *next;
    const char *text;
} opal__note;

/* The result of reading the parameter files and scanning the plugin path once. A reload replaces
 * the whole struct, so nothing outside it may point into its arena. */
typedef struct opal__reading {
    opal__arena arena;
    opal__store settings;
    opal_file_info *files, *last_file;
    size_t file_count;
    const char *fault;    /* the first file or line that could not be read, or NULL */
    opal__note *remarks;  /* warnings about the parameter files */
    bool remarked;        /* `remarks` have been reported */
    opal__note *strays;   /* libraries in the plugin path that are not named as plugins */
    const char *searched; /* the plugin path with its directories spelt out; NULL if empty */
} opal__reading;

/* A parameter's resolved value. Its strings live as long as the context. */
typedef struct opal__held {
    opal__value value;
    const char *text, *source;
    const char *error; /* if set, `value` is the declared default */
    bool missing;      /* it is required, and nothing sets it */
} opal__held;

typedef struct opal__param {
    struct opal__param *next;
    struct opal__component *owner;
    const char *name; /* as declared; the full name once it has an owner */
    const char *type, *initial, *help, *synonyms, *deprecated;
    /* In an instance: the names of the parent's parameter, comma-separated. */
    const char *inherited;
    opal__domain domain;
    opal__held held; /* the value in effect while `owner->holds` */
    int level;
    bool in_config; /* false for those that the base adds to every framework and component */
    bool read_only, environment_only, live, secret, required;
} opal__param;

/* What OPAL_HOST declares. Omitted strings are NULL. */
typedef struct opal__host {
    const char *name;
    const char *env_prefix, *user_file, *system_file, *override_file, *component_path;
    const char **defaults; /* name, value, ..., NULL */
} opal__host;

/* A parsed manifest. Its strings point into `bytes`. */
typedef struct opal__manifest {
    opal_manifest head;
    const char *bytes, *framework, *name, *version, *summary;
    opal__param *params;
    opal_counter_info *counters; /* named like `params`; the values are unused */
    bool no_instances, no_components;
    opal__host host;
} opal__manifest;

typedef enum opal__stage {
    OPAL__UNSEEN,
    OPAL__WAITING, /* a candidate that is not loaded */
    OPAL__QUERIED, /* open, and its query has passed */
    OPAL__ACTIVE,
    OPAL__OVER /* excluded, declined or failed */
} opal__stage;

/* What is wrong with a component that is OVER. */
typedef enum opal__fault {
    OPAL__NO_FAULT,
    OPAL__REFUSED, /* a callback rejects a setting, or a required one is missing */
    OPAL__INVALID, /* a value is bad, or its validate call has failed */
    OPAL__BROKEN
} opal__fault;

/* A component, an instance of one, or a framework's `base`, which holds the framework's own
 * parameters and callbacks. */
typedef struct opal__component {
    union {
        opal_component self;
        opal_framework as_framework;
    };
    struct opal__component *next; /* sorted by name, with shadowed ones after the one in use */
    struct opal__framework *framework;
    const struct opal__component *parent; /* of which it is an instance, or NULL */

    const char *file;        /* NULL if it is built in */
    const char *installed;   /* the first file of its name in the last scan, or NULL */
    const char *shadowed_by; /* what is used instead: a file or "built in"; or NULL */
    const char *problem;
    uint64_t stamp;          /* opal__os_file_stamp() when the file was read */
    bool stale;              /* the file may have changed since */
    opal__manifest manifest; /* `bytes` is NULL until it has been read */
    const opal_declaration *declaration;
    opal_calls calls;
    void *library;

    bool holds;       /* starting or running: its manifest and `held` values are frozen */
    const void *told; /* the config struct that it started with, or that `changed` last saw */
    const void *_Atomic former; /* its previous config struct, or NULL */
    opal_module *modules;
    const char *reason, *lowered; /* the reason for its verdict, and for a lowered priority */
    opal_verdict verdict;
    opal__stage stage;
    opal__fault fault;
    bool hinted;
    int priority;
    int rank;        /* its place in the selection, from 1; 0 if it has none yet */
    bool tried, ran; /* loading was attempted, and it has started, since the manifest was read */
    bool was_listed; /* it was known before the current reload */
    bool edited;     /* in a reload's clone: the files have changed its values */
    bool warned;
} opal__component;

typedef struct opal__framework {
    opal__component base; /* has a manifest once declared; `holds` while the framework is open */
    struct opal__framework *next;
    opal__list closing; /* node in the context's `closing` list while open */
    opal__component *components;
    opal__component *retired; /* those that are no longer there, kept in case they come back */
    const char *name;
    opal__param *list, *hint, *verbose; /* its implicit parameters, or NULL */
    atomic_int verbosity;
    size_t instances;

    uintptr_t holder;    /* the thread that holds its turn, or 0 */
    uintptr_t validator; /* the thread that is in a validate call here, or 0 */
    int depth;           /* how many times `holder` has taken the turn */
    int calls;           /* how many calls of its components are running */

    int ranked;            /* how many components have a rank */
    bool has_new_manifest; /* a plugin was replaced since the names of settings were validated */
    bool settled;          /* no candidate is left to try */
    bool warned;
} opal__framework;

enum { OPAL_PATH_COUNT = 8 };

/* Cached directories. Each may be NULL until it is first needed. */
typedef struct opal__places {
    const char *home;                   /* NULL if there is none */
    const char *folder;                 /* the working directory */
    const char *prefix;                 /* of the installation */
    const char *paths[OPAL_PATH_COUNT]; /* for opal_context_path() */
} opal__places;

struct opal_context {
    pthread_mutex_t lock; /* never held while a component's code runs */
    pthread_cond_t turn_ended;
    opal__list waiters; /* threads that are waiting for a turn */
    uintptr_t reloader; /* the thread that has every framework's turn, or 0 */
    size_t references;

    opal_context_options options; /* the five strings are the context's copies, never NULL */
    const char *host;             /* its name, or NULL */
    opal__places places;
    opal__arena arena;
    opal__table interned;

    opal__store given; /* the defaults, the environment, the command line and the API */
    opal__reading reading;
    opal__setting *trial; /* a proposed setting, visible only while its effect is computed */

    opal__table params; /* a name or synonym -> its parameter, for the manifests read so far */
    opal__framework *frameworks; /* "mca", and then by name */
    opal__list closing;          /* open frameworks; the last is closed first */
    bool started;                /* its files are read, and its plugins listed */
    bool checked;                /* the host has called opal_context_check() */
};

static inline opal__framework *opal__framework_find(const opal_context *context, opal__span name) {
    opal__framework *framework = context->frameworks;
    while (framework && !opal__span_is(name, opal__span_of(framework->name)))
        framework = framework->next;
    return framework;
}

/* The framework that a parameter's name starts with, or NULL. */
static inline opal__framework *opal__framework_of(const opal_context *context, const char *name) {
    return opal__framework_find(context, (opal__span){name, strcspn(name, "_")});
}

/* The component or instance of that name that is in use, or NULL. */
static inline opal__component *opal__component_find(const opal__framework *framework,
                                                    opal__span name) {
    opal__component *component = framework->components;
    while (component && !opal__span_is(name, opal__span_of(component->self.name)))
        component = component->next;
    return component;
}

/* Iterates over a framework's `base` and then its components. */
#define OPAL_EACH_PART(part, framework)                    \
    for (opal__component *part = &(framework)->base; part; \
         (part) = (part) == &(framework)->base ? (framework)->components : (part)->next)

#endif
