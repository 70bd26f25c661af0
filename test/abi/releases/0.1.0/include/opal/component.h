/* Declaring components and frameworks, and choosing among components.
 *
 * libopal's own frameworks use nothing but this. Any thread may call the functions; the base calls
 * a component's open, query, init and close one at a time, with the context locked. */
#ifndef OPAL_COMPONENT_H
#define OPAL_COMPONENT_H

#include <opal/declare.h>
#include <opal/describe.h>

OPAL_BEGIN_DECLS

/** A component that is open in one context. The library allocates it. */
struct opal_component {
    opal_context *context;
    const char *name;
    const void *config; /**< the OPAL_CONFIG struct of its parameters */
    void *state;        /**< the component's own; NULL at first */
};

/** An open framework. Its own config and state are those of `base`. The context owns it. */
typedef struct opal_framework {
    opal_component base;
} opal_framework;

/** One working instance of a framework's operations. The library allocates it. */
typedef struct opal_module {
    opal_component *component;
    const char *name;
    /** A copy of the operations, as long as the framework's table: those that an older component
     *  does not know are NULL. */
    const void *ops;
    void *state;                 /**< the component's own */
    struct opal_module *sibling; /**< the same component's next module, or NULL */
    int priority;                /**< the component's, after its query; INT32_MAX under a hint */
} opal_module;

/** Adds a module, from a component's init. `name` may be NULL for the component's own. The name and
 *  the operations are copied; `state` is the component's to free in close. */
OPAL_API opal_status opal_module_add(opal_component *self, const char *name, const void *ops,
                                     size_t ops_size, void *state);

/** Removes a module that its framework found not to work, for the reason in opal_last_error().
 *  With its last module the component is closed and unloaded, and `status` gives its verdict as a
 *  status from init would, but nothing is logged. No other thread may be using the module. */
OPAL_API void opal_module_drop(opal_module *module, opal_status status);

/** Logs a line in a component's name, or a framework's: pass `&framework->base`. */
OPAL_API void opal_log(const opal_component *self, opal_log_level level, const char *format, ...)
    OPAL_PRINTF(3, 4);

/** Makes a framework or a built-in component known: pass OPAL_DECLARATION(framework, name), where
 *  a framework's name is `base`. Either may come first, but both before the framework opens. A
 *  built-in component is used in place of a plugin of its name. The declaration must outlive the
 *  context. */
OPAL_API opal_status opal_context_declare(opal_context *context,
                                          const opal_declaration *declaration);

/** Opens a declared framework, or finds it open: judges its settings, which are fixed from then on,
 *  and loads nothing. A bad value or selection list is OPAL_ERR_SETTING. */
OPAL_API opal_status opal_framework_open(opal_context *context, const char *name,
                                         opal_framework **framework);

/** Gives the best module if `after` is NULL, and else the one that ranks after it.
 *
 *  Under OPAL_ALL_THAT_WORK the first call starts every component. Under OPAL_BEST_ONE a call
 *  starts components only until one works, so asking past the winner loads the runner-up. Past the
 *  last module, `*module` is NULL and the status OPAL_OK. If there is none at all the status is
 *  OPAL_ERR_NOT_FOUND, and the error lists every verdict. Modules live as long as the context. */
OPAL_API opal_status opal_framework_select(opal_framework *framework, const opal_module *after,
                                           opal_module **module);

/** Gives the first module of the named component, and starts no other. The status tells why not:
 *  OPAL_ERR_NOT_FOUND (not installed), OPAL_ERR_SETTING (excluded), OPAL_DECLINED, or
 *  OPAL_ERR_DAMAGED (it failed). */
OPAL_API opal_status opal_framework_require(opal_framework *framework, const char *component,
                                            opal_module **module);

/** The flags of the components in use, combined: OPAL_HIDDEN_THREADS if any has it, and
 *  OPAL_THREAD_SAFE and OPAL_CHECKPOINT_READY if all have. */
OPAL_API unsigned opal_framework_flags(opal_framework *framework);

OPAL_END_DECLS

#endif
