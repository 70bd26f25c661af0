/* Prints which libopal this program runs with. */
#include <opal.h>

#include <stdio.h>

int main(void) {
    opal_context *context = NULL;
    const char *prefix;
    opal_status status = opal_context_create(NULL, &context);
    if (status == OPAL_OK)
        status = opal_context_path(context, "prefix", &prefix);
    if (status == OPAL_OK)
        printf("libopal %s in %s\n", opal_library_version(), prefix);
    else
        fprintf(stderr, "%s\n", opal_last_error());
    opal_context_destroy(context);
    return status != OPAL_OK;
}
