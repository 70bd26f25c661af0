/* Errors that say why.
 *
 * MPI has no error class for a dead peer. So each cause gets a code of its own, whose string is
 * libopal's explanation: MPI_Error_string() and the fatal handler both show it. */
#include "adapters/openmpi/pml.h"

#include <pthread.h>
#include <search.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Known causes are kept in a tree, so that a program that retries does not use up error codes. */
typedef struct cause {
    char text[MPI_MAX_ERROR_STRING];
    int code;
} cause;

static void *causes;
static pthread_mutex_t causes_lock = PTHREAD_MUTEX_INITIALIZER;
static opal_show_help_fn_t stock_show_help;

static int by_text(const void *left, const void *right) {
    return strcmp(((const cause *)left)->text, ((const cause *)right)->text);
}

static int code_for(int class, const char *text) {
    cause *new = malloc(sizeof *new);
    if (!new)
        return class;
    snprintf(new->text, sizeof new->text, "%s", text);
    pthread_mutex_lock(&causes_lock);
    cause **known = tsearch(new, &causes, by_text);
    if (known && *known == new) {
        new->code = ompi_mpi_errcode_add(class);
        ompi_mpi_errnum_add_string(new->code, new->text, sizeof new->text);
    } else {
        free(new);
    }
    int code = known ? (*known)->code : class;
    pthread_mutex_unlock(&causes_lock);
    return code;
}

void pml_report(void) {
    fprintf(stderr, "libopal: rank %u: %s\n", OMPI_PROC_MY_NAME->vpid, opal_last_error());
}

/*
 * Aborts after repeated failures while a communicator is being created. Open MPI ignores failures
 * of the messages that choose the communicator's id, and retries for ever. Nothing can make that
 * call return.
 */
static void abort_if_retrying(void) {
    enum { FAILURES_MOST = 100 };
    static atomic_int failures;
    if (!ompi_comm_request_progress_active) {
        failures = 0;
    } else if (++failures == FAILURES_MOST) {
        opal_last_error_set("cannot create a communicator: %s", opal_last_error());
        pml_report();
        PMPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
    }
}

int pml_error(opal_status status) {
    if (status == OPAL_ERR_CANCELLED)
        return MPI_SUCCESS;
    if (status == OPAL_ERR_TRUNCATED)
        return MPI_ERR_TRUNCATE;
    abort_if_retrying();
    opal_last_error_set("libopal: %s", opal_last_error());
    return code_for(MPI_ERR_OTHER, opal_last_error());
}

/*
 * Prints Open MPI's help messages in the rank itself. Debian's Open MPI forwards them to mpirun,
 * which loses about half of them.
 */
static int show_help_here(const char *file, const char *topic, int with_header, ...) {
    va_list args;
    va_start(args, with_header);
    int result = opal_show_vhelp(file, topic, with_header, args);
    va_end(args);
    return result;
}

void pml_errors_open(void) {
    stock_show_help = opal_show_help;
    opal_show_help = show_help_here;

    /* The calls that this disables fail with OMPI_ERR_NOT_SUPPORTED, an "internal error" to MPI. */
    ompi_mpi_dynamics_disable(PML_ONE_JOB_ONLY);
    for (int i = 0; i < ompi_errcode_intern_lastused; i++) {
        ompi_errcode_intern_t *known = opal_pointer_array_get_item(&ompi_errcodes_intern, i);
        if (known->code == OMPI_ERR_NOT_SUPPORTED)
            known->mpi_code = code_for(
                MPI_ERR_UNSUPPORTED_OPERATION,
                "not supported; if the call spawns or connects to another job: " PML_ONE_JOB_ONLY);
    }
}

void pml_errors_close(void) {
    if (stock_show_help)
        opal_show_help = stock_show_help;
    tdestroy(causes, free);
    causes = NULL;
}
