/** @file
 *  Contexts, which own all settings, frameworks and loaded components.
 *
 *  Any thread may make any call on a context at any time, until opal_context_destroy(). */
#ifndef OPAL_CONTEXT_H
#define OPAL_CONTEXT_H

#include <opal/status.h>

#include <stdbool.h>
#include <stddef.h>

OPAL_BEGIN_DECLS

/** One independent instance of the library. A process may have several. */
typedef struct opal_context opal_context;

/** The severity of a log message. A framework's errors and warnings are logged unless
 *  `<framework>_base_verbose` is `none`. The other levels are logged when that parameter is at
 *  least their number. Problems in the settings are always logged. */
typedef enum opal_log_level {
    OPAL_LOG_ERROR = 0,   /**< An error. */
    OPAL_LOG_WARNING = 1, /**< A warning. */
    OPAL_LOG_STEP = 10,   /**< A step in the selection of a component. */
    OPAL_LOG_INFO = 40,   /**< Information, such as a new link. */
    OPAL_LOG_DEBUG = 80   /**< Detail for debugging. */
} opal_log_level;

/** Receives one log line, which has no newline or other control character. The callback runs inside
 *  the libopal call that logs, on that call's thread, and must not call libopal. */
typedef void opal_log_fn(void *arg, opal_log_level level, const char *message);

/** Options with which a host, the program that embeds libopal, customises a context. Set `size`. A
 *  member left zero takes its value from the `host` declaration if there is one, and otherwise has
 *  the default given here. For the first five strings, "" means none. Everything is copied. */
typedef struct opal_context_options {
    size_t size;             /**< Set to `sizeof(opal_context_options)`. */
    const char *env_prefix;  /**< The prefix of environment variables; "OPAL_MCA_". */
    const char *user_file;   /**< The user's file; "~/.opal/mca-params.conf". */
    const char *system_file; /**< The system's file; opal-mca-params.conf in sysconfdir. */
    /** The override file; opal-mca-params-override.conf in sysconfdir. */
    const char *override_file;
    /** The plugin directories. The word SYSTEM_DEFAULT stands for libopal's own. */
    const char *component_path;
    /** The host's defaults, as name, value, name, value, ..., NULL. Any setting overrides them. */
    const char *const *defaults;
    /** The settings from the host's command line, in the same form as `defaults`. */
    const char *const *command_line;
    opal_log_fn *log; /**< The log callback. By default, lines go to stderr. */
    void *log_arg;    /**< Passed to `log`. */
    /** OPAL_HOST_DECLARATION(name), to use the prefix, files, path and defaults of an
     *  OPAL_HOST(). */
    const struct opal_declaration *host;
    /** For a tool that inspects another program: a NULL-terminated list of programs or libraries.
     *  Each is read as by opal_context_read_host(), and the first OPAL_HOST() found acts as
     *  `host`. */
    const char *const *host_files;
} opal_context_options;

/** Creates a context, which the caller frees with opal_context_destroy(). `options` may be NULL.
 *  The call copies the environment. Files are read, and components are searched for, only when
 *  something first needs them. */
OPAL_API opal_status opal_context_create(const opal_context_options *options,
                                         opal_context **context);

/** Closes the frameworks, unloads their components and frees the context. If jobs, workers or
 *  segments made from the context still exist, this is deferred until the last of them is freed.
 *  Accepts NULL. */
OPAL_API void opal_context_destroy(opal_context *context);

/** Adds a reference to a context, and returns the context. Each reference needs one more
 *  opal_context_destroy(). Use it for an object that depends on a loaded component. */
OPAL_API opal_context *opal_context_retain(opal_context *context);

/** Sets a parameter from a string, overriding every source except the override file.
 *
 *  The name and the value are validated when their framework opens. Once it is open, they are
 *  validated immediately, and a bad one changes nothing. From then on only a live parameter, or a
 *  parameter of an instance that has not started, may be set; any other fails with OPAL_ERR_STATE.
 *  The `mca_base_` parameters are frozen by the first call that reads any parameter.
 *
 *  A NULL `value` removes what this function has set under that name, and counts as a read. */
OPAL_API opal_status opal_param_set(opal_context *context, const char *name, const char *value);

/** Gets a parameter's current value, in the form that opal_info prints. It reveals secret values
 *  too, and loads no component. The string lives as long as the context. */
OPAL_API opal_status opal_param_get(opal_context *context, const char *name, const char **value);

/** A change that opal_context_reload() found. Later releases may add members at the end. */
typedef struct opal_change {
    const char *name;   /**< A parameter, or a component as "framework/component". */
    const char *text;   /**< The whole change in one line, without secret values. */
    bool needs_restart; /**< What is running continues without the change. */
} opal_change;

/** Receives a change, which is valid until the callback returns. The callback may call libopal. */
typedef void opal_change_fn(void *arg, const opal_change *change);

/** Reads the parameter files and the plugin path again, and applies all changes or none. If a value
 *  is bad, a line or file is unreadable, or a `validate` callback fails, the call fails with
 *  OPAL_ERR_SETTING and changes nothing.
 *
 *  Otherwise live parameters take their new values and their components are notified. Components
 *  that have not started get all the new settings and files, and components that declined or failed
 *  may be tried again. `report` is then called for each change to what is running, and for each
 *  component that was added or removed. If `report` is NULL, changes that need a restart are logged
 *  as warnings.
 *
 *  Do not call this from a signal handler or from a component's ::opal_calls. */
OPAL_API opal_status opal_context_reload(opal_context *context, opal_change_fn *report, void *arg);

/** Gets an installation directory. `name` is "prefix", "bindir", "libdir", "libexecdir",
 *  "includedir", "datadir", "sysconfdir" or "pkglibdir" (the plugins); any other fails with
 *  OPAL_ERR_NOT_FOUND. The paths follow the loaded library, so they are correct after an
 *  installation has been moved. The string lives as long as the context. */
OPAL_API opal_status opal_context_path(opal_context *context, const char *name, const char **path);

/** Returns the version of the library that is loaded, such as "0.2.0". */
OPAL_API const char *opal_library_version(void);

OPAL_END_DECLS

#endif
