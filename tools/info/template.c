/* --template. Settings start with "# " and prose with "## ", so a script can tell them apart. */
#include "tools/info/walk.h"

#include <string.h>

static void head_comment(info_walk *walk) {
    const info_owner *owner = &walk->owner;
    info_writer *out = walk->run->out;
    info_line(out, 0, "%s", "");
    if (owner->instance_of)
        info_hanging(out, "#### ", "#### ",
                     "%s/%s: an instance of %s, whose settings it takes where it has none",
                     owner->framework, owner->component, owner->instance_of);
    else
        info_hanging(out, "#### ", "#### ", "%s/%s%s%s", owner->framework, owner->component,
                     *owner->summary ? ": " : "", owner->summary);
}

/*
 * The parameter's current setting from a file, or NULL. The template may replace or override any of
 * those files, so it must repeat the setting; the environment and the command line beat it anyway.
 * If the override file's selection list is combined with another, this is the other list.
 */
static const opal_setting_info *setting_in_files(const info_walk *walk,
                                                 const opal_param_info *param) {
    const opal_setting_info *first = info_combined(param) ? info_combined(param) : param->settings;
    INFO_EACH (opal_setting_info, setting, param->error ? NULL : first) {
        if (info_file_of(walk->description, setting) &&
            !(walk->owner.instance_of && info_is_inherited(walk->description, param, setting)))
            return setting;
    }
    return NULL;
}

/*
 * An instance's parameter is listed only if a file sets it. A new setting would stop the instance
 * from inheriting its component's.
 */
static bool belongs(const info_walk *walk, const opal_param_info *param) {
    return !walk->owner.instance_of || setting_in_files(walk, param);
}

/* The quote that a file needs around the value, which may be "", or NULL if none will do. */
static const char *quote_for(const char *value) {
    for (const char *c = value; *c; c++)
        if ((unsigned char)*c < ' ' || *c == 0x7f)
            return NULL;
    if (*value && !strpbrk(value, "#\"'"))
        return "";
    if (!strchr(value, '"'))
        return "\"";
    return strchr(value, '\'') ? NULL : "'";
}

static void show_setting(info_walk *walk, const opal_param_info *param) {
    info_writer *out = walk->run->out;
    const opal_setting_info *setting = setting_in_files(walk, param);
    const char *value = setting ? setting->text : param->default_value, *quote = quote_for(value);
    bool hidden = param->secret && *value;
    bool settable = !param->read_only && !param->environment_only && !hidden && quote;
    info_line(out, 0, "%s", "");
    if (hidden && setting)
        info_hanging(out, "## ", "## ", "%s is secret; copy its line from the %s", param->name,
                     setting->source);
    else if (!settable)
        info_hanging(out, "## ", "## ", "%s is %s", param->name, info_visible(value));
    info_hanging(out, "## ", "## ", "%s", param->help);
    info_tell_rules(out, param, "## ");
    if (!settable)
        return;
    info_value(out, "template", value);
    info_unwrapped(out, "# %s = %s%s%s", param->name, quote, value, quote);
}

opal_status info_template(const info_run *run) {
    opal_description *description = NULL;
    opal_status status = opal_context_describe(run->context, NULL, &description);
    if (status != OPAL_OK)
        return status;
    const char *host = description->host;
    info_hanging(run->out, "## ", "## ",
                 "Parameters of %s%slibopal %s. To set one, take away the # before its name and "
                 "edit the value. Check the result with: opal_info %s--check FILE",
                 host ? host : "", host ? ", on " : "", opal_library_version(),
                 host ? "--host PROGRAM " : "");
    info_walk walk = {
        .run = run, .margin = "## ", .wants = belongs, .head = head_comment, .show = show_setting};
    info_walk_all(&walk, description);
    opal_description_destroy(description);
    return OPAL_OK;
}
