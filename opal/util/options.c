#include "opal/util/options.h"

#include <string.h>

enum { SIZE_LIMIT = 4096 };

opal_status opal__options_copy(void *ours, size_t size, const void *theirs, const char *type) {
    memset(ours, 0, size);
    if (!theirs)
        return OPAL_OK;

    size_t given = *(const size_t *)theirs;
    if (given < sizeof given || given > SIZE_LIMIT)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the `size` of the %s is %zu; set it to sizeof(%s)",
                         type, given, type);
    for (size_t i = size; i < given; i++)
        if (((const char *)theirs)[i])
            return OPAL_FAIL(OPAL_ERR_VERSION,
                             "the %s sets a field that libopal " OPAL_LIBRARY_VERSION
                             " does not know; use the libopal that the program was built with",
                             type);
    memcpy(ours, theirs, given < size ? given : size);
    return OPAL_OK;
}
