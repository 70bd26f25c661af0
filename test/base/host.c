/* A host for the shell tests: prints the demo component that wins, or the one that is named. With a
 * second argument it raises SIGUSR1 at its end. */
#include "test/base/demo.h"

#include <signal.h>
#include <stdio.h>

OPAL_FRAMEWORK(demo, DEMO_ABI, demo_ops, OPAL_BEST_ONE, "For tests", OPAL_NO_PARAMS, .open = NULL);

int main(int argc, char **argv) {
    opal_context *context = NULL;
    opal_framework *framework = NULL;
    opal_module *module = NULL;
    opal_status status = opal_context_create(NULL, &context);
    if (status == OPAL_OK)
        status = opal_context_declare(context, OPAL_DECLARATION(demo, base));
    if (status == OPAL_OK)
        status = opal_framework_open(context, "demo", &framework);
    if (status == OPAL_OK)
        status = argc > 1 ? opal_framework_require(framework, argv[1], &module)
                          : opal_framework_select(framework, NULL, &module);
    if (status == OPAL_OK)
        printf("%s answers %d\n", module->name, ((const demo_ops *)module->ops)->answer());
    else
        fprintf(stderr, "%s: %s\n", opal_status_text(status), opal_last_error());
    opal_context_destroy(context);
    if (argc > 2)
        raise(SIGUSR1);
    return status != OPAL_OK;
}
