/* Creating a rank's context, with the settings that MPI adds to libopal's files and variables. */
#include "adapters/openmpi/pml.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/*
 * The user's value for a parameter of Open MPI's btl/tcp, or "". The environment takes precedence,
 * since btl/tcp rewrites the parameter to match the interfaces that it finds.
 */
static const char *btl_tcp_setting(const char *variable) {
    const char *text = getenv(variable);
    const char **value = NULL;
    mca_base_var_source_t source = MCA_BASE_VAR_SOURCE_DEFAULT;
    int index;
    if (!text && mca_base_var_find_by_name(variable + strlen(OMPI_PREFIX), &index) == OPAL_SUCCESS)
        mca_base_var_get_value(index, &value, &source, NULL);
    if (value && source != MCA_BASE_VAR_SOURCE_DEFAULT)
        text = *value;
    return text ? text : "";
}

/*
 * Appends a name and a value to the list for each environment variable that starts with `prefix`.
 * The name is the variable's from offset `name_at`. If `yields`, a parameter that an OPAL_MCA_
 * variable also sets is skipped.
 */
static opal_status add_settings(char ***list, const char *prefix, size_t name_at, bool yields) {
    for (char **variable = environ; *variable; variable++) {
        const char *equals = strchr(*variable, '=');
        if (!equals || strncmp(*variable, prefix, strlen(prefix)) != 0)
            continue;
        const char *name = *variable + name_at;
        char *own;
        if (asprintf(&own, LIBOPAL_PREFIX "%.*s", (int)(equals - name), name) < 0)
            return OPAL_FAIL_MEMORY();
        bool failed = !(yields && getenv(own)) &&
                      (opal_argv_append_nosize(list, own + strlen(LIBOPAL_PREFIX)) ||
                       opal_argv_append_nosize(list, equals + 1));
        free(own);
        if (failed)
            return OPAL_FAIL_MEMORY();
    }
    return OPAL_OK;
}

opal_status pml_context_create(opal_context **context) {
    /* clang-format off */
    const char *const defaults[] = {
        /* A correct MPI program may start any number of sends before the receive it waits for. */
        "transport_base_unexpected_limit", "1g",
        /* Programs expect a short MPI_Isend() to travel while they compute. */
        "transport_tcp_batch", "false",
        "transport_tcp_if_include", btl_tcp_setting(OMPI_PREFIX "btl_tcp_if_include"),
        "transport_tcp_if_exclude", btl_tcp_setting(OMPI_PREFIX "btl_tcp_if_exclude"),
        NULL};
    /* clang-format on */

    /* mpirun turns --mca into variables. Open MPI has no framework named transport. */
    char **given = NULL;
    opal_status status = add_settings(&given, FORWARDED_PREFIX, strlen(FORWARDED_PREFIX), true);
    if (!status)
        status = add_settings(&given, OMPI_PREFIX "transport", strlen(OMPI_PREFIX), false);
    if (!status) /* --mca OPAL_MCA_name */
        status = add_settings(&given, OMPI_PREFIX LIBOPAL_PREFIX,
                              strlen(OMPI_PREFIX LIBOPAL_PREFIX), false);
    opal_context_options options = {
        .size = sizeof options, .defaults = defaults, .command_line = (const char *const *)given};
    if (!status)
        status = opal_context_create(&options, context);
    opal_argv_free(given);
    return status;
}
