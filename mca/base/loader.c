/* Loading and unloading plugins. This is the only user of libltdl. */
#include "mca/base/base.h"

#include "opal/util/options.h"
#include "opal/util/os.h"

#include <stdio.h>

#ifdef OPAL_NO_DLOPEN

static opal_status open_library(opal__component *component) {
    (void)component;
    return OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "this libopal was configured with --disable-dlopen, and "
                                           "loads no plugin; build it in with --enable-mca-static");
}

static void close_library(void *library) {
    (void)library;
}

#else

#include <ltdl.h>

/* libltdl's state belongs to the process, and it has no lock of its own. */
static pthread_mutex_t ltdl_lock = PTHREAD_MUTEX_INITIALIZER;

static opal_status open_library(opal__component *component) {
    /* libltdl binds lazily, so an undefined function would kill the process at its call, and it
     * reports every failure as "file not found". So the dynamic linker goes first. */
    void *bound;
    opal_status status = opal__os_bind_library(component->file, &bound);
    if (status)
        return status;

    char symbol[128];
    snprintf(symbol, sizeof symbol, "opal_declaration_%s_%s", component->framework->name,
             component->self.name);
    pthread_mutex_lock(&ltdl_lock);
    bool started = lt_dlinit() == 0;
    if (started && (component->library = lt_dlopen(component->file)))
        component->declaration = lt_dlsym(component->library, symbol);
    if (!component->library)
        status = OPAL_FAIL(OPAL_ERR_SYSTEM, "libltdl cannot open it: %s", lt_dlerror());
    else if (!component->declaration)
        status = OPAL_FAIL(OPAL_ERR_DAMAGED, "it does not export %s", symbol);
    if (!component->library && started)
        lt_dlexit();
    pthread_mutex_unlock(&ltdl_lock);
    opal__os_release_library(bound);
    return status;
}

static void close_library(void *library) {
    pthread_mutex_lock(&ltdl_lock);
    lt_dlclose(library);
    lt_dlexit();
    pthread_mutex_unlock(&ltdl_lock);
}

#endif

static opal_status take_calls(opal__component *component) {
    const opal_declaration *theirs = component->declaration;
    const opal__manifest *read = &component->manifest;
    if (!theirs)
        return OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "its code is in another program");
    if (theirs->manifest->length != read->head.length ||
        memcmp(theirs->manifest, read->bytes, read->head.length) != 0)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "it was replaced while this process ran; start again");
    opal_declaration ours;
    opal_status status = OPAL_OPTIONS_COPY(&ours, theirs, opal_declaration);
    component->calls = ours.calls;
    return status;
}

bool opal__component_load(opal__component *component) {
    if ((!component->file || open_library(component) == OPAL_OK) &&
        take_calls(component) == OPAL_OK)
        return true;
    const char *place = component->file ? component->file : "built in";
    opal__span cause = opal__span_of(opal_last_error());
    if (opal__span_skip(&cause, place)) /* the dynamic linker has named it */
        opal__span_skip(&cause, ": ");
    component->problem =
        opal__arena_printf(&component->self.context->arena, "%s: %s", place, cause.at);
    opal__component_unload(component);
    return false;
}

void opal__component_unload(opal__component *component) {
    if (!component->library)
        return;
    close_library(component->library);
    component->library = NULL;
    component->declaration = NULL;
}
