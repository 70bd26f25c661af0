#include "mca/base/spelling.h"

#include "mca/base/lookup.h"

#include <stdio.h>

enum { KEY_MOST = 256 };

/* What people put between words in place of `_`. */
#define SEPARATORS ".-:/ "

static const char *guess(const opal__nearest *nearest, char *text, size_t size) {
    *text = '\0';
    if (nearest->best)
        opal__append(text, size, " (did you mean %s?)", nearest->best);
    return text;
}

void opal__framework_missing(const opal_context *context, const char *name) {
    opal__nearest nearest = {.wanted = opal__span_of(name)};
    char names[OPAL_LINE_MAX] = "", meant[KEY_MOST];
    for (const opal__framework *each = context->frameworks; each; each = each->next) {
        opal__nearest_offer(&nearest, each->name);
        opal__append(names, sizeof names, "%s%s", *names ? ", " : "", each->name);
    }
    opal_last_error_set("there is no framework '%.200s'%s; there are: %s", name,
                        guess(&nearest, meant, sizeof meant), names);
}

void opal__component_missing(const opal__framework *framework, opal__span name,
                             bool instances_too) {
    opal__nearest nearest = {.wanted = name};
    char names[1024] = "", meant[KEY_MOST];
    for (const opal__component *each = framework->components; each; each = each->next) {
        if (each->shadowed_by || (each->parent && !instances_too))
            continue;
        opal__nearest_offer(&nearest, each->self.name);
        opal__append(names, sizeof names, "%s%s", *names ? ", " : "", each->self.name);
    }
    name.length = name.length < 200 ? name.length : 200;
    if (framework->components)
        opal_last_error_set("no %s component '%.*s' is installed%s; there are: %s", framework->name,
                            OPAL_SPAN(name), guess(&nearest, meant, sizeof meant), names);
    else
        opal_last_error_set("no %s component '%.*s' is installed, nor any other; see "
                            "mca_base_component_path",
                            framework->name, OPAL_SPAN(name));
}

/* Writes `start`_`name`, or only `name` if `start` is empty, to `key`: in lower case, and with
 * every separator replaced by `_`. */
static const char *regular(char key[KEY_MOST], const char *start, opal__span name) {
    snprintf(key, KEY_MOST, "%s%s%.*s", start, *start ? "_" : "", OPAL_SPAN(name));
    for (char *at = key; *at; at++)
        *at = (char)(strchr(SEPARATORS, *at) ? '_' : opal__lower(*at));
    return key;
}

/* Finds the parameter that `key` names if the framework's name was left out, as in
 * tcp_if_include. */
static const opal__param *lacks_framework(const opal__framework *framework, const char *key) {
    char whole[KEY_MOST];
    regular(whole, framework->name, opal__span_of(key));
    for (const opal__component *each = framework->components; each; each = each->next)
        if (opal__is_named_for(whole, each))
            return opal__param_find(framework->base.self.context, whole);
    return NULL;
}

bool opal__param_suggest(opal_context *context, const char *written, char *text, size_t size) {
    char key[KEY_MOST];
    const opal__framework *own =
        opal__framework_of(context, regular(key, "", opal__span_of(written)));
    opal__nearest nearest = {.wanted = opal__span_of(key)};
    const opal__param *whole = NULL;
    for (opal__framework *each = context->frameworks; each && !whole; each = each->next) {
        if (own && each != own)
            continue;
        whole = own ? NULL : lacks_framework(each, key);
        OPAL_EACH_PART (part, each) {
            if (own && part->problem && opal__is_named_for(key, part)) {
                opal__append(text, size, "; %s cannot be used: %s", part->self.name, part->problem);
                return true;
            }
            for (const opal__param *param = part->manifest.params; param; param = param->next)
                opal__nearest_offer(&nearest, param->name);
        }
    }
    if (whole || nearest.best)
        opal__append(text, size, "; did you mean %s?", whole ? whole->name : nearest.best);
    else if (!own)
        opal__append(text, size, "; there is no framework '%.*s'", (int)strcspn(key, "_="), key);
    return false;
}

bool opal__is_open_mpi_word(opal__span word) {
    static const char words[] =
        "accelerator,allocator,atomic,backtrace,bml,btl,coll,common,compress,crcp,crs,dl,dss,"
        "errmgr,ess,event,fbtl,fcoll,filem,fs,grpcomm,hook,hwloc,if,installdirs,io,iof,memchecker,"
        "memcpy,memheap,memory,mpi,mpool,mtl,odls,ompi,oob,op,opal,orte,osc,oshmem,part,patcher,"
        "plm,pmix,pml,prte,pstat,ras,rcache,reachable,regx,rmaps,rml,routed,rtc,rte,schizo,scoll,"
        "sharedfp,smsc,snapc,spml,sshmem,sstore,state,threads,timer,topo,vprotocol";
    return opal__list_index(words, word) >= 0;
}

bool opal__is_near_miss(const opal__framework *framework, const char *key) {
    opal__span word = {key, strcspn(key, "_" SEPARATORS)}, name = opal__span_of(framework->name);
    const opal__framework *named = opal__framework_find(framework->base.self.context, word);
    if (named)
        return named == framework;
    size_t slips = name.length < 3 ? 0 : name.length < 7 ? 1 : 2;
    opal__span rest = word;
    bool run_together =
        opal__span_skip(&rest, framework->name) &&
        (opal__span_is(rest, opal__span_of("base")) || opal__component_find(framework, rest));
    return (run_together || opal__edit_distance(word, name) <= slips ||
            lacks_framework(framework, key)) &&
           !opal__is_open_mpi_word(word);
}

/* Whether `start` is the prefix with one or two typos, or with its beginning or end missing. */
static bool resembles_prefix(opal__span start, opal__span prefix) {
    if (opal__edit_distance(start, prefix) <= (prefix.length < 8 ? 1U : 2U))
        return true;
    return start.length >= 3 && start.length < prefix.length &&
           (opal__span_is(start, (opal__span){prefix.at, start.length}) ||
            opal__span_is(start, opal__span_after(prefix, prefix.length - start.length)));
}

const opal__param *opal__misspelt_variable(opal_context *context, opal__span variable) {
    opal__span prefix = opal__span_of(context->options.env_prefix), rest = variable;
    if (opal__span_skip(&rest, prefix.at))
        return NULL;
    for (size_t length = 1; length < variable.length && length <= prefix.length + 2; length++) {
        char key[KEY_MOST];
        rest = opal__span_after(variable, length);
        const opal__param *param = opal__table_get(&context->params, regular(key, "", rest));
        /* One word in capitals, as in OPAL_JOB, is more likely another program's variable. */
        if (param && (strchr(key, '_') || *rest.at == *key) &&
            resembles_prefix((opal__span){variable.at, length}, prefix))
            return param;
    }
    return NULL;
}
