/* How the writer hands fields to a machine-readable style. */
#ifndef OPAL_TOOLS_COMMON_FIELDS_H
#define OPAL_TOOLS_COMMON_FIELDS_H

#include <opal/status.h>

#include <stdbool.h>

enum { INFO_DEPTH_MAX = 16 };

/* A group or list that is open. */
typedef struct info_group {
    char *prefix; /* the keys that lead to it, each followed by a colon */
    struct json_t *json;
    bool is_list;
    unsigned items;
} info_group;

/*
 * Implemented by json.c, or by json_absent.c in a build without Jansson. The functions that return
 * a bool return false when memory has run out. `key` is NULL in a list. A literal is a number or a
 * boolean.
 */
extern const bool info_json_built;
opal_status info_json_create(info_group *root);
bool info_json_open(const info_group *parent, const char *key, info_group *child);
bool info_json_put(const info_group *group, const char *key, const char *text, bool literal);
/* Prints the document, and frees it. */
bool info_json_finish(info_group *root);

#endif
