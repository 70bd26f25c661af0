/* The macros that declare a component or a framework, and the manifest that they leave in the
 * binary. Include <opal/component.h> for them.
 *
 *     #define PARAMS(P)                                                       \
 *         P(size, block, "4k", 4, "Bytes a step" OPAL_RANGE("1", "1m"))       \
 *         P(bool, strict, "true", 2, "Refuse a short block")
 *     typedef OPAL_CONFIG(PARAMS) config;
 *     ...
 *     OPAL_COMPONENT(checksum, crc, CHECKSUM_ABI, "1.0.0", 20, OPAL_THREAD_SAFE, "CRC-32",
 *                    PARAMS, .init = init);
 *
 * A row is P(type, name, default as text, level 1-9, help), and the help may be followed by
 * OPAL_RANGE and its like. The types, and what the config struct holds for each:
 *
 *     int, verbosity   int            size       size_t        duration   int64_t, nanoseconds
 *     bool             bool           double     double        int64      int64_t
 *     enum             int, the choice's index   flags      unsigned, bit i for choice i
 *     string, path, files, dirs   const char *, never NULL
 *     strings          const char *const *: the items of a comma list, and then NULL
 *
 * An int, int64, size, duration or double whose default is "auto" accepts that word, and then holds
 * OPAL_AUTO converted to its type. */
#ifndef OPAL_DECLARE_H
#define OPAL_DECLARE_H

#include <opal/describe.h>

#include <stdalign.h>

OPAL_BEGIN_DECLS

/** The version of this header's interface, which every manifest records. */
#define OPAL_BASE_ABI OPAL_ABI(1, 1)

#define OPAL_AUTO (-1)

/** The bounds of a number, as text of the parameter's type; "" leaves a side open. */
#define OPAL_RANGE(least, most) "\0<" least "\0>" most
/** The names of an enum or a flag list, with commas between them and no blanks. */
#define OPAL_CHOICES(names) "\0c" names
/** Other full names for the parameter, with commas. Using a deprecated one draws a notice. */
#define OPAL_SYNONYMS(names) "\0s" names
#define OPAL_DEPRECATED(names) "\0o" names
/** A parameter that reports a fact: setting it to anything else is an error. */
#define OPAL_READ_ONLY "\0r"
/** It can change while its component runs, which must then read it through opal_config(). */
#define OPAL_LIVE "\0v"
/** Its value appears in no listing, template, log or error. */
#define OPAL_SECRET "\0x"
/** Its component does not start until something sets it, and not to "". Give "" as its default. */
#define OPAL_REQUIRED "\0q"

/** The table of a component or framework that has no parameters. */
#define OPAL_NO_PARAMS(P)

/** The struct that holds a table's values, one member for each row. */
#define OPAL_CONFIG(PARAMS)  \
    struct {                 \
        PARAMS(OPAL_MEMBER_) \
    }

/** A table of counters has rows C(kind, name, help), with a kind as in opal_counter_info. Put
 *  OPAL_COUNTERS(TABLE) after the summary text of OPAL_COMPONENT or OPAL_FRAMEWORK. Then
 *  `self->counters` points to an OPAL_COUNTER_SET(TABLE), whose members opal_count() takes. */
#define OPAL_COUNTERS(TABLE) TABLE(OPAL_COUNTER_ROW_)
#define OPAL_COUNTER_SET(TABLE)     \
    struct {                        \
        TABLE(OPAL_COUNTER_MEMBER_) \
    }

typedef struct opal_counter {
    alignas(8) int64_t value;
} opal_counter;

/** After a framework's summary text: its components run once in a context, with no instances. */
#define OPAL_NO_INSTANCES "\0I"

typedef struct opal_component opal_component;

/** A component's life: validate, open, query, init, any number of changed, and close. Any may be
 *  NULL, but one with no init declines. A framework may have all but query and init.
 *
 *  To decline quietly, as when hardware is absent, return OPAL_FAIL(OPAL_DECLINED, why). To refuse
 *  a user's setting, use OPAL_ERR_SETTING. Any other status is a failure, as is a C++ exception.
 *  The framework's policy says whether the search goes on after those two, with a warning. */
typedef struct opal_calls {
    /** Adds the component's modules with opal_module_add(). */
    opal_status (*init)(opal_component *self);
    /** Proves that the component can work here, and may lower `*priority`, with the reason in
     * opal_last_error_set(). `hint` is the framework's <framework>_base_hint, perhaps "". */
    opal_status (*query)(opal_component *self, const char *hint, int *priority);
    opal_status (*open)(opal_component *self);
    /** Runs once open has succeeded, however far query and init came. */
    void (*close)(opal_component *self);
    /** Checks the parameters in `self->config` against each other. It may read other parameters,
     *  but changes nothing and uses no framework. It runs before open, before new values are
     *  accepted, and in opal_context_check(), always with a `self` of its own that has no state. A
     *  failure is an error under every policy, except that OPAL_DECLINED means "valid, but not for
     *  this machine", of which only a check warns. */
    opal_status (*validate)(opal_component *self);
    /** Tells a running component that live parameters have changed. `before` is its former config
     *  struct. It runs on the thread that made the change, while others may be in its modules. */
    void (*changed)(opal_component *self, const void *before);
    /** The macros set this in C++. It makes the only call in `one`, and catches exceptions. */
    opal_status (*guard)(const struct opal_calls *one, opal_component *self, const void *argument,
                         int *priority);
} opal_calls;

/** The start of a manifest, in the byte order of its binary. Fields of text follow it up to
 *  `length`, each a key character, a value and a NUL; a reader skips keys that it does not know.
 *  `magic`, `length`, `base_abi` and `framework_abi` keep their places in every version. */
typedef struct opal_manifest {
    char magic[8];
    uint32_t length;
    uint32_t base_abi;
    uint32_t framework_abi;
    int32_t priority;  /**< a framework's: its opal_policy */
    uint32_t flags;    /**< a framework's: 0 */
    uint32_t ops_size; /**< a component's: 0 */
} opal_manifest;

#define OPAL_MANIFEST_MAGIC "OPALMCA"
#define OPAL_MANIFEST_SECTION "opalmca"

typedef struct opal_declaration {
    size_t size;
    const opal_manifest *manifest;
    opal_calls calls;
} opal_declaration;

/** Declares a component, for the file mca_<framework>_<name>.so or to be built in. The last
 *  arguments initialise its opal_calls, in any order. Names are in lower case, and a framework's
 *  has no `_`. */
#define OPAL_COMPONENT(framework, name, abi, version, priority, flags, summary, PARAMS, ...)       \
    OPAL_DECLARE_(opal_manifest_##framework##_##name, opal_declaration_##framework##_##name,       \
                  "F" #framework "\0N" #name "\0V" version "\0S" summary, abi, priority, flags, 0, \
                  PARAMS, __VA_ARGS__)

/** Declares a framework whose modules have the table `ops_type`. Its parameters are named
 *  <name>_base_*. The last arguments initialise its opal_calls; `.open = NULL` is none. */
#define OPAL_FRAMEWORK(name, abi, ops_type, policy, summary, PARAMS, ...)                   \
    OPAL_DECLARE_(opal_manifest_##name##_base, opal_declaration_##name##_base,              \
                  "F" #name "\0Nbase\0S" summary, abi, policy, 0, sizeof(ops_type), PARAMS, \
                  __VA_ARGS__)

/** Declares settings and counters of the host's own, as a framework that has no components, and so
 *  no selection list or hint. Declare and open it as any other. */
#define OPAL_SETTINGS(name, summary, PARAMS, ...)                                         \
    OPAL_FRAMEWORK(name, 0, char, OPAL_BEST_ONE, summary OPAL_NO_INSTANCES "\0Z", PARAMS, \
                   __VA_ARGS__)

/** The address of a declaration, for opal_context_declare(). Another file first says
 *  `OPAL_EXTERN_DECLARATION(framework, name);`. */
#define OPAL_DECLARATION(framework, name) (&opal_declaration_##framework##_##name)
#define OPAL_EXTERN_DECLARATION(framework, name) \
    OPAL_EXTERN_ const opal_declaration opal_declaration_##framework##_##name

/** Declares where a host's settings come from, once, so that `opal_info --host` knows it too. Give
 *  OPAL_HOST_DECLARATION(name) as `host` in opal_context_options, whose fields these stand for:
 *
 *      OPAL_HOST(digest, OPAL_HOST_ENV_PREFIX("DIGEST_") OPAL_HOST_USER_FILE("~/.digest.conf")
 *                        OPAL_HOST_DEFAULT("checksum_base_block", "1m"));
 */
#define OPAL_HOST(name, fields)                                                              \
    OPAL_DECLARE_(opal_host_manifest_##name, opal_host_##name, "H" #name fields, 0, 0, 0, 0, \
                  OPAL_NO_PARAMS, .open = NULL)
#define OPAL_HOST_ENV_PREFIX(prefix) "\0E" prefix
#define OPAL_HOST_USER_FILE(path) "\0U" path
#define OPAL_HOST_SYSTEM_FILE(path) "\0Y" path
#define OPAL_HOST_OVERRIDE_FILE(path) "\0O" path
#define OPAL_HOST_COMPONENT_PATH(path) "\0L" path
#define OPAL_HOST_DEFAULT(name, value) "\0D" name "\0=" value
#define OPAL_HOST_DECLARATION(name) (&opal_host_##name)

/* What follows is how the macros work, and no interface. */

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

/* Row i's value lies at offset 8 * i, so the manifest needs no offsets. */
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

/* Makes the only call in `one`. */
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

/* Calls may be left out, and named with designators before C++20. */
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
