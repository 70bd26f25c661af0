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

#define OUR_PREFIX "OPAL_MCA_"
#define THEIR_PREFIX "OMPI_MCA_"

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

static bool starts_with(const char *text, const char *prefix) {
    return strncmp(text, prefix, strlen(prefix)) == 0;
}

static void check(opal_status status) {
    if (status)
        errx(EXIT_FAILURE, "%s", opal_last_error());
}

/* ---- The plugin ---- */

/* The plugin's folder, once it is sure that the plugin loads. */
static char *find_plugin(void) {
    opal_context *context;
    const char *components;
    check(opal_context_create(NULL, &context));
    check(opal_context_path(context, "pkglibdir", &components));
    char *folder = format("%s/openmpi", components),
         *file = format("%s/mca_pml_libopal.so", folder);
    opal_context_destroy(context);

    if (strchr(folder, ':'))
        errx(EXIT_FAILURE, "Open MPI cannot search %s, which has a colon; move libopal", folder);
    void *plugin = dlopen(file, RTLD_NOW);
    if (!plugin || !dlsym(plugin, "mca_pml_libopal_component"))
        errx(EXIT_FAILURE, "cannot use the plugin: %s; install libopal again", dlerror());
    free(file);
    return folder;
}

static void refuse_other_pml(const char *value, const char *source) {
    if (strcmp(value, "libopal") != 0)
        errx(EXIT_FAILURE,
             "%s sets pml to \"%s\", and the program would not run on libopal; remove "
             "that setting, or use mpirun",
             source, value);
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

    if (pml.text && pml.source == MCA_BASE_VAR_SOURCE_OVERRIDE)
        refuse_other_pml(pml.text, "Open MPI's override file");
    if (pml.text && pml.source == MCA_BASE_VAR_SOURCE_ENV && *pml.text &&
        (*pml.text != '^' || strstr(pml.text, "libopal")))
        refuse_other_pml(pml.text, "the variable " THEIR_PREFIX "pml");
    set_variable(THEIR_PREFIX, "pml", "libopal");

    /* Debian's file drops osc/pt2pt, which is the only way for one-sided calls between machines. */
    if (osc.text && osc.source == MCA_BASE_VAR_SOURCE_FILE && strcmp(osc.text, "^ucx,pt2pt") == 0)
        set_variable(THEIR_PREFIX, "osc", "^ucx");
    /* In 4.1.4, osc/rdma crashes in MPI_Compare_and_swap() on a window from MPI_Win_allocate().
     * Below 100 it leaves those to osc/sm. */
    if (!rdma_priority.text)
        set_variable(THEIR_PREFIX, "osc_rdma_priority", "99");

    char *path = format("%s:%s", folder, mca_base_component_path);
    set_variable(THEIR_PREFIX, "mca_base_component_path", path);
    free(path);
    opal_finalize_util();
}

/* ---- The command line ---- */

static bool is_mca_option(const char *word) {
    word += strspn(word, "-") ? strspn(word, "-") : strlen(word);
    return strcmp(word, "mca") == 0 || strcmp(word, "gmca") == 0;
}

/* Settings on mpirun's command line beat the environment, so they need the same care. */
static void read_settings(char **words, const char *folder) {
    static const char pml_variable[] = THEIR_PREFIX "pml=";
    for (; words[0] && words[1]; words++) {
        if ((strcmp(words[0], "-x") == 0 || strcmp(words[0], "--x") == 0) &&
            starts_with(words[1], pml_variable))
            refuse_other_pml(words[1] + strlen(pml_variable), "-x");
        if (!is_mca_option(words[0]) || !words[2])
            continue;
        const char *name = words[1];
        if (strcmp(name, "pml") == 0)
            refuse_other_pml(words[2], words[0]);
        else if (strcmp(name, "mca_base_component_path") == 0 ||
                 strcmp(name, "mca_component_path") == 0)
            words[2] = format("%s:%s", folder, words[2]);
        else if (strcmp(name, "transport") == 0 || starts_with(name, "transport_"))
            set_variable(OUR_PREFIX, name, words[2]); /* Open MPI has no such framework */
    }
}

static void ignore_log(void *arg, opal_log_level level, const char *message) {
    (void)arg;
    (void)level;
    (void)message;
}

/* A bad value starts nothing. Warnings are left to the ranks. */
static void check_settings(void) {
    opal_context_options options = {.size = sizeof options, .log = ignore_log};
    opal_context *context;
    opal_framework *framework;
    check(opal_context_create(&options, &context));
    check(opal_framework_open(context, "shmem", &framework));
    check(opal_framework_open(context, "transport", &framework));
    opal_context_destroy(context);
}

static void add_word(char ***command, const char *word) {
    if (opal_argv_append_nosize(command, word) != OPAL_SUCCESS)
        errx(EXIT_FAILURE, "out of memory");
}

/* Ranks on other machines get only the variables that -x names, for each program separately. */
static void add_exports(char ***command) {
    for (char **variable = environ; *variable; variable++) {
        if (!starts_with(*variable, OUR_PREFIX))
            continue;
        add_word(command, "-x");
        add_word(command, *variable);
    }
}

int main(int argc, char **argv) {
    char *folder = find_plugin();
    configure_open_mpi(folder);
    read_settings(argv + 1, folder);
    check_settings();

    char **command = NULL;
    add_word(&command, "mpirun.openmpi");
    add_exports(&command);
    for (int i = 1; i < argc; i++) {
        add_word(&command, argv[i]);
        if (strcmp(argv[i], ":") == 0)
            add_exports(&command);
    }
    execvp(command[0], command);
    err(errno == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN,
        "cannot run %s, from the package openmpi-bin", command[0]);
}
