/* A host for info_host.sh, which prints the values of the parameters that it is given. With PLUGIN
 * defined as a framework's name, it is a plugin. */
#include <opal/component.h>

#include <stdio.h>
#include <stdlib.h>

#define ABI OPAL_ABI(1, 0)

#ifdef PLUGIN

#define PARAMS(P)                                       \
    P(int, low, "1", 2, "The lower bound")              \
    P(int64, high, "9", 2, "The upper bound" OPAL_LIVE) \
    P(strings, tags, "a,b", 2, "Labels")
#define COUNTERS(C) C(bytes, packed, "Bytes <in> | out")
typedef OPAL_CONFIG(PARAMS) config;

__attribute__((constructor)) static void leave_mark(void) {
    FILE *mark = fopen("loaded", "w");
    if (mark)
        fclose(mark);
}

static opal_status validate(opal_component *self) {
    const config *settings = opal_config(self);
    return settings->low > settings->high ? OPAL_FAIL(OPAL_ERR_SETTING, "low is above high")
                                          : OPAL_OK;
}

#define COMPONENT(...) OPAL_COMPONENT(__VA_ARGS__) /* expands PLUGIN */
COMPONENT(PLUGIN, zip, ABI, "1.0", 90, 0, "Zips" OPAL_COUNTERS(COUNTERS), PARAMS,
          .validate = validate);

#else

#define CODEC_PARAMS(P)                                                      \
    P(size, block, "4k", 2, "A block" OPAL_RANGE("1", "1g"))                 \
    P(path, folder, "~/data", 2, "Where it lies" OPAL_SYNONYMS("codec_dir")) \
    P(string, mark, "a|`b`", 2, "Either <b> | `c` or *d* _e_ [f](g) h_i")    \
    P(string, salt, "hunter0", 2, "Mixed in" OPAL_SECRET)
#define CODEC_COUNTERS(C) C(events, calls, "Calls so far")
#define SERVER_PARAMS(P) P(int, threads, "2", 1, "How many")
#define LOCK_PARAMS(P) P(string, key, "", 1, "The key" OPAL_SECRET OPAL_REQUIRED)

OPAL_FRAMEWORK(codec, ABI, char, OPAL_BEST_OR_NONE, "Codecs" OPAL_COUNTERS(CODEC_COUNTERS),
               CODEC_PARAMS, .open = NULL);
OPAL_SETTINGS(server, "The host's own", SERVER_PARAMS, .open = NULL);
OPAL_COMPONENT(codec, copy, ABI, "1.0", 20, 0, "Copies", OPAL_NO_PARAMS, .open = NULL);
OPAL_COMPONENT(codec, lock, ABI, "1.0", 10, 0, "Encrypts", LOCK_PARAMS, .open = NULL);

/* clang-format off */
OPAL_HOST(packer,
          OPAL_HOST_ENV_PREFIX("PACKER_")
          OPAL_HOST_USER_FILE("~/user.conf")
          OPAL_HOST_SYSTEM_FILE("~/system.conf")
          OPAL_HOST_OVERRIDE_FILE("~/override.conf")
          OPAL_HOST_COMPONENT_PATH("~/plugins")
          OPAL_HOST_DEFAULT("codec_base_block", "8k"));
/* clang-format on */

int main(int argc, char **argv) {
    const opal_context_options options = {.size = sizeof options,
                                          .host = OPAL_HOST_DECLARATION(packer)};
    opal_context *context = NULL;
    bool failed = opal_context_create(&options, &context) ||
                  opal_context_declare(context, OPAL_DECLARATION(codec, base)) ||
                  opal_context_declare(context, OPAL_DECLARATION(codec, lock));
    for (int i = 1; i < argc && !failed; i++) {
        const char *value = NULL;
        failed = opal_param_get(context, argv[i], &value) != OPAL_OK;
        puts(failed ? opal_last_error() : value);
    }
    opal_context_destroy(context);
    return failed ? EXIT_FAILURE : EXIT_SUCCESS;
}

#endif
