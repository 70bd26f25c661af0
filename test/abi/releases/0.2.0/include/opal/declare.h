/** @file
 *  The macros that declare a component or a framework.
 *
 *  A declaration leaves a manifest in the binary, which libopal can read without running any code.
 *  Include <opal/component.h> to use the macros.
 *
 *      #define PARAMS(P)                                                       \
 *          P(size, block, "4k", 4, "Bytes a step" OPAL_RANGE("1", "1m"))       \
 *          P(bool, strict, "true", 2, "Refuse a short block")
 *      typedef OPAL_CONFIG(PARAMS) config;
 *      ...
 *      OPAL_COMPONENT(checksum, crc, CHECKSUM_ABI, "1.0.0", 20, OPAL_THREAD_SAFE, "CRC-32",
 *                     PARAMS, .init = init);
 *
 *  Each row of a parameter table is `P(type, name, default, level, help)`. The default is a string,
 *  and the level is 1 (any user) to 9 (developers). Modifiers such as OPAL_RANGE() may follow the
 *  help. The config struct has one member for each row:
 *
 *  | Type                      | Member                                                     |
 *  |---------------------------|------------------------------------------------------------|
 *  | int, verbosity            | `int`                                                      |
 *  | int64                     | `int64_t`                                                  |
 *  | size                      | `size_t`                                                   |
 *  | duration                  | `int64_t`, in nanoseconds                                  |
 *  | bool, double              | `bool`, `double`                                           |
 *  | enum                      | `int`, the index of the choice                             |
 *  | flags                     | `unsigned`, with bit i for choice i                        |
 *  | string, path, files, dirs | `const char *`, never NULL                                 |
 *  | strings                   | `const char *const *`, a comma list's items and then NULL  |
 *
 *  An int, int64, size, duration or double whose default is "auto" accepts that word, and then
 *  holds OPAL_AUTO converted to its type. */
#ifndef OPAL_DECLARE_H
#define OPAL_DECLARE_H

#include <opal/describe.h>

#include <stdalign.h>

OPAL_BEGIN_DECLS

/** The version of this header's interface, which every manifest records. */
#define OPAL_BASE_ABI OPAL_ABI(1, 1)

/** The value of a numeric parameter that is set to "auto". */
#define OPAL_AUTO (-1)

/** Gives a numeric parameter inclusive bounds, as strings of its type. "" leaves a side open. */
#define OPAL_RANGE(least, most) "\0<" least "\0>" most
/** Lists the names of an enum or a flag list, separated by commas without spaces. */
#define OPAL_CHOICES(names) "\0c" names
/** Gives a parameter other full names, separated by commas. */
#define OPAL_SYNONYMS(names) "\0s" names
/** Works like OPAL_SYNONYMS(), but using one of these names logs a notice. */
#define OPAL_DEPRECATED(names) "\0o" names
/** Marks a parameter that reports a fact. Setting it to another value is an error. */
#define OPAL_READ_ONLY "\0r"
/** Marks a parameter that can change while its component runs. Read it through opal_config(). */
#define OPAL_LIVE "\0v"
/** Marks a parameter whose value appears in no listing, template, log or error message. */
#define OPAL_SECRET "\0x"
/** Marks a parameter that must be set, and not to "", for its component to start. Give "" as its
 *  default. */
#define OPAL_REQUIRED "\0q"

/** The table of a component or framework that has no parameters. */
#define OPAL_NO_PARAMS(P)

/** Expands to the struct type that holds a parameter table's values, with a member for each row. */
#define OPAL_CONFIG(PARAMS)  \
    struct {                 \
        PARAMS(OPAL_MEMBER_) \
    }

/** Declares a table of counters. Put it after the summary string of OPAL_COMPONENT() or
 *  OPAL_FRAMEWORK(). Each row is `C(kind, name, help)`, with a kind from
 *  opal_counter_info::kind. */
#define OPAL_COUNTERS(TABLE) TABLE(OPAL_COUNTER_ROW_)
/** Expands to the struct type that opal_component::counters points to, with an ::opal_counter for
 *  each row of the table. */
#define OPAL_COUNTER_SET(TABLE)     \
    struct {                        \
        TABLE(OPAL_COUNTER_MEMBER_) \
    }

/** A counter, which opal_count() updates. */
typedef struct opal_counter {
    alignas(8) int64_t value; /**< The current value. */
} opal_counter;

/** Declares that a framework's components run once in a context, with no instances. Put it after
 *  the framework's summary string. */
#define OPAL_NO_INSTANCES "\0I"

/** @cond */
typedef struct opal_component opal_component;
/** @endcond */

/** The callbacks of a component's life cycle. They run in the order `validate`, `open`, `query`,
 *  `init`, `changed` any number of times, and `close`. Any may be NULL, but a component without
 *  `init` declines. A framework may have all except `query` and `init`.
 *
 *  To decline without a warning, as when hardware is absent, return `OPAL_FAIL(OPAL_DECLINED,
 *  why)`. To reject a user's setting, use OPAL_ERR_SETTING. Any other error status is a failure,
 *  and so is a C++ exception. After a rejection or a failure, the framework's ::opal_policy decides
 *  whether the search continues with a warning. */
typedef struct opal_calls {
    /** Adds the component's modules with opal_module_add(). */
    opal_status (*init)(opal_component *self);
    /** Checks that the component can work here. It may lower `*priority`, giving the reason with
     *  opal_last_error_set(). `hint` is the value of `<framework>_base_hint`, which may be "". */
    opal_status (*query)(opal_component *self, const char *hint, int *priority);
    /** Sets up the component's state. */
    opal_status (*open)(opal_component *self);
    /** Frees the component's state. It runs if `open` succeeded, whatever `query` and `init`
     *  did. */
    void (*close)(opal_component *self);
    /** Checks the parameters in `self->config` against each other. It may read other parameters,
     *  but must change nothing and use no framework. It runs before `open`, before new values are
     *  accepted, and in opal_context_check(), always with a separate `self` that has no state.
     *
     *  A failure is an error under every policy. The exception is OPAL_DECLINED, which means
     *  "valid, but not for this machine" and causes a warning only in a check. */
    opal_status (*validate)(opal_component *self);
    /** Tells a running component that live parameters have changed. `before` is its previous config
     *  struct. It runs on the thread that made the change, while other threads may be using the
     *  component's modules. */
    void (*changed)(opal_component *self, const void *before);
    /** Runs the only callback that is set in `one`, and catches exceptions. The macros set this
     *  member in C++. */
    opal_status (*guard)(const struct opal_calls *one, opal_component *self, const void *argument,
                         int *priority);
} opal_calls;

/** The start of a manifest, in the byte order of its binary. Text fields follow it up to `length`,
 *  each consisting of a key character, a value and a NUL. A reader skips keys that it does not
 *  know. The first four members keep their offsets in every version. */
typedef struct opal_manifest {
    char magic[8];          /**< OPAL_MANIFEST_MAGIC. */
    uint32_t length;        /**< The length of the whole manifest in bytes. */
    uint32_t base_abi;      /**< The OPAL_BASE_ABI that it was built with. */
    uint32_t framework_abi; /**< The version of the framework's interface. */
    int32_t priority;       /**< A component's priority, or a framework's ::opal_policy. */
    uint32_t flags;         /**< A component's flags; 0 for a framework. */
    uint32_t ops_size; /**< The size of a framework's table of operations; 0 for a component. */
} opal_manifest;

/** The first bytes of every manifest. */
#define OPAL_MANIFEST_MAGIC "OPALMCA"
/** The section of a binary that holds its manifests. */
#define OPAL_MANIFEST_SECTION "opalmca"

/** What the macros define for a component, a framework or a host. */
typedef struct opal_declaration {
    size_t size;                   /**< `sizeof(opal_declaration)` when it was compiled. */
    const opal_manifest *manifest; /**< Its manifest. */
    opal_calls calls;              /**< Its callbacks. */
} opal_declaration;

/** Declares a component, to be built in or to be the plugin `mca_<framework>_<name>.so`. Names are
 *  in lower case, and a framework's name has no `_`. `abi` is the version of the framework's
 *  interface, and `version` is the component's own, as a string. A higher `priority` is preferred.
 *  `flags` combines OPAL_THREAD_SAFE and the other component flags. The last arguments initialise
 *  the component's ::opal_calls, in any order. */
#define OPAL_COMPONENT(framework, name, abi, version, priority, flags, summary, PARAMS, ...)       \
    OPAL_DECLARE_(opal_manifest_##framework##_##name, opal_declaration_##framework##_##name,       \
                  "F" #framework "\0N" #name "\0V" version "\0S" summary, abi, priority, flags, 0, \
                  PARAMS, __VA_ARGS__)

/** Declares a framework whose modules have operations of the type `ops_type`. `policy` is an
 *  ::opal_policy. The parameters are named `<name>_base_*`. The last arguments initialise the
 *  framework's ::opal_calls; write `.open = NULL` if it has none. */
#define OPAL_FRAMEWORK(name, abi, ops_type, policy, summary, PARAMS, ...)                   \
    OPAL_DECLARE_(opal_manifest_##name##_base, opal_declaration_##name##_base,              \
                  "F" #name "\0Nbase\0S" summary, abi, policy, 0, sizeof(ops_type), PARAMS, \
                  __VA_ARGS__)

/** Declares the host's own parameters and counters, as a framework without components. It has no
 *  selection list or hint. Register and open it like any other framework. */
#define OPAL_SETTINGS(name, summary, PARAMS, ...)                                         \
    OPAL_FRAMEWORK(name, 0, char, OPAL_BEST_ONE, summary OPAL_NO_INSTANCES "\0Z", PARAMS, \
                   __VA_ARGS__)

/** Expands to the address of a declaration, for opal_context_declare(). */
#define OPAL_DECLARATION(framework, name) (&opal_declaration_##framework##_##name)
/** Lets OPAL_DECLARATION() refer to a declaration in another source file. */
#define OPAL_EXTERN_DECLARATION(framework, name) \
    OPAL_EXTERN_ const opal_declaration opal_declaration_##framework##_##name

/** Declares where a host's settings come from, so that `opal_info --host` finds them too. Pass
 *  OPAL_HOST_DECLARATION(name) as opal_context_options::host. For example:
 *
 *      OPAL_HOST(digest, OPAL_HOST_ENV_PREFIX("DIGEST_") OPAL_HOST_USER_FILE("~/.digest.conf")
 *                        OPAL_HOST_DEFAULT("checksum_base_block", "1m"));
 *
 *  Each field supplies the default for a member of ::opal_context_options. */
#define OPAL_HOST(name, fields)                                                              \
    OPAL_DECLARE_(opal_host_manifest_##name, opal_host_##name, "H" #name fields, 0, 0, 0, 0, \
                  OPAL_NO_PARAMS, .open = NULL)
/** A field of OPAL_HOST() for opal_context_options::env_prefix. */
#define OPAL_HOST_ENV_PREFIX(prefix) "\0E" prefix
/** A field of OPAL_HOST() for opal_context_options::user_file. */
#define OPAL_HOST_USER_FILE(path) "\0U" path
/** A field of OPAL_HOST() for opal_context_options::system_file. */
#define OPAL_HOST_SYSTEM_FILE(path) "\0Y" path
/** A field of OPAL_HOST() for opal_context_options::override_file. */
#define OPAL_HOST_OVERRIDE_FILE(path) "\0O" path
/** A field of OPAL_HOST() for opal_context_options::component_path. */
#define OPAL_HOST_COMPONENT_PATH(path) "\0L" path
/** A field of OPAL_HOST() for one entry of opal_context_options::defaults. */
#define OPAL_HOST_DEFAULT(name, value) "\0D" name "\0=" value
/** Expands to the address of an OPAL_HOST() declaration. */
#define OPAL_HOST_DECLARATION(name) (&opal_host_##name)

/* The rest of this file implements the macros, and is not part of the interface. */

#ifdef __cplusplus
#define OPAL_EXTERN_ extern "C"
#else
#define OPAL_EXTERN_ extern
#endif

#define OPAL_TYPE_int_ int
#define OPAL_TYPE_verbosity_ int
#define OPAL_TYPE_int64_ int64_t
#define OPAL_TYPE_size_ size_t
#define OPAL_TYPE_duration_ int64_t
#define OPAL_TYPE_bool_ bool
#define OPAL_TYPE_double_ double
#define OPAL_TYPE_enum_ int
#define OPAL_TYPE_flags_ unsigned
#define OPAL_TYPE_string_ const char *
#define OPAL_TYPE_strings_ const char *const *
#define OPAL_TYPE_path_ const char *
#define OPAL_TYPE_files_ const char *
#define OPAL_TYPE_dirs_ const char *

/* Row i's value is at offset 8 * i, so the manifest needs no offsets. */
#define OPAL_MEMBER_(type, name, initial, level, help) alignas(8) OPAL_TYPE_##type##_ name;

/* Each row is a char array of its own, which is never padded and keeps every literal short. */
#define OPAL_ROW_(type, name, initial, level, help) \
    "P" name "\0t" type "\0d" initial "\0l" level "\0h" help
#define OPAL_ROW_MEMBER_(type, name, initial, level, help) \
    char row_##name[sizeof(OPAL_ROW_(#type, #name, initial, #level, help))];
#define OPAL_ROW_TEXT_(type, name, initial, level, help) \
    OPAL_ROW_(#type, #name, initial, #level, help),

#define OPAL_COUNTER_ROW_(kind, name, help) "\0C" #name "\0k" #kind "\0?" help
#define OPAL_COUNTER_MEMBER_(kind, name, help) opal_counter name;

/* Runs the only callback that is set in `one`. */
static inline opal_status opal_call_(const opal_calls *one, opal_component *self,
                                     const void *argument, int *priority) {
    if (one->init)
        return one->init(self);
    if (one->query)
        return one->query(self, (const char *)argument, priority);
    if (one->changed)
        one->changed(self, argument);
    else
        one->close(self);
    return OPAL_OK;
}

/* Silences the warnings about omitted callbacks, and about designators before C++20. */
#if defined __cplusplus && ((defined __clang__ && __clang_major__ >= 10) || __GNUC__ >= 12)
#define OPAL_QUIET_CPLUSPLUS_ _Pragma("GCC diagnostic ignored \"-Wc++20-extensions\"")
#else
#define OPAL_QUIET_CPLUSPLUS_
#endif
/* clang-format off */
#define OPAL_QUIET_BEGIN_                                              \
    _Pragma("GCC diagnostic push")                                     \
    _Pragma("GCC diagnostic ignored \"-Wmissing-field-initializers\"") \
    _Pragma("GCC diagnostic ignored \"-Wpedantic\"")                   \
    OPAL_QUIET_CPLUSPLUS_
/* clang-format on */
#define OPAL_QUIET_END_ _Pragma("GCC diagnostic pop")

/* The manifest is exported so that no linker drops it. */
#define OPAL_DECLARE_(manifest, declaration, names, abi, priority, flags, ops_size, PARAMS, ...) \
    struct manifest##_layout {                                                                   \
        opal_manifest head;                                                                      \
        char text[sizeof(names)];                                                                \
        PARAMS(OPAL_ROW_MEMBER_)                                                                 \
    };                                                                                           \
    OPAL_EXTERN_ OPAL_EXPORT const struct manifest##_layout manifest;                            \
    OPAL_EXTERN_ OPAL_EXPORT const opal_declaration declaration;                                 \
    __attribute__((section(OPAL_MANIFEST_SECTION), used))                                        \
    const struct manifest##_layout manifest = {                                                  \
        {OPAL_MANIFEST_MAGIC, sizeof(manifest), OPAL_BASE_ABI, abi, priority, flags, ops_size},  \
        names,                                                                                   \
        PARAMS(OPAL_ROW_TEXT_)};                                                                 \
    OPAL_QUIET_BEGIN_                                                                            \
    const opal_declaration declaration = {sizeof(opal_declaration), &(manifest).head,            \
                                          OPAL_CALLS_(__VA_ARGS__)};                             \
    OPAL_QUIET_END_                                                                              \
    struct manifest##_layout

OPAL_END_DECLS

#ifdef __cplusplus
#include <opal/declare_cxx.h>
#else
#define OPAL_CALLS_(...) \
    { __VA_ARGS__ }
#endif

#endif
