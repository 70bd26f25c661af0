#include "mca/base/lookup.h"

#include "mca/base/plugins.h"

bool opal__is_named_for(const char *key, const opal__component *component) {
    const char *rest = key + strcspn(key, "_"), *name = component->self.name;
    size_t length = *rest && rest[1] == *name ? strlen(name) : 0;
    return length && !component->shadowed_by && strncmp(rest + 1, name, length) == 0 &&
           rest[1 + length] == '_';
}

/* An instance has no synonyms. */
static void read_for_synonyms(const opal__framework *framework) {
    for (opal__component *each = framework->components; each; each = each->next)
        if (!each->shadowed_by && !each->parent)
            opal__component_read(each);
}

opal__param *opal__param_find(opal_context *context, const char *key) {
    const opal__framework *framework = opal__framework_of(context, key);
    if (framework) {
        for (opal__component *each = framework->components; each; each = each->next)
            if (opal__is_named_for(key, each))
                opal__component_read(each);
        if (!opal__table_get(&context->params, key))
            read_for_synonyms(framework);
    } else if (!opal__table_get(&context->params, key)) {
        for (framework = context->frameworks; framework; framework = framework->next)
            read_for_synonyms(framework);
    }
    return opal__table_get(&context->params, key);
}
