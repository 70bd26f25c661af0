/* opal_mpirun: becomes Open MPI's mpirun, with an environment in which the ranks use pml/libopal.
 */
#include "adapters/openmpi/ompi.h"

#include <opal/component.h>

#include <dlfcn.h>
#include <err.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

OPAL_PRINTF(1, 2) static char *format(const char *pattern, ...) {
    char *text;
    va_list args;
    va_start(args, pattern);
    if (vasprintf(&text, pattern, args) < 0)
        errx(EXIT_FAILURE, "out of memory");
    va_end(args);
    return text;
}

static void set_variable(const char *prefix, const char *name, const char *value) {
    char *variable = format("%s%s", prefix, name);
    if (setenv(variable, value, 1) != 0)
        err(EXIT_FAILURE, "cannot set %s", variable);
    free(variable);
}

static void check(opal_status status) {
    if (status)
        errx(EXIT_FAILURE, "%s", opal_last_error());
}

/* ---- The plugins ---- */

static void check_plugin(const char *folder, const char *framework) {
    char *file = format("%s/mca_%s_libopal.so", folder, framework);
    char *component = format("mca_%s_libopal_component", framework);
    void *plugin = dlopen(file, RTLD_NOW);
    if (!plugin || !dlsym(plugin, component))
        errx(EXIT_FAILURE, "cannot use the plugin: %s; install libopal again", dlerror());
    free(component);
    free(file);
}

/* Checks that the plugins load, and returns their directory. */
static char *find_plugins(void) {
    opal_context *context;
    const char *components;
    check(opal_context_create(NULL, &context));
    check(opal_context_path(context, "pkglibdir", &components));
    char *folder = format("%s/openmpi", components);
    opal_context_destroy(context);
    if (strchr(folder, ':'))
        errx(EXIT_FAILURE, "Open MPI cannot search %s, which has a colon; move libopal", folder);
    check_plugin(folder, "pml");
    check_plugin(folder, "hook");
    return folder;
}

/* ---- Open MPI's settings, from the environment and its files ---- */

typedef struct setting {
    char *text; /* NULL if nothing sets it; Open MPI owns it */
    mca_base_var_source_t source;
} setting;

/* Open MPI keeps the address of `into->text` until it is finalised. */
static void read_setting(const char *name, setting *into) {
    int index =
        mca_base_var_register("ompi", name, NULL, NULL, NULL, MCA_BASE_VAR_TYPE_STRING, NULL, 0, 0,
                              OPAL_INFO_LVL_9, MCA_BASE_VAR_SCOPE_READONLY, &into->text);
    if (index < 0 || mca_base_var_get_value(index, NULL, &into->source, NULL) != OPAL_SUCCESS)
        errx(EXIT_FAILURE, "cannot read Open MPI's parameter %s", name);
}

static void configure_open_mpi(const char *folder) {
    setting pml = {0}, osc = {0}, rdma_priority = {0};
    if (opal_init_util(NULL, NULL) != OPAL_SUCCESS)
        errx(EXIT_FAILURE, "cannot read Open MPI's settings");
    read_setting("pml", &pml);
    read_setting("osc", &osc);
    read_setting("osc_rdma_priority", &rdma_priority);

    /*
     * Fail rather than silently replace the user's variable. hook.c detects the settings that
     * override ours.
     */
    if (pml.text && pml.source == MCA_BASE_VAR_SOURCE_ENV && *pml.text &&
        (*pml.text == '^') == (strstr(pml.text, "libopal") != NULL))
        errx(EXIT_FAILURE,
             OMPI_PREFIX "pml is \"%s\", which excludes libopal; unset it, or use mpirun",
             pml.text);
    set_variable(OMPI_PREFIX, "pml", "libopal");

    /* Debian's file drops osc/pt2pt, which is the only way for one-sided calls between machines. */
    if (osc.text && osc.source == MCA_BASE_VAR_SOURCE_FILE && strcmp(osc.text, "^ucx,pt2pt") == 0)
        set_variable(OMPI_PREFIX, "osc", "^ucx");
    /*
     * In 4.1.4, osc/rdma crashes in MPI_Compare_and_swap() on a window from MPI_Win_allocate().
     * With a priority below 100, it leaves those windows to osc/sm.
     */
    if (!rdma_priority.text)
        set_variable(OMPI_PREFIX, "osc_rdma_priority", "99");

    char *path = format("%s:%s", folder, mca_base_component_path);
    set_variable(OMPI_PREFIX, "mca_base_component_path", path);
    free(path);
    opal_finalize_util();
}

/* ---- libopal's settings ---- */

static void ignore_log(void *arg, opal_log_level level, const char *message) {
    (void)arg;
    (void)level;
    (void)message;
}

/*
 * Exits before the job starts if a file or a variable has a bad value. The ranks print any
 * warnings.
 */
static void check_settings(void) {
    opal_context_options options = {.size = sizeof options, .log = ignore_log};
    opal_context *context;
    opal_framework *framework;
    check(opal_context_create(&options, &context));
    check(opal_framework_open(context, "shmem", &framework));
    check(opal_framework_open(context, "transport", &framework));
    opal_context_destroy(context);
}

static void forward_settings(void) {
    char **variables = opal_argv_copy(environ); /* setenv() may move the original */
    if (!variables)
        errx(EXIT_FAILURE, "out of memory");
    for (char **each = variables; *each; each++) {
        char *value = *each, *name = strsep(&value, "=");
        if (value && strncmp(name, LIBOPAL_PREFIX, strlen(LIBOPAL_PREFIX)) == 0)
            set_variable(FORWARDED_PREFIX, name + strlen(LIBOPAL_PREFIX), value);
    }
    opal_argv_free(variables);
}

int main(int argc, char **argv) {
    (void)argc;
    static char mpirun[] = "mpirun.openmpi";
    char *folder = find_plugins();
    configure_open_mpi(folder);
    free(folder);
    check_settings();
    forward_settings();

    argv[0] = mpirun;
    execvp(mpirun, argv);
    err(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN,
        "cannot run %s, from the package openmpi-bin", mpirun);
}
