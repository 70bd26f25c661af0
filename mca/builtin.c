/* opal_context_create(), which declares libopal's own frameworks and built-in components in the
 * same way that a host declares its own. */
#include "mca/base/context.h"

#define FRAMEWORKS(X) X(device, base) X(job, base) X(shmem, base) X(transport, base)

/* The components that configure chose to build in, in the same form. */
#ifndef OPAL_BUILT_IN
#define OPAL_BUILT_IN(X)
#endif

#define DECLARE(framework, name) OPAL_EXTERN_DECLARATION(framework, name);
#define ADDRESS(framework, name) OPAL_DECLARATION(framework, name),

FRAMEWORKS(DECLARE)
OPAL_BUILT_IN(DECLARE)
static const opal_declaration *const declarations[] = {FRAMEWORKS(ADDRESS) OPAL_BUILT_IN(ADDRESS)};

opal_status opal_context_create(const opal_context_options *options, opal_context **context) {
    opal_status status = opal__context_create(options, context);
    if (status)
        return status;
    for (size_t i = 0; !status && i < OPAL_COUNT(declarations); i++)
        status = opal_context_declare(*context, declarations[i]);
    for (const char *const *file = (*context)->options.host_files; !status && file && *file; file++)
        status = opal_context_read_host(*context, *file);
    if (status) {
        opal_context_destroy(*context);
        *context = NULL;
    }
#ifdef OPAL_NO_DLOPEN
    /* This build loads no plugins. Any in the default directory belong to another build of libopal,
     * so do not scan it and warn about them. */
    if (status == OPAL_OK && strcmp((*context)->options.component_path, "SYSTEM_DEFAULT") == 0)
        (*context)->options.component_path = "";
#endif
    return status;
}
