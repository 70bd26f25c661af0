/* The base layer's own types, and what its files ask of each other.
 *
 * All that a context allocates lives in its arena, and all of these calls need its lock. When
 * memory runs out they stop early and leave the arena `exhausted`; opal__context_leave() turns
 * that into the result of this public call, and opal__context_enter() of every later one. */
#ifndef OPAL_MCA_BASE_H
#define OPAL_MCA_BASE_H

#include "opal/util/arena.h"
#include "opal/util/list.h"
#include "opal/util/table.h"
#include "opal/util/value.h"

#include <opal/component.h>

#include <pthread.h>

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
    struct opal__setting *next;      /* in the context, oldest first */
    struct opal__setting *same_name; /* in no order */
    const char *name;                /* in lower case */
    const char *written;             /* the name as it was written */
    const char *text, *source;
    opal__tier tier;
    size_t file;   /* 0, or its file's place among those read: the lower wins within a tier */
    size_t serial; /* the higher wins within a file */
    bool warned;
} opal__setting;

typedef struct opal__param {
    struct opal__param *next;
    struct opal__component *owner;
    const char *name, *type, *initial, *help, *synonyms, *deprecated;
    const char *shown; /* what opal_param_get() gave last */
    opal__domain domain;
    int level;
    bool in_config; /* false for those that the base adds to every framework and component */
    bool read_only, environment_only;
} opal__param;

/* What a manifest says. Its texts point into its bytes. */
typedef struct opal__manifest {
    opal_manifest head;
    const char *bytes, *framework, *name, *version, *summary;
    opal__param *params;
} opal__manifest;

typedef enum opal__stage {
    OPAL__UNSEEN,
    OPAL__WAITING, /* a candidate that is not loaded */
    OPAL__QUERIED, /* open, and its query has passed */
    OPAL__ACTIVE,
    OPAL__OVER /* excluded, declined or failed */
} opal__stage;

/* A component, or the part of a framework that is like one. */
typedef struct opal__component {
    union {
        opal_component self;
        opal_framework as_framework;
    };
    struct opal__component *next; /* by name, and then the one in use first */
    struct opal__framework *framework;
    const char *file;        /* NULL if it is built in */
    const char *shadowed_by; /* if set, only opal_context_describe() looks at it */
    const char *problem;
    opal__manifest manifest; /* `bytes` is NULL until it has been read */
    const opal_declaration *declaration;
    opal_calls calls;
    void *library;
    opal_module *modules;
    const char *reason, *lowered; /* for its verdict; and why its query lowered its priority */
    opal_verdict verdict;
    opal__stage stage;
    int priority;
    int rank; /* its place in the selection, from 1; 0 if it has none yet */
    bool warned;
} opal__component;

typedef struct opal__framework {
    opal__component base; /* declared once it has a manifest, and open once it is ACTIVE */
    struct opal__framework *next;
    opal__list closing; /* in the context while it is open */
    opal__component *components;
    const char *name, *selection, *hint;
    int verbosity;
    int ranked; /* how many components have a rank */
    bool busy;  /* one of its components' calls is running */
    bool warned;
} opal__framework;

/* What only opal_context_check() looks at. */
typedef struct opal__note {
    struct opal__note *next;
    const char *text;
} opal__note;

enum { OPAL_PATH_COUNT = 8 };

struct opal_context {
    pthread_mutex_t lock; /* recursive, since a component may use another framework */
    size_t references;
    opal_context_options options; /* its texts are our copies, and never NULL */
    opal__arena arena;
    const char *home;                   /* or NULL */
    const char *prefix;                 /* of the installation, where it is now */
    const char *paths[OPAL_PATH_COUNT]; /* for opal_context_path(), once asked for */
    opal__table by_name;                /* a name -> its settings */
    opal__table params; /* a name or synonym -> its parameter, for the manifests read so far */
    opal__setting *settings, *last_setting;
    opal_file_info *files, *last_file;
    size_t file_count;
    opal__note *remarks;         /* on the parameter files */
    opal__note *strays;          /* libraries in the plugin path that are not named as plugins */
    opal__framework *frameworks; /* "mca", and then by name */
    opal__list closing;          /* open frameworks; the last is closed first */
    bool files_read;             /* and the plugins listed */
};

/* ---- context.c ---- */

/* A context that knows no framework but "mca". opal_context_create() adds libopal's own. */
opal_status opal__context_create(const opal_context_options *given, opal_context **created);

/* Locks the context and makes sure that its files are read and its plugins listed. Whatever the
 * result, opal__context_leave() must follow. */
opal_status opal__context_enter(opal_context *context);
opal_status opal__context_leave(opal_context *context, opal_status status);

/* Logs a line that belongs to no framework. */
void opal__context_log(const opal_context *context, opal_log_level level, const char *format, ...)
    OPAL_PRINTF(3, 4);

/* ---- paths.c ---- */

/* The installed directory of that name, or NULL. */
const char *opal__path(opal_context *context, const char *name);

/* A copy of `path` with a leading `~/` expanded. */
const char *opal__path_expand(const opal_context *context, opal__arena *arena, opal__span path);

/* ---- settings.c ---- */

void opal__settings_take_pairs(opal_context *context, const char *const *pairs, opal__tier tier,
                               const char *source);
void opal__settings_take_environment(opal_context *context);
void opal__settings_read_files(opal_context *context);

/* A copy of a name as the tables hold it: trimmed, and in lower case. */
const char *opal__settings_key(opal__arena *arena, opal__span name);

/* Every setting of a parameter, under any of its names: strongest first, and then NULL. */
opal__setting **opal__settings_of(const opal_context *context, opal__arena *arena,
                                  const opal__param *param);

/* ---- param.c ---- */

typedef struct opal__resolved {
    opal__value value;
    const char *text;
    const char *error;            /* if set, `value` is the declared default */
    const opal__setting *setting; /* or NULL */
} opal__resolved;

/* What a parameter is under one setting, or under none if that is NULL. */
opal__resolved opal__param_read(const opal_context *context, opal__arena *arena,
                                const opal__param *param, const opal__setting *setting);

/* What a parameter is under its strongest setting. */
opal__resolved opal__param_resolve(const opal_context *context, opal__arena *arena,
                                   const opal__param *param);

/* The value of <framework>[_<name>], which the base knows to exist; 0 or "" without memory. */
opal__value opal__param_value(opal_context *context, const char *framework, const char *name);
const char *opal__param_text(opal_context *context, const char *framework, const char *name);

/* The config struct of a component or framework whose settings have been validated. */
const void *opal__param_config(opal__component *component);

/* The framework that a name starts with, or NULL. */
opal__framework *opal__framework_of(const opal_context *context, const char *key);

/* The parameter of that name or synonym, or NULL. Reads as few manifests as it can. */
opal__param *opal__param_find(opal_context *context, const char *key);

/* Appends "; did you mean X?" or the like, for a name that is no parameter's. */
void opal__param_suggest(opal_context *context, const char *key, char *text, size_t size);

/* ---- validate.c ---- */

/* Keeps a finding for opal_context_check() to report. */
void opal__note_add(opal_context *context, opal__note **notes, const char *text);

/* Warns of what is suspect in a framework's settings, and fails on what is wrong. */
opal_status opal__validate_framework(opal__framework *framework);

/* ---- manifest.c ---- */

/* Reads the next manifest in `*rest`, whose bytes it goes on pointing to. OPAL_ERR_NOT_FOUND: there
 * is no more. After OPAL_ERR_VERSION the head is valid. */
opal_status opal__manifest_next(opal__arena *arena, opal__span *rest, opal__manifest *manifest);

/* Copies the manifest section of a binary into the arena, running none of its code. */
opal_status opal__manifest_section(opal__arena *arena, const char *path, opal__span *section);

/* Whether something built against `theirs` works with `ours`; if not, sets the error. */
bool opal__abi_fits(const char *interface, uint32_t theirs, uint32_t ours);

/* ---- registry.c ---- */

/* Lists the plugins in the component path, by their names alone. */
void opal__registry_scan(opal_context *context);

opal__framework *opal__framework_find(const opal_context *context, opal__span name);
opal__component *opal__component_find(const opal__framework *framework, opal__span name);

/* Sets the error for a name that is none of the context's frameworks, or framework's components. */
void opal__framework_missing(const opal_context *context, const char *name);
void opal__component_missing(const opal__framework *framework, opal__span name);

/* Reads a component's manifest if need be. False if it cannot be used: see its `problem`. */
bool opal__component_read(opal__component *component);

/* Logs a component's `problem`, once. Unless `always`, a parameter may silence it. */
void opal__component_report(opal__component *component, bool always);

/* ---- loader.c ---- */

/* Fills in a component's `calls`, loading it unless it is built in. Failure sets its `problem`. */
bool opal__component_load(opal__component *component);
void opal__component_unload(opal__component *component);

/* ---- select.c ---- */

void opal__framework_close(opal__framework *framework);

#endif
