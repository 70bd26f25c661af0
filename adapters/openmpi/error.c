/* MPI has no error class for a dead peer. So each cause gets a code of class MPI_ERR_OTHER, whose
 * string is libopal's explanation: MPI_Error_string() and the fatal handler both show it. */
#include "adapters/openmpi/pml.h"

#include <pthread.h>
#include <search.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A tree of these keeps a program that tries again from using up codes. */
typedef struct cause {
    char text[MPI_MAX_ERROR_STRING];
    int code;
} cause;

static void *causes;
static pthread_mutex_t causes_lock = PTHREAD_MUTEX_INITIALIZER;

static int by_text(const void *left, const void *right) {
    return strcmp(((const cause *)left)->text, ((const cause *)right)->text);
}

static int code_for(const char *text) {
    cause *new = malloc(sizeof *new);
    if (!new)
        return MPI_ERR_OTHER;
    snprintf(new->text, sizeof new->text, "libopal: %s", text);
    cause **known = tsearch(new, &causes, by_text);
    if (!known || *known != new)
        free(new);
    else if (PMPI_Add_error_code(MPI_ERR_OTHER, &new->code) ||
             PMPI_Add_error_string(new->code, new->text))
        new->code = MPI_ERR_OTHER;
    return known ? (*known)->code : MPI_ERR_OTHER;
}

int pml_error(opal_status status) {
    if (status == OPAL_ERR_CANCELLED)
        return MPI_SUCCESS;
    if (status == OPAL_ERR_TRUNCATED)
        return MPI_ERR_TRUNCATE;
    if (ompi_mpi_state != OMPI_MPI_STATE_INIT_COMPLETED) /* no code can be added */
        return MPI_ERR_OTHER;
    pthread_mutex_lock(&causes_lock);
    int code = code_for(opal_last_error());
    pthread_mutex_unlock(&causes_lock);
    return code;
}

void pml_errors_close(void) {
    tdestroy(causes, free);
    causes = NULL;
}
