/* --json in a build without Jansson: no document can be created, so the rest is never reached. */
#include "tools/common/fields.h"

const bool info_json_built = false;

opal_status info_json_create(info_group *root) {
    (void)root;
    return OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "--json needs Jansson, and this program was built "
                                           "without it; use --parsable");
}

bool info_json_open(const info_group *parent, const char *key, info_group *child) {
    (void)parent, (void)key, (void)child;
    return false;
}

bool info_json_put(const info_group *group, const char *key, const char *text, bool literal) {
    (void)group, (void)key, (void)text, (void)literal;
    return false;
}

bool info_json_finish(info_group *root) {
    (void)root;
    return false;
}
