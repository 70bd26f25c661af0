#include "mca/base/policy.h"

#include "mca/base/intern.h"
#include "mca/base/param.h"
#include "mca/base/settings.h"

#include <limits.h>

opal__wish opal__wish_of(const opal__framework *framework) {
    if (!framework->list)
        return (opal__wish){"", ""};
    return (opal__wish){opal__param_in_force(framework->list).value.text,
                        opal__param_in_force(framework->hint).value.text};
}

opal_policy opal__policy_of(const opal__framework *framework) {
    int32_t policy = framework->base.manifest.head.priority;
    return policy >= 0 && policy <= OPAL_BEST_OR_NONE ? (opal_policy)policy : OPAL_BEST_ONE;
}

bool opal__is_hinted(const opal__component *component, opal__wish wish) {
    return opal__span_is(opal__span_of(wish.hint), opal__span_of(component->self.name));
}

bool opal__is_named(const opal__component *component, opal__wish wish) {
    return opal__is_hinted(component, wish) ||
           (!opal__selection_drops(wish.list) &&
            opal__selection_names(wish.list, component->self.name));
}

bool opal__competes(const opal__component *component, opal__wish wish) {
    return !component->shadowed_by && (!component->parent || opal__is_named(component, wish));
}

/* Whether the override file excludes a component. A user cannot get round that by naming one of its
 * instances. */
static bool is_dropped_by_override(const opal__component *component) {
    opal_context *context = component->self.context;
    opal__arena scratch = {0};
    const opal__setting *first =
        opal__settings_strongest(context, &scratch, component->framework->name);
    context->arena.exhausted |= scratch.exhausted;
    opal__arena_free(&scratch);
    return first && first->tier == OPAL__OVERRIDE_FILE && opal__selection_drops(first->text) &&
           opal__selection_names(first->text, component->self.name);
}

const char *opal__exclusion(const opal__component *component, opal__wish wish) {
    opal_context *context = component->self.context;
    const opal__component *parent = component->parent;
    const char *framework = component->framework->name;
    bool drops = opal__selection_drops(wish.list);
    bool left_out = opal__selection_excludes(wish.list, component->self.name);
    bool parent_left_out =
        parent ? opal__selection_excludes(wish.list, parent->self.name) : left_out;
    if (drops ? left_out || parent_left_out : left_out && parent_left_out)
        return opal__intern_line(context, "%s = %s %s", framework, wish.list,
                                 !drops     ? "does not name it"
                                 : left_out ? "drops it"
                                            : "drops its component");
    if (parent && is_dropped_by_override(parent))
        return "the override file drops its component";
    if (!parent && component->manifest.bytes && component->manifest.head.flags & OPAL_ON_REQUEST &&
        !opal__is_named(component, wish))
        return opal__intern_line(context, "it is used only when the parameter %s names it",
                                 framework);
    return NULL;
}

int opal__configured_priority(const opal__component *component) {
    const opal__param *first = component->manifest.params;
    return first ? opal__param_in_force(component->parent ? first->next : first).value.integer
                 : INT_MAX;
}

bool opal__precedes(const opal__component *a, const opal__component *b) {
    if (a->hinted != b->hinted)
        return a->hinted;
    if (a->priority != b->priority)
        return a->priority > b->priority;
    return strcmp(a->self.name, b->self.name) < 0;
}

bool opal__stops_search(const opal__component *component) {
    opal_policy policy = opal__policy_of(component->framework);
    switch (component->fault) {
    case OPAL__INVALID:
        return true;
    case OPAL__REFUSED:
        return policy == OPAL_BEST_ONE || policy == OPAL_BEST_OR_NONE;
    case OPAL__BROKEN:
        return policy == OPAL_BEST_OR_NONE;
    default:
        return false;
    }
}
