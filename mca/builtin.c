/* Creating a context, with libopal's own frameworks declared to it as a host's would be. */
#include "mca/base/base.h"

/* Weak until each front end exists. */
OPAL_EXTERN_DECLARATION(device, base) __attribute__((weak));
OPAL_EXTERN_DECLARATION(job, base) __attribute__((weak));
OPAL_EXTERN_DECLARATION(shmem, base) __attribute__((weak));
OPAL_EXTERN_DECLARATION(transport, base) __attribute__((weak));

opal_status opal_context_create(const opal_context_options *options, opal_context **context) {
    static const opal_declaration *const declarations[] = {
        OPAL_DECLARATION(device, base), OPAL_DECLARATION(job, base), OPAL_DECLARATION(shmem, base),
        OPAL_DECLARATION(transport, base)};
    opal_status status = opal__context_create(options, context);
    for (size_t i = 0; !status && i < OPAL_COUNT(declarations); i++) {
        if (declarations[i] && (status = opal_context_declare(*context, declarations[i]))) {
            opal_context_destroy(*context);
            *context = NULL;
        }
    }
    return status;
}
