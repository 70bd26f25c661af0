/* Contexts: the owner of all settings, frameworks and loaded components.
 *
 * Any thread may make any call on a context at any time, until opal_context_destroy(). */
#ifndef OPAL_CONTEXT_H
#define OPAL_CONTEXT_H

#include <opal/status.h>

#include <stddef.h>

OPAL_BEGIN_DECLS

typedef struct opal_context opal_context;

/** A framework's errors and warnings are logged unless <framework>_base_verbose is `none`, and the
 *  other levels when it is at least their number. Faults in the settings are always logged. */
typedef enum opal_log_level {
    OPAL_LOG_ERROR = 0,
    OPAL_LOG_WARNING = 1,
    OPAL_LOG_STEP = 10, /**< each step of a component's selection */
    OPAL_LOG_INFO = 40,
    OPAL_LOG_DEBUG = 80
} opal_log_level;

/** Receives one line, with no newline or other control character. It runs inside the libopal call
 *  that has something to say, on that call's thread, and must not call libopal. */
typedef void opal_log_fn(void *arg, opal_log_level level, const char *message);

/** How an embedder makes libopal its own. Set `size`, and leave zero what should keep its default.
 *  For each of the first five texts, "" means none. Everything is copied. */
typedef struct opal_context_options {
    size_t size;                /**< sizeof(opal_context_options) */
    const char *env_prefix;     /**< "OPAL_MCA_" */
    const char *user_file;      /**< "~/.opal/mca-params.conf" */
    const char *system_file;    /**< opal-mca-params.conf in sysconfdir */
    const char *override_file;  /**< opal-mca-params-override.conf in sysconfdir */
    const char *component_path; /**< directories; SYSTEM_DEFAULT stands for libopal's own */
    /** Name, value, name, value, ..., NULL: the embedder's defaults, which any setting beats. */
    const char *const *defaults;
    /** In the same form, what the user gave on the host's command line. */
    const char *const *command_line;
    opal_log_fn *log; /**< a line on stderr */
    void *log_arg;
} opal_context_options;

/** Creates a context; `options` may be NULL. The environment is copied now. Files are read and
 *  components are looked for only when something first needs them. */
OPAL_API opal_status opal_context_create(const opal_context_options *options,
                                         opal_context **context);

/** Closes the frameworks, unloads their components and frees the context. While jobs, workers or
 *  segments made from it still exist, that is put off until the last of them goes. Accepts NULL. */
OPAL_API void opal_context_destroy(opal_context *context);

/** Keeps the context alive until one more opal_context_destroy(), for an object that depends on a
 *  loaded component. Returns its argument. */
OPAL_API opal_context *opal_context_retain(opal_context *context);

/** Sets a parameter from text, above every source but the override file. The name and the value
 *  are judged when their framework opens; once it has, this call fails with OPAL_ERR_STATE. The
 *  mca_base_ parameters are fixed by the first call that reads any parameter. */
OPAL_API opal_status opal_param_set(opal_context *context, const char *name, const char *value);

/** Gives a parameter's value as opal_info prints it. The text lives as long as the context. Loads
 *  no component. */
OPAL_API opal_status opal_param_get(opal_context *context, const char *name, const char **value);

/** Gives an installed directory: "prefix", "bindir", "libdir", "libexecdir", "includedir",
 *  "datadir", "sysconfdir" or "pkglibdir" (the components). They follow the loaded library, so
 *  they are right for an installation that was moved. The text lives as long as the context. */
OPAL_API opal_status opal_context_path(opal_context *context, const char *name, const char **path);

/** The version of the library in use, such as "0.1.0". */
OPAL_API const char *opal_library_version(void);

OPAL_END_DECLS

#endif
