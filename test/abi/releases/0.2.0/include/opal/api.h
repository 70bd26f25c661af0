/** @file
 *  The library's version, and the compiler attributes that the other headers use. */
#ifndef OPAL_API_H
#define OPAL_API_H

/** The release that these headers belong to. opal_library_version() returns the release of the
 *  library that is loaded. */
#define OPAL_LIBRARY_VERSION "0.2.0"

/** @cond */
/* clang-format off */
#ifdef __cplusplus
#define OPAL_BEGIN_DECLS extern "C" {
#define OPAL_END_DECLS }
#else
#define OPAL_BEGIN_DECLS
#define OPAL_END_DECLS
#endif
/* clang-format on */

/* OPAL_EMBEDDED is defined where a runtime hides libopal inside a library of its own. */
#if defined(OPAL_EMBEDDED)
#define OPAL_EXPORT
#elif defined(_WIN32)
#define OPAL_EXPORT __declspec(dllexport)
#else
#define OPAL_EXPORT __attribute__((visibility("default")))
#endif

#if defined(_WIN32) && !defined(OPAL_BUILDING)
#define OPAL_API
#else
#define OPAL_API OPAL_EXPORT
#endif

#ifdef __MINGW32__
#define OPAL_PRINTF(text, first) __attribute__((format(gnu_printf, text, first)))
#else
#define OPAL_PRINTF(text, first) __attribute__((format(printf, text, first)))
#endif
/** @endcond */

#endif
