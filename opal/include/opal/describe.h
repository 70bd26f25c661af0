/** @file
 *  Inspecting and checking a context's frameworks, components, parameters, counters and files.
 *
 *  The library allocates every struct here, and later releases may add members at their ends. A
 *  string is never NULL unless its comment says so. Any thread may call these functions. */
#ifndef OPAL_DESCRIBE_H
#define OPAL_DESCRIBE_H

#include <opal/context.h>

#include <stdbool.h>
#include <stdint.h>

OPAL_BEGIN_DECLS

/** Builds the version number of an interface. A component is compatible if its major number equals
 *  the host's and its minor number is not above the host's. */
#define OPAL_ABI(major, minor) ((uint32_t)(major) << 16 | (uint32_t)(minor))
/** Extracts the major number from an OPAL_ABI(). */
#define OPAL_ABI_MAJOR(abi) ((unsigned)((abi) >> 16))
/** Extracts the minor number from an OPAL_ABI(). */
#define OPAL_ABI_MINOR(abi) ((unsigned)((abi)&0xffffU))

/** Flags that a component declares about itself. */
enum {
    OPAL_THREAD_SAFE = 1 << 0,      /**< Several threads may use it. */
    OPAL_HIDDEN_THREADS = 1 << 1,   /**< It, or a library that it uses, starts threads. */
    OPAL_CHECKPOINT_READY = 1 << 2, /**< It survives a checkpoint and restart of the process. */
    OPAL_ON_REQUEST = 1 << 3,       /**< It is used only if the selection list or hint names it. */
    OPAL_SAFE_TO_LOAD = 1 << 4      /**< A strict check may load it unasked, to run `validate`. */
};

/** How a framework selects among its components. Every policy except OPAL_ALL_THAT_WORK takes the
 *  first component that works, in priority order, and does not load the rest. Those policies differ
 *  in what stops the search. */
typedef enum opal_policy {
    OPAL_BEST_ONE = 0,        /**< Stops at a component that rejects a user's setting. */
    OPAL_ALL_THAT_WORK = 1,   /**< Starts every component, and uses all that work. */
    OPAL_BEST_THAT_WORKS = 2, /**< Continues after a rejected setting or a failure. */
    OPAL_BEST_OR_NONE = 3     /**< Stops at a rejected setting, a failure or a damaged plugin. */
} opal_policy;

/** The outcome of selection for one component. */
typedef enum opal_verdict {
    OPAL_VERDICT_NONE,      /**< Nothing has asked for it yet. */
    OPAL_VERDICT_SELECTED,  /**< It is in use. */
    OPAL_VERDICT_OUTRANKED, /**< A better component works. */
    OPAL_VERDICT_EXCLUDED,  /**< The selection list leaves it out. */
    OPAL_VERDICT_DECLINED,  /**< It cannot work here, or not with these settings. */
    OPAL_VERDICT_FAILED     /**< One of its callbacks failed, or its file is damaged. */
} opal_verdict;

/** What a description shows in place of a secret parameter's value, unless the value is empty. */
#define OPAL_HIDDEN_VALUE "(secret)"

/** A setting: the value that one source gives a parameter. */
typedef struct opal_setting_info {
    const struct opal_setting_info *next; /**< The next weaker setting, or NULL. */
    /** The name as written, which may be a synonym or, for an instance, use its component's
     *  name. */
    const char *name;
    const char *text;   /**< The value as written. */
    const char *source; /**< "file (PATH:LINE)", "environment", "command line" or "API". */
} opal_setting_info;

/** Describes a parameter. */
typedef struct opal_param_info {
    const struct opal_param_info *next; /**< The next parameter, or NULL. */
    const char *name;                   /**< The full name. */
    /** The name of the type. It is "int", "int64", "size", "duration", "double", "bool",
     *  "verbosity", "enum", "flags", "string", "strings" (comma-separated), "path", "files"
     *  (comma-separated paths), "dirs" (colon-separated), "selection" or "filter". */
    const char *type;
    const char *help;       /**< The help text. */
    const char *accepts;    /**< The valid values in words, with the range or choices. */
    const char *choices;    /**< An enum's or flag list's comma-separated names, or "". */
    const char *synonyms;   /**< Other names, comma-separated. */
    const char *deprecated; /**< Old names that still work, comma-separated. */
    /** The host's default, or else the component's, in canonical form. */
    const char *default_value;
    const char *value; /**< The current value in canonical form, or as written if `error` is set. */
    /** "default", or the source of `value`. Two combined selection lists show as "A and B". */
    const char *source;
    const char *error;                 /**< Why the value is rejected, or NULL. */
    const opal_setting_info *settings; /**< Its settings, strongest first. */
    int level;                         /**< Who it is for, from 1 (any user) to 9 (developers). */
    bool read_only;                    /**< It reports a fact, and cannot be changed. */
    bool environment_only;             /**< A file cannot set it, because it selects the files. */
    bool live;                         /**< It can change while its component runs. */
    bool secret;                       /**< Its values here are OPAL_HIDDEN_VALUE or "". */
    bool required;                     /**< Its component does not start unless it is set. */
    const char *pending;      /**< The value after a restart, if that differs; otherwise NULL. */
    const char *no_effect;    /**< Why its component is unusable with these settings, or NULL. */
    const char *default_text; /**< `default_value` as written, such as `64k` or `~/x`. */
} opal_param_info;

/** Describes a counter. */
typedef struct opal_counter_info {
    /** The next counter, or NULL; always NULL in opal_context_counters(). */
    const struct opal_counter_info *next;
    const char *name; /**< The full name: `<framework>_<component>_<name>`. */
    /** "events", "bytes" or "time" (nanoseconds), which only grow, or "level", which can also
     *  fall. */
    const char *kind;
    const char *help; /**< The help text. */
    int64_t value;    /**< The value; 0 until its component has started. */
} opal_counter_info;

/** Describes a component, or an instance of one. */
typedef struct opal_component_info {
    const struct opal_component_info *next; /**< The next component, or NULL. */
    const char *name;                       /**< Its name. */
    const char *summary;                    /**< Its one-line description. */
    const char *version;                    /**< Its own version. */
    const char *file;                       /**< The plugin's path; NULL if it is built in. */
    const char *shadowed_by;       /**< The file, or "built in", that is used instead; or NULL. */
    const char *problem;           /**< Why the file cannot be used, or NULL. */
    const char *reason;            /**< The reason for `verdict`. */
    const opal_param_info *params; /**< Its parameters. */
    uint32_t base_abi,       /**< The OPAL_BASE_ABI that it was built with; 0 if unreadable. */
        framework_abi;       /**< The framework ABI that it was built with; 0 if unreadable. */
    unsigned flags;          /**< Its flags, such as OPAL_THREAD_SAFE. */
    opal_verdict verdict;    /**< The outcome of selection. */
    const char *instance_of; /**< The component of which this is an instance, or NULL. */
    const opal_counter_info *counters; /**< Its counters. */
} opal_component_info;

/** Describes a framework. */
typedef struct opal_framework_info {
    const struct opal_framework_info *next; /**< The next framework, or NULL. */
    const char *name;    /**< Its name. The first, "mca", holds libopal's general parameters. */
    const char *summary; /**< Its one-line description. */
    const opal_param_info *params;         /**< Its own parameters, named `<framework>_base_*`. */
    const opal_component_info *components; /**< Its components and instances, sorted by name. */
    uint32_t abi;                          /**< The version of its interface. */
    opal_policy policy;                    /**< How it selects components. */
    bool declared;                     /**< False if it is known only from its components' files. */
    const opal_counter_info *counters; /**< Its own counters. */
} opal_framework_info;

/** A parameter file that libopal tried to read. */
typedef struct opal_file_info {
    const struct opal_file_info *next; /**< The next weaker file, or NULL. */
    const char *path;                  /**< Its path. */
    const char *role;    /**< "override", "tune", "listed", "user", "site" or "system". */
    const char *problem; /**< Why it was not read, or NULL. */
    size_t settings;     /**< The number of settings in it. */
} opal_file_info;

/** A snapshot of a context, from opal_context_describe(). */
typedef struct opal_description {
    const opal_framework_info *frameworks; /**< "mca", and then the others by name. */
    const opal_file_info *files;           /**< The parameter files, strongest first. */
    const char *host;                      /**< The name in OPAL_HOST(), or NULL. */
    const char *env_prefix;                /**< The prefix of environment variables. */
    /** The directories that were searched for plugins, in order, with colons between them
     *  (semicolons on Windows). */
    const char *plugin_path;
} opal_description;

/** Describes one framework, or all if `framework` is NULL. The call reads manifests, runs no
 *  component's code, and freezes no parameters except the `mca_base_` ones. A bad value or a
 *  damaged plugin is recorded in the description and is not a failure. An unknown framework fails
 *  with OPAL_ERR_NOT_FOUND. The caller frees the description with opal_description_destroy(), and
 *  it may outlive the context. */
OPAL_API opal_status opal_context_describe(opal_context *context, const char *framework,
                                           opal_description **description);

/** Frees a description. Accepts NULL. */
OPAL_API void opal_description_destroy(opal_description *description);

/** Returns a verdict's name: "selected", "outranked", "excluded", "declined", "failed" or
 *  "untried". */
OPAL_API const char *opal_verdict_name(opal_verdict verdict);

/** Reads a counter by its full name. The value is 0 if the counter's component has not started. */
OPAL_API opal_status opal_counter_get(opal_context *context, const char *name, int64_t *value);

/** Receives a counter, which is valid until the callback returns. It must not call libopal. */
typedef void opal_counter_fn(void *arg, const opal_counter_info *counter);

/** Calls `visit` for each counter of the open frameworks, and of every component that has ever
 *  started. The call reads no file, allocates nothing, and never waits for a component's
 *  callback. */
OPAL_API void opal_context_counters(opal_context *context, opal_counter_fn *visit, void *arg);

/** Flags for opal_context_check(). */
enum {
    /** Also warns of harmless problems: skipped `-x` options, near misses of the environment
     *  prefix, shadowed or misnamed plugins, and damaged plugins regardless of
     *  `mca_base_component_show_load_errors`. It also runs `validate` for each component that has
     *  OPAL_SAFE_TO_LOAD and a setting. */
    OPAL_CHECK_STRICT = 1 << 0,
    /** Also loads and unloads every plugin, so that a missing dependency or symbol becomes its
     *  `problem`. That runs a plugin's constructors but none of its operations. Misnamed plugins
     *  cause a warning. */
    OPAL_CHECK_LOAD = 1 << 1,
    /** Also runs `validate` for the frameworks and for all components that are not excluded,
     *  loading plugins as needed. */
    OPAL_CHECK_VALIDATE = 1 << 2,
    /** Treats the settings as a complete configuration, in which required parameters must be set.
     *  This applies to frameworks, instances, and each component that is named, has a setting or is
     *  tried first. */
    OPAL_CHECK_REQUIRED = 1 << 3
};

/** Validates every setting and plugin against all manifests. That includes names that belong to no
 *  known framework, so call this after the host has declared its frameworks. Each finding is
 *  logged, but a warning only once in a context's life. Returns OPAL_ERR_SETTING if any finding was
 *  an error. */
OPAL_API opal_status opal_context_check(opal_context *context, unsigned flags);

/** Reads the frameworks and built-in components that another program or library declares, from the
 *  manifests in `file`. They can then be described and checked, but not opened. */
OPAL_API opal_status opal_context_read_host(opal_context *context, const char *file);

OPAL_END_DECLS

#endif
