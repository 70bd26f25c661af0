/* Iterating over the parameters and counters, and the output that their listings share. */
#ifndef OPAL_TOOLS_INFO_WALK_H
#define OPAL_TOOLS_INFO_WALK_H

#include "tools/info/listings.h"

/* A component, an instance, or a framework itself, whose component is "base". */
typedef struct info_owner {
    const char *framework, *component, *summary;
    const char *instance_of; /* or NULL */
    const opal_param_info *params;
    const opal_counter_info *counters;
} info_owner;

typedef struct info_walk info_walk;
struct info_walk {
    const info_run *run;
    const char *text;   /* for use by the callbacks below */
    const char *margin; /* before the notice of hidden parameters; may be NULL */
    /* Filters. A NULL filter accepts everything. */
    bool (*wants_owner)(const info_walk *walk);
    bool (*wants)(const info_walk *walk, const opal_param_info *param);
    bool (*wants_counter)(const info_walk *walk, const opal_counter_info *counter);
    /* Called before an owner's first item is shown. */
    void (*head)(info_walk *walk);
    /* Each runs inside its item's group of fields. With no `show_counter`, counters are skipped. */
    void (*show)(info_walk *walk, const opal_param_info *param);
    void (*show_counter)(info_walk *walk, const opal_counter_info *counter);

    /* The walk itself maintains the fields below. */
    const opal_description *description;
    info_owner owner;
    size_t owner_params, owner_counters; /* how many of the owner's have been shown */
    size_t shown, hidden;
    int deepest; /* the lowest --level that would hide no parameter */
};

void info_walk_all(info_walk *walk, const opal_description *description);

/* Opens the groups mca:FRAMEWORK:COMPONENT:KIND:NAME, and closes them. */
void info_open_item(info_writer *out, const char *framework, const char *component,
                    const char *kind, const char *name);
void info_close_item(info_writer *out);

/* The value, or a pair of quotes if it is empty. */
const char *info_visible(const char *value);

/* Write the fields of a parameter that depend on its settings, and the fields that do not. */
void info_put_state(info_writer *out, const opal_param_info *param);
void info_put_declaration(info_writer *out, const opal_param_info *param);

/* The lines below a parameter's help. */
void info_tell_rules(info_writer *out, const opal_param_info *param, const char *margin);

/* The file that holds a setting, or NULL. */
const opal_file_info *info_file_of(const opal_description *all, const opal_setting_info *setting);

/* Whether a setting of an instance's parameter is really its component's. */
bool info_is_inherited(const opal_description *all, const opal_param_info *param,
                       const opal_setting_info *setting);

/* The other selection list that the override file's list is combined with, or NULL. */
const opal_setting_info *info_combined(const opal_param_info *param);

#endif
