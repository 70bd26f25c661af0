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
 *     bool             bool           double     double
 *     enum             int, the choice's index   flags      unsigned, bit i for choice i
 *     string, path, files, dirs   const char *, never NULL
 *
 * An int, size, duration or double whose default is "auto" accepts that word, and then holds
 * OPAL_AUTO converted to its type. */
#ifndef OPAL_DECLARE_H
#define OPAL_DECLARE_H

#include <opal/describe.h>

#include <stdalign.h>

OPAL_BEGIN_DECLS

/** The version of this header's interface, which every manifest records. */
#define OPAL_BASE_ABI OPAL_ABI(1, 0)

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

/** The table of a component or framework that has no parameters. */
#define OPAL_NO_PARAMS(P)

/** The struct that holds a table's values, one member for each row. */
#define OPAL_CONFIG(PARAMS)  \
    struct {                 \
        PARAMS(OPAL_MEMBER_) \
    }

typedef struct opal_component opal_component;

/** A component's life: open, query, init, close. Any may be NULL, but one with no init declines.
 *  A framework may have open and close.
 *
 *  To decline quietly, as when hardware is absent, return OPAL_FAIL(OPAL_DECLINED, why). To decline
 *  because of a user's setting, use OPAL_ERR_SETTING: that is a warning. Any other status is a
 *  failure, and a warning too. */
typedef struct opal_calls {
    /** Adds the component's modules with opal_module_add(). */
    opal_status (*init)(opal_component *self);
    /** Proves that the component can work here, and may lower `*priority`, with the reason in
     * opal_last_error_set(). `hint` is the framework's <framework>_base_hint, perhaps "". */
    opal_status (*query)(opal_component *self, const char *hint, int *priority);
    opal_status (*open)(opal_component *self);
    /** Runs once open has succeeded, however far query and init came. */
    void (*close)(opal_component *self);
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
 *  arguments initialise its opal_calls. Names are in lower case, and a framework's has no `_`. */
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

/** The address of a declaration, for opal_context_declare(). Another file first says
 *  `OPAL_EXTERN_DECLARATION(framework, name);`. */
#define OPAL_DECLARATION(framework, name) (&opal_declaration_##framework##_##name)
#define OPAL_EXTERN_DECLARATION(framework, name) \
    OPAL_EXTERN_ const opal_declaration opal_declaration_##framework##_##name

/* What follows is how the macros work, and no interface. */

#ifdef __cplusplus
#define OPAL_EXTERN_ extern "C"
#else
#define OPAL_EXTERN_ extern
#endif

#define OPAL_TYPE_int_ int
#define OPAL_TYPE_verbosity_ int
#define OPAL_TYPE_size_ size_t
#define OPAL_TYPE_duration_ int64_t
#define OPAL_TYPE_bool_ bool
#define OPAL_TYPE_double_ double
#define OPAL_TYPE_enum_ int
#define OPAL_TYPE_flags_ unsigned
#define OPAL_TYPE_string_ const char *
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
    const opal_declaration declaration = {sizeof(opal_declaration), &(manifest).head, {__VA_ARGS__}}

OPAL_END_DECLS

#endif
