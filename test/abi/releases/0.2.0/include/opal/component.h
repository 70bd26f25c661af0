/** @file
 *  Declaring components and frameworks, and selecting among components.
 *
 *  libopal's own frameworks use this same interface. Any thread may call the functions. libopal
 *  runs the ::opal_calls of one framework's components one at a time. Those callbacks, and threads
 *  that they wait for, may read parameters and, except in `validate`, use other frameworks. */
#ifndef OPAL_COMPONENT_H
#define OPAL_COMPONENT_H

#include <opal/declare.h>
#include <opal/describe.h>

OPAL_BEGIN_DECLS

/** A component, or an instance of one, that is open in one context. The library allocates it. */
struct opal_component {
    opal_context *context; /**< The context in which it is open. */
    const char *name;      /**< The name of the component, or of the instance. */
    const void *config; /**< The OPAL_CONFIG() struct. With live parameters, use opal_config(). */
    void *state;        /**< For the component's own use; initially NULL. */
    void *counters;     /**< The OPAL_COUNTER_SET() struct, which lives as long as the context. */
};

/** Returns a component's current config struct. Any thread may call this at any time. A struct
 *  never changes and lives as long as the context. New values arrive in a new struct, so a reader
 *  never sees a mix of old and new. */
static inline const void *opal_config(const opal_component *self) {
    return __atomic_load_n(&self->config, __ATOMIC_ACQUIRE); /* pairs with the base's store */
}

/** Adds `amount` to a counter, from any thread. Only a `level` counter accepts a negative
 *  amount. */
static inline void opal_count(opal_counter *counter, int64_t amount) {
    __atomic_fetch_add(&counter->value, amount, __ATOMIC_RELAXED);
}

/** An open framework, which the context owns. */
typedef struct opal_framework {
    opal_component base; /**< Holds the framework's own config and state. */
} opal_framework;

/** One usable set of a framework's operations, provided by a component. The library allocates
 *  it. */
typedef struct opal_module {
    opal_component *component; /**< The component that added the module. */
    const char *name;          /**< The name from opal_module_add(). */
    /** A copy of the operations, with the size of the framework's table. Operations that an older
     *  component does not know are NULL. */
    const void *ops;
    void *state;                 /**< For the component's own use. */
    struct opal_module *sibling; /**< The same component's next module, or NULL. */
    int priority; /**< The component's priority after `query`; INT32_MAX if the hint names it. */
} opal_module;

/** Adds a module, from a component's `init` callback. A NULL `name` means the component's name. The
 *  name and the operations are copied. The component frees `state` in `close`. */
OPAL_API opal_status opal_module_add(opal_component *self, const char *name, const void *ops,
                                     size_t ops_size, void *state);

/** Removes a module that its framework found not to work, for the reason in opal_last_error().
 *  Removing a component's last module closes and unloads the component. `status` then decides its
 *  verdict as a status from `init` would, but nothing is logged. No other thread may be using the
 *  module. */
OPAL_API void opal_module_drop(opal_module *module, opal_status status);

/** Logs a line in a component's name. To log in a framework's name, pass `&framework->base`. */
OPAL_API void opal_log(const opal_component *self, opal_log_level level, const char *format, ...)
    OPAL_PRINTF(3, 4);

/** Registers a framework or a built-in component with a context. Pass OPAL_DECLARATION(framework,
 *  name), where `name` is `base` for the framework itself. Declare a framework and its components
 *  in any order, but before the framework opens. A built-in component replaces a plugin of the same
 *  name. The declaration must outlive the context. */
OPAL_API opal_status opal_context_declare(opal_context *context,
                                          const opal_declaration *declaration);

/** Opens a declared framework, or gets it if it is open already. The call validates the framework's
 *  settings and loads nothing. A bad value or selection list fails with OPAL_ERR_SETTING. */
OPAL_API opal_status opal_framework_open(opal_context *context, const char *name,
                                         opal_framework **framework);

/** Gets the best module if `after` is NULL, and otherwise the module that ranks after `after`.
 *  Modules live as long as the context.
 *
 *  Under OPAL_ALL_THAT_WORK the first call starts every component. Under the other policies a call
 *  starts components only until one works, so asking for the next module loads the runner-up. After
 *  the last module, the call sets `*module` to NULL and returns OPAL_OK. If there is no module at
 *  all, it fails with OPAL_ERR_NOT_FOUND, and the error message lists every verdict.
 *
 *  A component can stop the search, through the ::opal_policy or by failing `validate`. The call
 *  then fails with OPAL_ERR_SETTING if a setting is the cause, and otherwise with
 *  OPAL_ERR_DAMAGED. */
OPAL_API opal_status opal_framework_select(opal_framework *framework, const opal_module *after,
                                           opal_module **module);

/** Gets the first module of the named component or instance, and starts no other component. Fails
 *  with OPAL_ERR_NOT_FOUND if the component is not installed, OPAL_ERR_SETTING if it is excluded or
 *  its settings are invalid, OPAL_DECLINED if it declined, or OPAL_ERR_DAMAGED if it failed. */
OPAL_API opal_status opal_framework_require(opal_framework *framework, const char *component,
                                            opal_module **module);

/** Returns the combined flags of the components in use. The result has OPAL_HIDDEN_THREADS if any
 *  component has it, and OPAL_THREAD_SAFE and OPAL_CHECKPOINT_READY if all components have them. */
OPAL_API unsigned opal_framework_flags(opal_framework *framework);

OPAL_END_DECLS

#endif
