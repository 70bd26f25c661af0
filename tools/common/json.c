/* --json, through Jansson. */
#include "tools/common/fields.h"

#include <jansson.h>
#include <stdlib.h>
#include <string.h>

const bool info_json_built = true;

opal_status info_json_create(info_group *root) {
    root->json = json_object();
    return root->json ? OPAL_OK : OPAL_FAIL_MEMORY();
}

/* Takes over `value`, which may be NULL. */
static bool add(const info_group *group, const char *key, json_t *value) {
    if (group->is_list)
        return json_array_append_new(group->json, value) == 0;
    return json_object_set_new(group->json, key, value) == 0;
}

bool info_json_open(const info_group *parent, const char *key, info_group *child) {
    child->json = json_object_get(parent->json, key);
    if (!child->is_list && json_is_object(child->json))
        return true;
    child->json = child->is_list ? json_array() : json_object();
    return add(parent, key, child->json);
}

/* A path or a value may be any bytes, but JSON holds only Unicode. */
static json_t *string_of(const char *text) {
    errno = 0;
    json_t *string = json_string(text);
    char *ascii = string || errno == ENOMEM ? NULL : malloc(4 * strlen(text) + 1);
    if (!ascii)
        return string;
    char *to = ascii;
    for (const unsigned char *from = (const unsigned char *)text; *from; from++)
        to += snprintf(to, sizeof "\\xNN", *from < 0x80 ? "%c" : "\\x%02x", *from);
    *to = '\0';
    string = json_string(ascii);
    free(ascii);
    return string;
}

bool info_json_put(const info_group *group, const char *key, const char *text, bool literal) {
    return add(group, key, literal ? json_loads(text, JSON_DECODE_ANY, NULL) : string_of(text));
}

bool info_json_finish(info_group *root) {
    int result = json_dumpf(root->json, stdout, JSON_INDENT(2) | JSON_REAL_PRECISION(15));
    json_decref(root->json);
    putchar('\n');
    return result == 0;
}
