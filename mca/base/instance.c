#include "mca/base/instance.h"

#include "mca/base/intern.h"
#include "mca/base/manifest.h"
#include "mca/base/registry.h"
#include "mca/base/settings.h"
#include "mca/base/spelling.h"

/* Limited because a framework's components form a list that is searched for each setting. */
enum { INSTANCES_MOST = 1000 };

#define SUFFIX "_instance_of"

bool opal__declares_instance(const char *key) {
    size_t length = strlen(key), suffix = strlen(SUFFIX);
    return length > strcspn(key, "_") + 1 + suffix && strcmp(key + length - suffix, SUFFIX) == 0;
}

/* The instance that an _instance_of setting asks for. The setting of highest precedence counts. */
typedef struct request {
    opal__framework *framework;
    const opal__setting *setting; /* or NULL */
    const char *name, *component;
    opal__component *present; /* the existing component or instance of that name, or NULL */
    const opal__component *parent;
} request;

static request read_request(opal_context *context, opal__arena *scratch, const char *key) {
    const char *start = strchr(key, '_') + 1;
    request asked = {.framework = opal__framework_of(context, key),
                     .setting = opal__settings_strongest(context, scratch, key),
                     .name = opal__arena_slice(scratch, start, strlen(start) - strlen(SUFFIX))};
    context->arena.exhausted |= scratch->exhausted;
    if (!asked.framework || !asked.name)
        return (request){.framework = NULL};
    asked.component = asked.setting ? asked.setting->text : "";
    asked.present = opal__component_find(asked.framework, opal__span_of(asked.name));
    asked.parent = opal__component_find(asked.framework, opal__span_of(asked.component));
    return asked;
}

/* Whether the requested instance can be created. If not, sets the error. */
static bool is_sound(const request *asked) {
    const opal__framework *framework = asked->framework;
    if (framework->base.manifest.no_instances)
        opal_last_error_set("the components of %s have no instances", framework->name);
    else if (!opal__is_component_name(asked->name))
        opal_last_error_set("an instance's name has up to %d letters, digits and '_'",
                            OPAL_NAME_MOST);
    else if (strcmp(asked->name, "base") == 0 || (asked->present && !asked->present->parent))
        opal_last_error_set("the name %s is taken; give the instance another", asked->name);
    else if (!asked->parent)
        opal__component_missing(framework, opal__span_of(asked->component), false);
    else if (asked->parent->parent)
        opal_last_error_set("that is an instance itself; name its component, %s",
                            asked->parent->parent->self.name);
    else if (!asked->present && framework->instances >= INSTANCES_MOST)
        opal_last_error_set("a framework may have up to %d instances", INSTANCES_MOST);
    else
        return true;
    return false;
}

opal_status opal__instance_check(opal_context *context, const char *key) {
    opal__arena scratch = {0};
    request asked = read_request(context, &scratch, key);
    opal_status status = OPAL_OK;
    if (asked.framework && *asked.component && !is_sound(&asked))
        status = OPAL_FAIL(OPAL_ERR_SETTING, "%s is refused: %s",
                           opal__setting_quote(&scratch, asked.setting, true), opal_last_error());
    opal__arena_free(&scratch);
    return status;
}

void opal__instance_update(opal_context *context, const char *key) {
    opal__arena scratch = {0};
    request asked = read_request(context, &scratch, key);
    if (asked.framework && !(asked.present && asked.present->holds)) {
        const opal__component *parent = is_sound(&asked) ? asked.parent : NULL;
        if (asked.present && asked.present->parent)
            opal__component_retire(asked.present);
        const char *name = parent ? opal__intern(context, asked.name) : NULL;
        if (name)
            opal__component_add(asked.framework, name,
                                parent->installed ? parent->installed : parent->file, parent);
    }
    opal__arena_free(&scratch);
}

void opal__instances_update(opal_context *context) {
    for (const opal__setting *each = NULL; (each = opal__settings_next(context, each));)
        if (opal__declares_instance(each->name) && opal__setting_is_latest(context, each))
            opal__instance_update(context, each->name);
}
