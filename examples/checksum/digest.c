/* A host with a framework of its own. It prints the checksum of its standard input.
 *     cc -o digest digest.c adler32.c $(pkg-config --cflags --libs opal) */
#include "checksum.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define PARAMS(P) P(size, block, "64k", 4, "Bytes to read at a time" OPAL_RANGE("1", "16m"))
typedef OPAL_CONFIG(PARAMS) config;

OPAL_FRAMEWORK(checksum, CHECKSUM_ABI, checksum_ops, OPAL_BEST_ONE, "Checksums of a stream", PARAMS,
               .open = NULL);
OPAL_EXTERN_DECLARATION(checksum, adler32);

/* clang-format off */
OPAL_HOST(digest,
          OPAL_HOST_ENV_PREFIX("DIGEST_")
          OPAL_HOST_USER_FILE("~/.digest/params.conf")
          OPAL_HOST_SYSTEM_FILE("")
          OPAL_HOST_OVERRIDE_FILE("")
          OPAL_HOST_COMPONENT_PATH("~/.digest/plugins")
          OPAL_HOST_DEFAULT("checksum_base_block", "1m"));
/* clang-format on */

static opal_status print_sum(const config *settings, const opal_module *module) {
    const checksum_ops *ops = (const checksum_ops *)module->ops;
    uint8_t *block = (uint8_t *)malloc(settings->block);
    if (!block)
        return OPAL_FAIL_MEMORY();
    uint32_t sum = ops->empty;
    for (size_t size; (size = fread(block, 1, settings->block, stdin)) > 0;)
        sum = ops->add(module, sum, block, size);
    free(block);
    if (ferror(stdin))
        return OPAL_FAIL_ERRNO("cannot read the input");
    printf("%s %08" PRIx32 "\n", module->name, sum);
    return OPAL_OK;
}

int main(void) {
    const opal_context_options options = {.size = sizeof options,
                                          .host = OPAL_HOST_DECLARATION(digest)};
    opal_context *context = NULL;
    opal_framework *framework = NULL;
    opal_module *module = NULL;

    opal_status status = opal_context_create(&options, &context);
    if (status == OPAL_OK)
        status = opal_context_declare(context, OPAL_DECLARATION(checksum, base));
    if (status == OPAL_OK)
        status = opal_context_declare(context, OPAL_DECLARATION(checksum, adler32));
    if (status == OPAL_OK)
        status = opal_framework_open(context, "checksum", &framework);
    if (status == OPAL_OK)
        status = opal_framework_select(framework, NULL, &module);
    if (status == OPAL_OK) /* only the host knows when all frameworks are declared */
        status = opal_context_check(context, 0);
    if (status == OPAL_OK)
        status = print_sum((const config *)framework->base.config, module);
    if (status != OPAL_OK)
        fprintf(stderr, "digest: %s\n", opal_last_error());
    opal_context_destroy(context);
    return status == OPAL_OK ? EXIT_SUCCESS : EXIT_FAILURE;
}
