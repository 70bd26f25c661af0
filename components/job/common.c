/* Finds which launcher started this process. Launchers can nest, and the innermost one counts. */
#include "components/job/common.h"

#include "opal/util/hash.h"
#include "opal/util/os.h"
#include "opal/util/value.h"

#include <inttypes.h>
#include <stdio.h>

static bool is_in(unsigned launchers, opal__launcher_id id) {
    return launchers >> id & 1;
}

static bool is_one(const char *variable) {
    const char *value = *variable ? getenv(variable) : NULL;
    return value && strcmp(value, "1") == 0;
}

/* Returns the set of launchers whose identifying variable is set. It is empty in a privileged
 * process, which must not trust its environment. */
static unsigned launchers_in_environment(void) {
    unsigned found = 0;
    for (opal__launcher_id id = 0; id < OPAL__NO_LAUNCHER; id++)
        if (getenv(*opal__launcher_of(id)->variables) && !opal__os_privileged())
            found |= 1U << id;
    return found;
}

static unsigned inside_opal_run(unsigned launchers) {
    const char *outer = getenv("OPAL_OUTER");
    char mark[OPAL__LAUNCHER_MARK_SIZE];
    unsigned inside = 0;
    for (opal__launcher_id id = 0; id < OPAL__NO_LAUNCHER; id++)
        if (id != OPAL__RUN && is_in(launchers, id) && outer && opal__launcher_mark(id, mark) &&
            !strstr(outer, mark))
            inside |= 1U << id;
    return inside;
}

opal__job_origin opal__job_find_origin(void) {
    unsigned launchers = launchers_in_environment();
    if (is_in(launchers, OPAL__RUN) && !(launchers = inside_opal_run(launchers)))
        return (opal__job_origin){OPAL__RUN, false};
    if (launchers & (launchers - 1))
        launchers = opal__job_innermost(launchers);
    if (!launchers)
        return (opal__job_origin){OPAL__NO_LAUNCHER, true};

    opal__launcher_id id = (opal__launcher_id)__builtin_ctz(launchers);
    const opal__launcher *launcher = opal__launcher_of(id);
    return (opal__job_origin){id, is_one(launcher->size) ||
                                      (is_in(launchers, OPAL__SRUN) &&
                                       opal__job_typed_under_srun(*launcher->component != '\0'))};
}

/* Whether the user has asked for this component and no other. */
static bool is_requested(const opal_component *self) {
    const char *selection = "", *hint = "";
    opal_param_get(self->context, "job", &selection);
    opal_param_get(self->context, "job_base_hint", &hint);
    return opal__span_is(opal__span_of(selection), opal__span_of(self->name)) ||
           opal__span_is(opal__span_of(hint), opal__span_of(self->name));
}

opal_status opal__job_find_launcher(const opal_component *self, opal__launcher_id *launcher) {
    const opal__launcher *first = NULL;
    unsigned own = 0;
    for (opal__launcher_id id = 0; id < OPAL__NO_LAUNCHER; id++) {
        if (strcmp(opal__launcher_of(id)->component, self->name) == 0) {
            first = first ? first : opal__launcher_of(id);
            own |= 1U << id;
        }
    }
    if (!(own &= launchers_in_environment()))
        return OPAL_FAIL(OPAL_DECLINED, "%s is not set, so %s did not start this process",
                         first ? *first->variables : "its variable", first ? first->name : "it");

    opal__job_origin origin = opal__job_find_origin();
    bool innermost = is_in(own, origin.launcher);
    *launcher = innermost ? origin.launcher : (opal__launcher_id)__builtin_ctz(own);
    if ((innermost && !origin.alone) || is_requested(self))
        return OPAL_OK;
    if (innermost)
        return OPAL_FAIL(OPAL_DECLINED, "the launcher started no other process of this program");
    return OPAL_FAIL(OPAL_DECLINED,
                     "%s is that of an outer job, within which %s started this process; set job=%s "
                     "to join the outer one",
                     *opal__launcher_of(*launcher)->variables,
                     opal__launcher_of(origin.launcher)->name, self->name);
}

opal_status opal__job_read_number(const char *variable, int least, int most, const char *way_out,
                                  int *number) {
    static const opal__domain integers = {OPAL__INT, "", "", "", false};
    const char *text = getenv(variable);
    opal__value value;
    if (!text)
        return OPAL_FAIL(OPAL_ERR_SETTING, "%s is not set%s", variable, way_out);
    if (!opal__value_parse(&integers, text, &value) || value.integer < least ||
        value.integer > most)
        return OPAL_FAIL(OPAL_ERR_SETTING, "%s is \"%.40s\", not a number from %d to %d%s",
                         variable, text, least, most, way_out);
    *number = value.integer;
    return OPAL_OK;
}

void opal__job_name(opal_member *member, const char *job, uint32_t join) {
    const char *component = member->module->name;
    if (snprintf(member->name, sizeof member->name, "%s.%s.%" PRIu32, component, job, join) >
        OPAL_WORKER_NAME_MAX)
        snprintf(member->name, sizeof member->name, "%.9s.%.18s~%08" PRIx32 ".%" PRIu32, component,
                 job, opal__hash32(job, strlen(job)), join);
}
