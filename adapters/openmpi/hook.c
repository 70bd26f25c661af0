/*
 * hook/libopal: ends a program whose MPI_Init() has selected another PML.
 *
 * opal_mpirun asks for pml/libopal in the environment, which a command line, a tune file, an
 * application file or a wrapper script can all override. Only the rank knows the outcome. This
 * plugin is installed beside the PML, so Open MPI loads it whenever opal_mpirun has set the path.
 */
#include "adapters/openmpi/ompi.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

OPAL_EXPORT extern const ompi_hook_base_component_t mca_hook_libopal_component;

static void check_selection(int argc, char **argv, int requested, int *provided) {
    (void)argc;
    (void)argv;
    (void)requested;
    (void)provided;
    const char *selected = mca_pml_base_selected_component.pmlm_version.mca_component_name;
    if (strcmp(selected, "libopal") == 0)
        return;
    fprintf(stderr,
            "opal_mpirun: Open MPI has selected pml/%s, so the program would not run on libopal; "
            "remove the setting of pml, or use mpirun\n",
            selected);
    PMPI_Abort(MPI_COMM_WORLD, EXIT_FAILURE);
}

const ompi_hook_base_component_t mca_hook_libopal_component = {
    .hookm_version = {OMPI_HOOK_BASE_VERSION_1_0_0, .mca_component_name = "libopal"},
    .hookm_mpi_init_bottom = check_selection};
