/* This is the only user of libltdl. */
#include "mca/base/loader.h"

#include "mca/base/intern.h"
#include "mca/base/log.h"
#include "mca/base/plugins.h"
#include "mca/base/registry.h"
#include "mca/base/turn.h"
#include "opal/util/fast.h"
#include "opal/util/options.h"
#include "opal/util/os.h"

#include <stdio.h>

typedef struct plugin {
    char name[OPAL_LINE_MAX], symbol[128];
    void *library;
    const opal_declaration *declaration;
} plugin;

#ifdef OPAL_NO_DLOPEN

static opal_status open_library(const char *file, uint64_t stamp, plugin *opened) {
    (void)file, (void)stamp, (void)opened;
    return OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "this libopal was configured with --disable-dlopen, and "
                                           "loads no plugin; build it in with --enable-mca-static");
}

static void close_library(void *library) {
    (void)library;
}

#else

#include <ltdl.h>

/* Serialises libltdl, whose state is global and unlocked. Also keeps other threads from loading a
 * plugin between opal__os_library_name() and the use of that name. The lock is recursive, because a
 * plugin's constructor may load another plugin. */
static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;
static _Thread_local int library_lock_depth;

static void lock_libraries(void) {
    if (library_lock_depth++ == 0)
        pthread_mutex_lock(&library_lock);
}

static void unlock_libraries(void) {
    if (--library_lock_depth == 0)
        pthread_mutex_unlock(&library_lock);
}

static opal_status open_with_ltdl(plugin *opened) {
    bool started = lt_dlinit() == 0;
    if (started && (opened->library = lt_dlopen(opened->name))) {
        opened->declaration = lt_dlsym(opened->library, opened->symbol);
        return opened->declaration
                   ? OPAL_OK
                   : OPAL_FAIL(OPAL_ERR_DAMAGED, "it does not export %s", opened->symbol);
    }
    opal_last_error_set("libltdl cannot open it: %s", lt_dlerror());
    if (started)
        lt_dlexit();
    return OPAL_ERR_SYSTEM;
}

static opal_status open_library(const char *file, uint64_t stamp, plugin *opened) {
    lock_libraries();
    opal__os_library_name(file, stamp, opened->name, sizeof opened->name);
    /* Load the library with the dynamic linker first, binding every symbol. libltdl binds lazily,
     * so an undefined function would crash the process when called, and it reports every failure as
     * "file not found". */
    void *bound;
    opal_status status = opal__os_bind_library(opened->name, &bound);
    if (!status) {
        status = open_with_ltdl(opened);
        opal__os_release_library(bound);
    }
    unlock_libraries();
    return status;
}

static void close_library(void *library) {
    lock_libraries();
    opal__os_pin_signal_handlers();
    lt_dlclose(library);
    lt_dlexit();
    unlock_libraries();
}

#endif

/* These two release and retake the context's lock around a component's code. The caller holds the
 * framework's turn. */
static void unlock_for_call(const opal__component *component) {
    component->framework->calls++;
    opal__context_unlock(component->self.context);
}

static void relock_after_call(const opal__component *component) {
    opal__context_lock(component->self.context);
    component->framework->calls--;
}

static opal_status open_plugin(opal__component *component) {
    plugin opened = {.name = ""};
    snprintf(opened.symbol, sizeof opened.symbol, "opal_declaration_%s_%s",
             component->manifest.framework, component->manifest.name);
    unlock_for_call(component);
    opal_status status = open_library(component->file, component->stamp, &opened);
    relock_after_call(component);
    component->library = opened.library;
    component->declaration = opened.declaration;
    opal__span cause = opal__span_of(status ? opal_last_error() : "");
    if (status && opal__span_skip(&cause, opened.name) && opal__span_skip(&cause, ": "))
        opal_last_error_set("%s", cause.at); /* drop the file name, which `problem` has too */
    return status;
}

static opal_status take_calls(opal__component *component) {
    const opal_declaration *theirs = component->declaration;
    const opal__manifest *read = &component->manifest;
    if (!theirs)
        return OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "its code is in another program");
    if (theirs->manifest->length != read->head.length ||
        memcmp(theirs->manifest, read->bytes, read->head.length) != 0)
        return OPAL_AGAIN;
    opal_declaration ours;
    opal_status status = OPAL_OPTIONS_COPY(&ours, theirs, opal_declaration);
    component->calls = ours.calls;
    return status;
}

/* Reads the manifest again when the loaded library's differs from the one that was read. The file
 * may have changed after its stamp was compared, or in a way that the stamp does not show. */
static opal_status read_again(opal__component *component) {
    const char *before = component->manifest.bytes; /* interned */
    component->holds = false;
    opal__component_forget(component);
    if (!opal__component_read(component) || component->manifest.bytes != before)
        return OPAL_AGAIN;
    return OPAL_FAIL(OPAL_ERR_DAMAGED,
                     "this process has an earlier version of it, and the system cannot load the "
                     "two side by side; restart the process");
}

opal_status opal__component_load(opal__component *component) {
    opal_status status = component->file ? open_plugin(component) : OPAL_OK;
    if (!status)
        status = take_calls(component);
    if (status == OPAL_AGAIN) {
        opal__component_unload(component);
        status = read_again(component);
    }
    if (status && status != OPAL_AGAIN) {
        component->problem =
            opal__intern_line(component->self.context, "%s: %s",
                              component->file ? component->file : "built in", opal_last_error());
        opal__component_unload(component);
    }
    return status;
}

void opal__component_unload(opal__component *component) {
    void *library = component->library;
    if (!library)
        return;
    component->library = NULL;
    component->declaration = NULL;
    unlock_for_call(component);
    close_library(library);
    relock_after_call(component);
}

static opal_status call_as(opal__component *self, opal_calls one, const void *argument,
                           int *priority) {
    opal_status status =
        (self->calls.guard ? self->calls.guard : opal_call_)(&one, &self->self, argument, priority);
    if (status || one.query)
        opal__hide_secrets_in_error(self);
    return status;
}

opal_status opal__component_call(opal__component *component, opal_calls one, const void *argument,
                                 int *priority) {
    if (!one.init && !one.query && !one.close && !one.changed)
        return OPAL_OK;
    /* A framework's own callbacks may select its components, so they are not counted in `calls`. */
    int own = component == &component->framework->base;
    component->framework->calls -= own;
    unlock_for_call(component);
    opal_status status = call_as(component, one, argument, priority);
    relock_after_call(component);
    component->framework->calls += own;
    if (status && (one.close || one.changed))
        opal_log(&component->self, OPAL_LOG_WARNING, "its %s call failed: %s",
                 one.close ? "close" : "changed", opal_last_error());
    return status;
}

opal_status opal__component_validate(opal__component *component, const void *config) {
    if (!component->calls.validate)
        return OPAL_OK;
    opal__component stand_in = {.self = {.context = component->self.context,
                                         .name = component->self.name,
                                         .config = config,
                                         .counters = component->self.counters},
                                .framework = component->framework,
                                .manifest = component->manifest,
                                .calls = component->calls};
    opal_last_error_set("its validate call gave no reason");
    component->framework->validator = opal__thread();
    unlock_for_call(component);
    opal_status status =
        call_as(&stand_in, (opal_calls){.init = stand_in.calls.validate}, NULL, NULL);
    relock_after_call(component);
    component->framework->validator = 0;
    return status == OPAL_OK || status == OPAL_DECLINED ? status : OPAL_ERR_SETTING;
}
