/* Looking into a context: its frameworks, components, parameters and files, and their faults.
 *
 * The library allocates every struct here, and later releases may add fields at their ends. No
 * text is NULL unless its comment says so. */
#ifndef OPAL_DESCRIBE_H
#define OPAL_DESCRIBE_H

#include <opal/context.h>

#include <stdbool.h>
#include <stdint.h>

OPAL_BEGIN_DECLS

/** An interface's version. A component fits when its major number is the host's and its minor
 *  number is not above the host's. */
#define OPAL_ABI(major, minor) ((uint32_t)(major) << 16 | (uint32_t)(minor))
#define OPAL_ABI_MAJOR(abi) ((unsigned)((abi) >> 16))
#define OPAL_ABI_MINOR(abi) ((unsigned)((abi)&0xffffU))

/** What a component declares about itself. */
enum {
    OPAL_THREAD_SAFE = 1 << 0,      /**< several threads may use it */
    OPAL_HIDDEN_THREADS = 1 << 1,   /**< it, or a library under it, starts threads */
    OPAL_CHECKPOINT_READY = 1 << 2, /**< it survives a checkpoint and restart of the process */
    OPAL_ON_REQUEST = 1 << 3        /**< it is used only when the selection list or hint names it */
};

/** How a framework chooses among its components. */
typedef enum opal_policy {
    OPAL_BEST_ONE = 0, /**< the first that works, in priority order; the rest stay unloaded */
    OPAL_ALL_THAT_WORK = 1
} opal_policy;

typedef enum opal_verdict {
    OPAL_VERDICT_NONE, /**< nothing has asked for it yet */
    OPAL_VERDICT_SELECTED,
    OPAL_VERDICT_OUTRANKED,
    OPAL_VERDICT_EXCLUDED,
    OPAL_VERDICT_DECLINED,
    OPAL_VERDICT_FAILED
} opal_verdict;

/** One place that gives a parameter a value. */
typedef struct opal_setting_info {
    const struct opal_setting_info *next; /**< the next weaker one */
    const char *name;                     /**< as written there: perhaps a synonym */
    const char *text;
    const char *source; /**< "file (PATH:LINE)", "environment", "command line" or "API" */
} opal_setting_info;

typedef struct opal_param_info {
    const struct opal_param_info *next;
    const char *name;
    /** "int", "size", "duration", "double", "bool", "verbosity", "enum", "flags", "string", "path",
     *  "files" (a comma list of paths), "dirs" (a colon list) or "selection". */
    const char *type;
    const char *help;
    const char *accepts;       /**< in words, with the range or the choices */
    const char *choices;       /**< an enum's or flag list's names, with commas; else "" */
    const char *synonyms;      /**< with commas */
    const char *deprecated;    /**< old names that still work, with commas */
    const char *default_value; /**< the embedder's, else the component's; in the form of `value` */
    const char *value;         /**< canonical; as it was written if `error` is set */
    const char *source;        /**< "default", or the winning setting's source */
    const char *error;         /**< why the value is refused, or NULL */
    const opal_setting_info *settings; /**< strongest first */
    int level;                         /**< 1 (any user) to 9 (its developers) */
    bool read_only;
    bool environment_only; /**< a file cannot set it, since it says which files are read */
} opal_param_info;

typedef struct opal_component_info {
    const struct opal_component_info *next;
    const char *name;
    const char *summary;
    const char *version;
    const char *file;        /**< NULL if it is built in */
    const char *shadowed_by; /**< the file, or "built in", that is used in its place; or NULL */
    const char *problem;     /**< why the file cannot be used, or NULL */
    const char *reason;      /**< for the verdict */
    const opal_param_info *params;
    uint32_t base_abi, framework_abi; /**< what it was built against; 0 if it cannot be read */
    unsigned flags;
    opal_verdict verdict;
} opal_component_info;

typedef struct opal_framework_info {
    const struct opal_framework_info *next;
    const char *name; /**< "mca", the first, holds the base layer's own parameters */
    const char *summary;
    const opal_param_info *params;         /**< its own: those of the component "base" */
    const opal_component_info *components; /**< by name */
    uint32_t abi;
    opal_policy policy;
    bool declared; /**< false if it is known only from its components' files */
} opal_framework_info;

/** A parameter file that was tried. */
typedef struct opal_file_info {
    const struct opal_file_info *next;
    const char *path;
    const char *role;    /**< "override", "tune", "listed", "user" or "system" */
    const char *problem; /**< why it was not read, or NULL */
    size_t settings;     /**< how many it holds */
} opal_file_info;

typedef struct opal_description {
    const opal_framework_info *frameworks; /**< by name, after "mca" */
    const opal_file_info *files;           /**< strongest first */
} opal_description;

/** Takes a snapshot of one framework, or of all if `framework` is NULL. It reads manifests, runs no
 *  component's code, and leaves parameters free to be set. A bad value or a damaged plugin is
 *  recorded in the snapshot and is no failure; an unknown framework is OPAL_ERR_NOT_FOUND. The
 *  snapshot is the caller's, and may outlive the context. */
OPAL_API opal_status opal_context_describe(opal_context *context, const char *framework,
                                           opal_description **description);

/** Frees a snapshot. Accepts NULL. */
OPAL_API void opal_description_destroy(opal_description *description);

/** "selected", "outranked", "excluded", "declined", "failed", or "untried". */
OPAL_API const char *opal_verdict_name(opal_verdict verdict);

enum {
    /** Also warn of what does no harm: skipped `-x` options, plugins that are shadowed or
     *  misnamed, and damaged ones whatever mca_base_component_show_load_errors says. */
    OPAL_CHECK_STRICT = 1 << 0,
    /** Also load and unload every plugin, which runs its constructors but none of its operations,
     *  so that a missing dependency or symbol becomes its `problem`. It warns of misnamed ones. */
    OPAL_CHECK_LOAD = 1 << 1
};

/** Judges every setting and plugin against all manifests, and the names that belong to no known
 *  framework too: call it once the host has declared its frameworks. Each finding is logged, a
 *  warning only once in a context's life. Returns OPAL_ERR_SETTING if any was an error. */
OPAL_API opal_status opal_context_check(opal_context *context, unsigned flags);

/** Learns the frameworks and built-in components that another program or library declares, from
 *  the manifests in its file, so that they can be described and checked. They cannot be opened. */
OPAL_API opal_status opal_context_read_host(opal_context *context, const char *file);

OPAL_END_DECLS

#endif
