#include "mca/base/paths.h"

#include "mca/base/turn.h"
#include "opal/util/os.h"

#include <unistd.h>

static const struct {
    const char *name, *configured;
} directories[OPAL_PATH_COUNT] = {
    {"prefix", OPAL_DIR_PREFIX},      {"bindir", OPAL_DIR_BIN},
    {"libdir", OPAL_DIR_LIB},         {"libexecdir", OPAL_DIR_LIBEXEC},
    {"includedir", OPAL_DIR_INCLUDE}, {"datadir", OPAL_DIR_DATA},
    {"sysconfdir", OPAL_DIR_SYSCONF}, {"pkglibdir", OPAL_DIR_LIB "/opal"},
};

/* Libtool installs a DLL beside the programs. */
#ifdef _WIN32
#define LIBRARY_DIR OPAL_DIR_BIN
#else
#define LIBRARY_DIR OPAL_DIR_LIB
#endif

/* What follows the configured prefix in `path`, or NULL if the path lies elsewhere. */
static const char *below_prefix(const char *path) {
    size_t length = strlen(OPAL_DIR_PREFIX);
    while (length && OPAL_DIR_PREFIX[length - 1] == '/')
        length--;
    if (strncmp(path, OPAL_DIR_PREFIX, length) != 0 || (path[length] && path[length] != '/'))
        return NULL;
    for (path += length; path[0] == '/' && path[1] == '/';)
        path++;
    return path;
}

/* Finds the prefix of an installation that may have been moved. If the library was configured for
 * PREFIX/lib and is in X/lib, the prefix is X. Otherwise, as in a static link, it is the configured
 * one. */
static const char *find_prefix(opal__arena *arena) {
    const char *folder = opal__os_folder_of(arena, directories), *tail = below_prefix(LIBRARY_DIR);
    if (!folder || !tail || strlen(folder) < strlen(tail))
        return OPAL_DIR_PREFIX;
    size_t length = strlen(folder) - strlen(tail);
    return strcmp(folder + length, tail) == 0 ? opal__arena_slice(arena, folder, length)
                                              : OPAL_DIR_PREFIX;
}

const char *opal__path(opal_context *context, const char *name) {
    size_t i = 0;
    while (i < OPAL_COUNT(directories) && strcmp(directories[i].name, name) != 0)
        i++;
    if (i == OPAL_COUNT(directories))
        return NULL;
    const char *tail = below_prefix(directories[i].configured);
    if (!tail)
        return directories[i].configured;

    if (!context->places.prefix)
        context->places.prefix = find_prefix(&context->arena);
    if (context->places.prefix && !context->places.paths[i])
        context->places.paths[i] =
            opal__arena_printf(&context->arena, "%s%s", context->places.prefix, tail);
    return context->places.paths[i];
}

opal_status opal_context_path(opal_context *context, const char *name, const char **path) {
    if (!context || !name || !path)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_context_path was given NULL");
    opal__context_lock(context);
    *path = opal__path(context, name);
    if (*path)
        return opal__context_leave(context, OPAL_OK);

    char names[128] = "";
    for (size_t i = 0; i < OPAL_COUNT(directories); i++)
        opal__append(names, sizeof names, "%s%s", i ? ", " : "", directories[i].name);
    return opal__context_leave(
        context, OPAL_FAIL(OPAL_ERR_NOT_FOUND, "there is no path '%s'; there are %s", name, names));
}

const char *opal__path_expand(const opal_context *context, opal__arena *arena, opal__span path) {
    if (context->places.home && path.length && path.at[0] == '~' &&
        (path.length == 1 || opal__os_is_slash(path.at[1])))
        return opal__arena_printf(arena, "%s%.*s", context->places.home,
                                  OPAL_SPAN(opal__span_after(path, 1)));
    return opal__arena_slice(arena, path.at, path.length);
}

const char *opal__path_anchor(opal_context *context, opal__arena *arena, const char *path) {
    bool has_drive = OPAL_OS_PATH_SEPARATOR != ':' && path && *path && path[1] == ':';
    if (!path || opal__os_is_slash(*path) || has_drive)
        return path;
    char now[OPAL_LINE_MAX];
    if (!context->places.folder)
        context->places.folder = opal__arena_copy(&context->arena, getcwd(now, sizeof now));
    return context->places.folder ? opal__arena_printf(arena, "%s/%s", context->places.folder, path)
                                  : path;
}
