/* Segments that are files, for posix and mmap, which differ only in how they reach them. */
#ifndef OPAL_SHMEM_COMMON_FILES_H
#define OPAL_SHMEM_COMMON_FILES_H

#include "components/shmem/common.h"

#include <sys/types.h>

/* The `state` of a component that uses opal__shmem_file_ops. The calls fail with -1 and errno. */
typedef struct opal__file_store {
    const char *directory; /* where the files appear */
    const char *stem;      /* a segment's place is STEM/FILE */
    const char *remedy;    /* advice for the error when the directory is full */
    int (*open)(const char *place, int flags, mode_t mode);
    int (*unlink)(const char *place);
    /* Makes an empty file that never has a name. */
    int (*open_unnamed)(const struct opal__file_store *store);
} opal__file_store;

extern const opal_shmem_ops opal__shmem_file_ops;

#endif
