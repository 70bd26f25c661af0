#include "mca/device/task.h"

#include "opal/util/clock.h"
#include "opal/util/os.h"
#include "opal/util/value.h"

#include <stdlib.h>

static const int64_t NOTICE_AFTER = INT64_C(5000000000);

static void conclude(opal__discovery *discovery, opal__task *task, opal_status status) {
    task->status = status;
    if (status) {
        const char *copy = opal__arena_copy(&discovery->arena, opal_last_error());
        task->error = copy ? copy : opal_status_text(status);
    }
}

static opal_status ask_here(const opal__discovery *discovery, opal__task *task) {
    const opal_device_ops *ops = task->module->ops;
    if (task->is_test)
        return ops->test(task->module, task->index);
    opal_device_request request = {sizeof request, discovery->kinds, opal__os_process_id()};
    return opal_device_probe(task->module, &request, &task->report);
}

/* Returns the value of a parameter to pass to the helper: the module's override in `ops->settings`,
 * or else the host's value. */
static const char *value_for_helper(const opal__task *task, const opal_param_info *param) {
    const opal_device_ops *ops = task->module->ops;
    for (const char *const *pair = ops->settings; pair && *pair; pair += 2)
        if (strcmp(pair[0], param->name) == 0)
            return pair[1];
    return param->value;
}

/* Writes the names and values, unless `words` is NULL, and returns how many words they are. */
static size_t put_settings(const opal__task *task, const char **words,
                           const opal_param_info *param) {
    size_t count = 0;
    for (; param; param = param->next) {
        if (param->read_only || strcmp(param->type, "selection") == 0)
            continue;
        if (words) {
            words[count] = param->name;
            words[count + 1] = value_for_helper(task, param);
        }
        count += 2;
    }
    return count;
}

/* Secrets cannot be passed to a helper, because every user of the machine can read its
 * arguments. */
static opal_status refuse_secrets(const opal_param_info *param) {
    for (; param; param = param->next)
        if (param->secret && *param->value)
            return OPAL_FAIL(OPAL_ERR_SETTING,
                             "%s is secret, so no helper can be given it; set "
                             "device_base_isolate=false",
                             param->name);
    return OPAL_OK;
}

static const char *folder_of(opal__arena *arena, const char *file) {
    size_t length = file ? strlen(file) : 0;
    while (length && !opal__os_is_slash(file[length - 1]))
        length--;
    return length ? opal__arena_slice(arena, file, length) : "";
}

/* Starts the helper for a task. It reads no parameter files or environment settings. Its arguments
 * carry the values that the host resolved, and the directory of the plugin that the host loaded. */
static opal_status ask_helper(opal__discovery *discovery, opal__task *task) {
    opal__arena *arena = &discovery->arena;
    const opal_param_info *shared = discovery->described->params, *own = task->component->params;
    opal_status status = refuse_secrets(own);
    if (status)
        return status;
    size_t first_own = HELPER_ARG_SETTINGS + put_settings(task, NULL, shared);
    size_t count = first_own + put_settings(task, NULL, own);
    const char **words = (const char **)opal__arena_alloc(arena, (count + 1) * sizeof *words);
    if (!words)
        return OPAL_FAIL_MEMORY();

    words[0] = discovery->program;
    words[HELPER_ARG_PROTOCOL] = HELPER_PROTOCOL;
    words[HELPER_ARG_FOLDER] = folder_of(arena, task->component->file);
    words[HELPER_ARG_COMPONENT] = task->component->name;
    words[HELPER_ARG_MODULE] = task->module->name;
    words[HELPER_ARG_OPERATION] = task->is_test ? "test" : "probe";
    words[HELPER_ARG_NUMBER] =
        opal__arena_printf(arena, "%zu", task->is_test ? task->index : discovery->kinds);
    put_settings(task, words + HELPER_ARG_SETTINGS, shared);
    put_settings(task, words + first_own, own);
    if (arena->exhausted)
        return OPAL_FAIL_MEMORY();
    return opal__helper_start(&task->helper, words);
}

void opal__task_start(opal__discovery *discovery, opal__task *task) {
    opal_log(task->module->component, OPAL_LOG_STEP, "%s %s in %s",
             task->is_test ? "testing a device of" : "probing", task->module->name,
             discovery->program ? "a helper process" : "this process");
    task->started = opal__now();
    task->deadline = opal__deadline(task->timeout);
    conclude(discovery, task,
             discovery->program ? ask_helper(discovery, task) : ask_here(discovery, task));
    task->blameless = task->status == OPAL_ERR_NO_MEMORY ||
                      (discovery->program && task->status == OPAL_ERR_SYSTEM);
}

typedef struct duration_text {
    char text[64];
} duration_text;

static duration_text format_duration(int64_t duration) {
    const opal__domain domain = {OPAL__DURATION, "", "", "", false};
    char buffer[sizeof(duration_text)];
    duration_text result = {""};
    opal__append(
        result.text, sizeof result.text, "%s",
        opal__value_format(&domain, (opal__value){.duration = duration}, buffer, sizeof buffer));
    return result;
}

void opal__task_warn_if_slow(const opal__discovery *discovery, const opal__task *task) {
    const opal_device_ops *ops = task->module->ops;
    if (!discovery->program || task->status || task->is_test || !ops->starts_slowly ||
        task->timeout <= NOTICE_AFTER ||
        opal__helper_await(&task->helper, task->started + NOTICE_AFTER))
        return;
    opal_log(task->module->component, OPAL_LOG_WARNING,
             "%s has not answered after %s; a GPU's driver is slow to start when no program is "
             "using it. Waiting for up to %s (device_base_timeout)",
             task->module->name, format_duration(NOTICE_AFTER).text,
             format_duration(task->timeout).text);
}

static void relay_output(const opal__task *task, const opal__helper_reply *reply) {
    const opal_component *component = task->module->component;
    opal__span rest = {reply->log, strnlen(reply->log, sizeof reply->log)};
    for (const char *end; rest.length > 1 && (end = memchr(rest.at + 1, '\n', rest.length - 1));) {
        size_t length = (size_t)(end - rest.at);
        opal_log(component, (opal_log_level)((unsigned char)*rest.at - 1), "%.*s", (int)length - 1,
                 rest.at + 1);
        rest = opal__span_after(rest, length + 1);
    }

    opal__span printed = opal__span_trim(
        (opal__span){reply->printed, strnlen(reply->printed, sizeof reply->printed)});
    if (printed.length)
        opal_log(component, OPAL_LOG_WARNING, "the driver %s printed: %.*s", task->module->name,
                 OPAL_SPAN(printed));
}

static opal_status read_reply(const opal__task *task, const opal__helper_reply *reply,
                              const void *block) {
    if (reply->status == OPAL_ERR_TIMEOUT && !*reply->error)
        return OPAL_FAIL(OPAL_ERR_TIMEOUT,
                         "broken driver: %s gave no answer within %s; if it is only slow, raise "
                         "device_base_%stimeout",
                         task->module->name, format_duration(task->timeout).text,
                         task->is_test ? "test_" : "");
    if (reply->status)
        return OPAL_FAIL((opal_status)reply->status, "%.*s", (int)sizeof reply->error,
                         reply->error);

    const opal_inventory *checked;
    if (!task->is_test && opal_inventory_attach(block, reply->size, &checked))
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "broken driver: %s overwrote the report of its devices",
                         task->module->name);
    return OPAL_OK;
}

void opal__task_finish(opal__discovery *discovery, opal__task *task) {
    if (!discovery->program || task->status)
        return;
    opal__helper_reply reply;
    void *block;
    opal_status status = opal__helper_finish(&task->helper, task->deadline, &reply, &block);
    task->blameless = status == OPAL_ERR_NO_MEMORY;
    if (!status) {
        relay_output(task, &reply);
        status = read_reply(task, &reply, block);
    }
    conclude(discovery, task, status);
    if (status || task->is_test)
        free(block);
    else
        task->report = block;
}
