/* The device framework: chooses the modules to probe, runs them and merges their reports. */
#include "mca/device/address.h"
#include "mca/device/merge.h"
#include "mca/device/task.h"
#include "opal/util/clock.h"
#include "opal/util/options.h"
#include "opal/util/text.h"

#include <pthread.h>
#include <stdlib.h>

#define PARAMS(P)                                                                               \
    P(bool, isolate, "true", 4,                                                                 \
      "Run each driver in a helper process. If false, drivers run in the host, where they may " \
      "start threads, set signal handlers, print, hang or crash")                               \
    P(duration, timeout, "auto", 3,                                                             \
      "How long a driver in a helper may take to list its devices. auto is a minute for "       \
      "NVIDIA's and AMD's drivers, and 8 seconds for others" OPAL_RANGE("1ms", "") OPAL_LIVE)   \
    P(duration, test_timeout, "60s", 4,                                                         \
      "How long a driver in a helper may take to build and run the test kernel" OPAL_RANGE(     \
          "1ms", "") OPAL_LIVE)
typedef OPAL_CONFIG(PARAMS) config;

#define COUNTERS(C)                                                                     \
    C(events, discoveries, "Discoveries that gave an inventory")                        \
    C(events, discovery_failures, "Discoveries that gave none")                         \
    C(time, discovery_time, "Time spent in discoveries")                                \
    C(events, driver_timeouts, "Probes and tests that a driver did not finish in time") \
    C(events, driver_failures, "Probes and tests in which a driver failed, crashed or exited")
typedef OPAL_COUNTER_SET(COUNTERS) counters;

enum { ALL_KINDS = 2 * OPAL_DEVICE_NETWORK - 1 };

/* An NVIDIA driver that is not kept in persistence mode has been reported to take 6.5 s to start,
 * and takes longer with more GPUs. */
static const int64_t USUAL_TIMEOUT = INT64_C(8000000000), SLOW_START_TIMEOUT = INT64_C(60000000000);

/* The state of one opal_inventory_discover() call. */
typedef struct survey {
    opal__discovery shared;
    const config *settings; /* as they were at its start */
    counters *counted;
    opal__task *probes; /* best first */
    size_t probe_count;
    opal__sighting *sightings;
    size_t sighting_count;
} survey;

/* The framework's state is a mutex that serialises discoveries, because one discovery may drop a
 * module that another is using. */
static opal_status open_framework(opal_component *self) {
    self->state = malloc(sizeof(pthread_mutex_t));
    if (!self->state)
        return OPAL_FAIL_MEMORY();
    pthread_mutex_init(self->state, NULL);
    return OPAL_OK;
}

static void close_framework(opal_component *self) {
    pthread_mutex_destroy(self->state);
    free(self->state);
}

OPAL_FRAMEWORK(device, OPAL_DEVICE_ABI, opal_device_ops, OPAL_ALL_THAT_WORK,
               "The machine's topology, and its compute and network devices" OPAL_NO_INSTANCES
                   OPAL_COUNTERS(COUNTERS),
               PARAMS, .open = open_framework, .close = close_framework);

static opal_status describe(opal_context *context, opal_description **description,
                            const opal_framework_info **framework) {
    opal_status status = opal_context_describe(context, "device", description);
    if (status)
        return status;
    *framework = (*description)->frameworks;
    while (strcmp((*framework)->name, "device") != 0)
        *framework = (*framework)->next;
    return OPAL_OK;
}

/* Returns the kinds of device that a component declares with OPAL_DEVICE_KINDS, or all kinds if it
 * declares none. */
static unsigned kinds_of(const opal_component_info *component) {
    for (const opal_param_info *param = component->params; param; param = param->next) {
        opal__span name = opal__span_of(param->name);
        if (!opal__span_skip(&name, "device_") || !opal__span_skip(&name, component->name) ||
            strcmp(name.at, "_kinds") != 0)
            continue;
        unsigned kinds = 0;
        for (unsigned kind = 1; kind & ALL_KINDS; kind <<= 1)
            if (opal__list_index(param->value, opal__span_of(opal_device_kind_name(kind))) >= 0)
                kinds |= kind;
        return kinds;
    }
    return ALL_KINDS;
}

/* Inserts a probe after all probes of equal or higher priority, so that ties stay in name order. */
static opal_status add_probe(survey *self, opal_module *module,
                             const opal_component_info *component) {
    opal__task *probes = realloc(self->probes, (self->probe_count + 1) * sizeof *probes);
    if (!probes)
        return OPAL_FAIL_MEMORY();
    self->probes = probes;
    size_t place = self->probe_count++;
    for (; place && probes[place - 1].module->priority < module->priority; place--)
        probes[place] = probes[place - 1];
    const opal_device_ops *ops = module->ops;
    int64_t timeout = self->settings->timeout;
    if (timeout == OPAL_AUTO)
        timeout = ops->starts_slowly ? SLOW_START_TIMEOUT : USUAL_TIMEOUT;
    probes[place] = (opal__task){.module = module, .component = component, .timeout = timeout};
    return OPAL_OK;
}

static opal_status plan_probes(survey *self) {
    for (const opal_component_info *component = self->shared.described->components; component;
         component = component->next) {
        if (component->shadowed_by || !(kinds_of(component) & self->shared.kinds))
            continue;
        /* Skip a component that cannot start. Its verdict has the reason, and the base layer has
         * logged any warning. */
        opal_module *module;
        opal_status status =
            opal_framework_require(self->shared.framework, component->name, &module);
        if (status == OPAL_ERR_NO_MEMORY)
            return status;
        if (status)
            continue;
        for (; module && !status; module = module->sibling)
            status = add_probe(self, module, component);
        if (status)
            return status;
    }
    return OPAL_OK;
}

static void count_fault(const survey *self, const opal__task *task) {
    if (task->status == OPAL_ERR_TIMEOUT)
        opal_count(&self->counted->driver_timeouts, 1);
    else if (task->status && task->status != OPAL_DECLINED && !task->blameless)
        opal_count(&self->counted->driver_failures, 1);
}

/* Runs the tasks concurrently. Fails if the host ran out of a resource, such as memory or file
 * descriptors, because the inventory would then lack working devices. */
static opal_status run_side_by_side(survey *self, opal__task *tasks, size_t count) {
    for (size_t i = 0; i < count; i++)
        if (tasks[i].module)
            opal__task_start(&self->shared, &tasks[i]);
    for (size_t i = 0; i < count; i++)
        if (tasks[i].module)
            opal__task_warn_if_slow(&self->shared, &tasks[i]);
    for (size_t i = 0; i < count; i++)
        if (tasks[i].module)
            opal__task_finish(&self->shared, &tasks[i]);
    for (size_t i = 0; i < count; i++)
        count_fault(self, &tasks[i]);
    for (size_t i = 0; i < count; i++)
        if (tasks[i].blameless)
            return OPAL_FAIL(tasks[i].status, "%s", tasks[i].error);
    return OPAL_OK;
}

/* Drops the modules that declined, or those that failed. A component takes its verdict from the
 * last module dropped, so the caller drops the failures, which are more informative, second. */
static void drop_modules(survey *self, bool declined) {
    for (opal__task *probe = self->probes; probe < self->probes + self->probe_count; probe++) {
        if (!probe->status || declined != (probe->status == OPAL_DECLINED))
            continue;
        opal_log(probe->module->component, declined ? OPAL_LOG_STEP : OPAL_LOG_WARNING, "%s",
                 probe->error);
        opal_module_drop(probe->module, OPAL_FAIL(probe->status, "%s", probe->error));
        probe->module = NULL;
    }
}

static opal_status list_sightings(survey *self) {
    size_t count = 0;
    for (size_t source = 0; source < self->probe_count; source++) {
        const opal_inventory *report = self->probes[source].report;
        for (size_t i = 0; report && opal_inventory_at(report, i); i++)
            count++;
    }
    self->sightings = opal__arena_alloc(&self->shared.arena, count * sizeof(opal__sighting));
    if (!self->sightings)
        return OPAL_FAIL_MEMORY();
    for (size_t source = 0; source < self->probe_count; source++) {
        const opal_inventory *report = self->probes[source].report;
        for (const opal_device *device = NULL;
             report && (device = opal_inventory_next(report, device, 0, NULL));)
            self->sightings[self->sighting_count++] =
                (opal__sighting){.device = device, .source = source};
    }
    opal__settle_addresses(self->sightings, self->sighting_count);
    return OPAL_OK;
}

/* Tests each device in its own helper process, so that a crash does not affect the other
 * results. */
static opal_status run_tests(survey *self) {
    opal__task *tests =
        opal__arena_alloc(&self->shared.arena, self->sighting_count * sizeof *tests);
    if (!tests)
        return OPAL_FAIL_MEMORY();
    for (size_t i = 0; i < self->sighting_count; i++) {
        const opal__sighting *seen = &self->sightings[i];
        const opal__task *probe = &self->probes[seen->source];
        const opal_device_ops *ops = probe->module->ops;
        if (ops->test && opal_device_kind(seen->device) & self->shared.kinds & OPAL_DEVICE_COMPUTE)
            tests[i] = (opal__task){.module = probe->module,
                                    .component = probe->component,
                                    .is_test = true,
                                    .index = opal_device_index(seen->device),
                                    .timeout = self->settings->test_timeout};
    }
    opal_status status = run_side_by_side(self, tests, self->sighting_count);
    for (size_t i = 0; i < self->sighting_count; i++) {
        self->sightings[i].tested = tests[i].is_test;
        self->sightings[i].test_error = tests[i].error;
    }
    return status;
}

static opal_status fail_with_verdicts(const survey *self) {
    opal_description *description;
    const opal_framework_info *framework;
    opal_status status = describe(self->shared.framework->base.context, &description, &framework);
    if (status)
        return status;
    char verdicts[OPAL_LINE_MAX] = "";
    for (const opal_component_info *one = framework->components; one; one = one->next)
        if (!one->shadowed_by && kinds_of(one) & self->shared.kinds)
            opal__append(verdicts, sizeof verdicts, "%s%s %s (%s)", *verdicts ? "; " : "",
                         one->name, opal_verdict_name(one->verdict), one->reason);
    opal_description_destroy(description);
    return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "no device component works: %s",
                     *verdicts ? verdicts : "none that finds such devices is installed");
}

static opal_status run_survey(survey *self, bool test, opal_inventory **inventory) {
    if (self->settings->isolate) {
        const char *folder;
        opal_status status =
            opal_context_path(self->shared.framework->base.context, "libexecdir", &folder);
        if (status)
            return status;
        self->shared.program =
            opal__arena_printf(&self->shared.arena, "%s/" HELPER_PROGRAM, folder);
        if (!self->shared.program)
            return OPAL_FAIL_MEMORY();
    }
    opal_status status = plan_probes(self);
    if (!status)
        status = run_side_by_side(self, self->probes, self->probe_count);
    if (status)
        return status;
    drop_modules(self, true);
    drop_modules(self, false);

    status = list_sightings(self);
    if (!status && !self->sighting_count)
        status = fail_with_verdicts(self);
    if (!status && test)
        status = run_tests(self);
    return status ? status
                  : opal__inventory_merge(self->sightings, self->sighting_count, self->shared.kinds,
                                          inventory);
}

opal_status opal_inventory_discover(opal_context *context, const opal_inventory_options *options,
                                    opal_inventory **inventory) {
    if (inventory)
        *inventory = NULL;
    if (!context || !inventory)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "opal_inventory_discover() needs a context and a place for its result");
    opal_inventory_options ours;
    opal_status status = OPAL_OPTIONS_COPY(&ours, options, opal_inventory_options);
    if (status)
        return status;
    if (ours.kinds & ~(unsigned)ALL_KINDS)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the kinds %#x are not all OPAL_DEVICE_ kinds",
                         ours.kinds);

    survey self = {.shared.kinds = ours.kinds ? ours.kinds : ALL_KINDS};
    opal_description *description;
    status = opal_framework_open(context, "device", &self.shared.framework);
    if (!status)
        status = describe(context, &description, &self.shared.described);
    if (status)
        return status;
    const opal_component *base = &self.shared.framework->base;
    self.counted = base->counters;

    pthread_mutex_lock(base->state);
    int64_t start = opal__now();
    self.settings = opal_config(base);
    status = run_survey(&self, ours.test, inventory);
    opal_count(&self.counted->discovery_time, opal__now() - start);
    opal_count(status ? &self.counted->discovery_failures : &self.counted->discoveries, 1);
    pthread_mutex_unlock(base->state);

    for (size_t i = 0; i < self.probe_count; i++)
        opal_inventory_destroy(self.probes[i].report);
    free(self.probes);
    opal__arena_free(&self.shared.arena);
    opal_description_destroy(description);
    return status;
}
