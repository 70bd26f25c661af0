/* Finding the manifests in a library or program: binary_elf.c or binary_pe.c, by the system. */
#ifndef OPAL_MCA_BASE_BINARY_H
#define OPAL_MCA_BASE_BINARY_H

#include "opal/util/os.h"

#include <inttypes.h>

typedef struct opal__binary {
    int fd;
    uint64_t size;
} opal__binary;

/* Finds the manifest section; `*length` is 0 if there is none. First checks that the file is for
 * this architecture and is as long as its headers say, because loading a truncated library raises
 * SIGBUS. */
opal_status opal__binary_find_manifests(const opal__binary *file, uint64_t *offset,
                                        uint64_t *length);

static inline opal_status opal__binary_holds(const opal__binary *file, uint64_t offset,
                                             uint64_t length) {
    if (offset <= file->size && length <= file->size - offset)
        return OPAL_OK;
    return OPAL_FAIL(OPAL_ERR_DAMAGED,
                     "it is cut short: its %" PRIu64 " bytes are fewer than its headers promise; "
                     "install it again",
                     file->size);
}

static inline opal_status opal__binary_read(const opal__binary *file, uint64_t offset, void *buffer,
                                            size_t length) {
    opal_status status = opal__binary_holds(file, offset, length);
    if (status == OPAL_OK && !opal__os_read_at(file->fd, buffer, length, offset))
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "it could not be read to its end");
    return status;
}

/* Checks that the file starts with `magic`. In a shorter file, only the bytes present are
 * compared. */
static inline opal_status opal__binary_starts(const opal__binary *file, const char *magic,
                                              size_t length, const char *format) {
    char start[4] = {0};
    length = file->size < length ? (size_t)file->size : length;
    opal_status status = opal__binary_read(file, 0, start, length);
    for (size_t i = 0; status == OPAL_OK && i < length; i++)
        if (start[i] != magic[i])
            return OPAL_FAIL(OPAL_ERR_DAMAGED, "it is not a shared library (no %s header)", format);
    return status;
}

#endif
