/* The grammar of parameter files. */
#ifndef OPAL_MCA_BASE_CONFIG_FILE_H
#define OPAL_MCA_BASE_CONFIG_FILE_H

#include "opal/util/arena.h"
#include "opal/util/text.h"

#include <opal/status.h>

enum { OPAL_CONFIG_FILE_MAX = 16 << 20, OPAL_CONFIG_LINE_MAX = 1 << 20 };

/* The callbacks that receive a file's contents. Line numbers start at 1. */
typedef struct opal__config_reader {
    void (*setting)(void *arg, size_t line, opal__span name, opal__span value);
    void (*variable)(void *arg, size_t line, opal__span text); /* a `-x` option */
    void (*unreadable)(void *arg, size_t line, const char *why);
    void *arg;
} opal__config_reader;

/* Reads a whole file and converts it to UTF-8. On failure, the error gives the cause. */
opal_status opal__config_load(opal__arena *arena, const char *path, opal__span *text);

void opal__config_parse(const opal__config_reader *reader, opal__span text);

#endif
