/* The component: it makes a worker in MPI_Init(), and destroys it in MPI_Finalize().
 *
 * Addresses travel in Open MPI's own exchange, the modex, and not through opal_job_join(). That
 * costs no second fence, and works under every launcher that Open MPI does. */
#include "adapters/openmpi/pml.h"

#include <opal/component.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

OPAL_EXPORT extern mca_pml_base_component_t mca_pml_libopal_component;

opal_worker *pml_worker;
static void *looked_up; /* the address that the last lookup gave */

/* ---- The module ---- */

static int add_procs(ompi_proc_t **procs, size_t count) {
    for (size_t i = 0; i < count; i++) {
        if (procs[i]->super.proc_name.jobid != OMPI_PROC_MY_NAME->jobid) {
            opal_last_error_set(PML_ONE_JOB_ONLY);
            pml_report();
            return OMPI_ERR_NOT_SUPPORTED;
        }
    }
    return mca_pml_base_pml_check_selected("libopal", procs, count);
}

static int del_procs(ompi_proc_t **procs, size_t count) {
    (void)procs;
    (void)count;
    return OMPI_SUCCESS;
}

static int enable(bool enabled) {
    (void)enabled;
    pml_errors_open();
    pml_waits_install();
    return OMPI_SUCCESS;
}

static int dump(ompi_communicator_t *comm, int verbose) {
    (void)comm;
    (void)verbose;
    return OMPI_ERR_NOT_SUPPORTED;
}

static mca_pml_base_module_t module = {.pml_add_procs = add_procs,
                                       .pml_del_procs = del_procs,
                                       .pml_enable = enable,
                                       .pml_progress = pml_progress,
                                       .pml_add_comm = pml_add_comm,
                                       .pml_del_comm = pml_del_comm,
                                       .pml_irecv_init = pml_irecv_init,
                                       .pml_irecv = pml_irecv,
                                       .pml_recv = pml_recv,
                                       .pml_isend_init = pml_isend_init,
                                       .pml_isend = pml_isend,
                                       .pml_send = pml_send,
                                       .pml_iprobe = pml_iprobe,
                                       .pml_probe = pml_probe,
                                       .pml_start = pml_start,
                                       .pml_improbe = pml_improbe,
                                       .pml_mprobe = pml_mprobe,
                                       .pml_imrecv = pml_imrecv,
                                       .pml_mrecv = pml_mrecv,
                                       .pml_dump = dump,
                                       .pml_max_contextid = OPAL_CHANNEL_MAX / 2,
                                       .pml_max_tag = INT_MAX};

/* ---- The worker ---- */

static opal_status lookup(void *arg, int peer, const void **address, size_t *length) {
    (void)arg;
    opal_process_name_t name = {.jobid = OMPI_PROC_MY_NAME->jobid, .vpid = (opal_vpid_t)peer};
    int32_t size = 0;
    int error;
    free(looked_up);
    OPAL_MODEX_RECV(error, &mca_pml_libopal_component.pmlm_version, &name, &looked_up, &size);
    *length = (size_t)size;
    *address = looked_up;
    if (error)
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "Open MPI has none for rank %d: %s", peer,
                         opal_strerror(error));
    return OPAL_OK;
}

static opal_status create_worker(bool thread_safe) {
    int size = (int)ompi_process_info.num_procs, local = (int)ompi_process_info.num_local_peers + 1;
    char name[OPAL_WORKER_NAME_MAX]; /* the prefix tells opal_top to name MPI's calls */
    snprintf(name, sizeof name, "mpi.%u", (unsigned)OMPI_PROC_MY_NAME->jobid);
    opal_worker_options options = {.size = sizeof options,
                                   .flags = (thread_safe ? OPAL_WORKER_THREAD_SAFE : 0U) |
                                            (local == size ? OPAL_WORKER_ONE_HOST : 0U),
                                   .id = (int)OMPI_PROC_MY_NAME->vpid,
                                   .peers = size,
                                   .lookup = lookup,
                                   .local_ranks = local,
                                   .name = name};
    opal_context *context;
    opal_status status = pml_context_create(&context);
    if (status)
        return status;
    status = opal_worker_create(context, &options, &pml_worker);
    opal_context_destroy(context); /* the worker keeps it alive */
    return status;
}

static int publish_address(void) {
    size_t length;
    const void *address = opal_worker_address(pml_worker, &length);
    int error;
    OPAL_MODEX_SEND(error, OPAL_PMIX_GLOBAL, &mca_pml_libopal_component.pmlm_version, address,
                    (int32_t)length);
    return error;
}

/* ---- The component ---- */

/*
 * All ranks have reached MPI_Finalize(), so a buffered send that is still pending has no receive.
 */
static int finalize(void) {
    opal_progress_unregister(pml_progress);
    pml_waits_remove();
    if (opal_worker_destroy(pml_worker))
        pml_report();
    pml_worker = NULL;
    pml_requests_close();
    pml_errors_close();
    free(looked_up);
    looked_up = NULL;
    return OMPI_SUCCESS;
}

/*
 * Unless its parameter `pml` names the PMLs to keep, Open MPI considers only those in a built-in
 * list, so add ours to it.
 */
static int open_component(void) {
    char *name = strdup("libopal");
    return name && opal_pointer_array_add(&mca_pml_base_pml, name) >= 0 ? OMPI_SUCCESS
                                                                        : OMPI_ERR_OUT_OF_RESOURCE;
}

static mca_pml_base_module_t *init(int *priority, bool progress_threads, bool mpi_threads) {
    (void)progress_threads;
    *priority = 100;
    opal_status status = pml_requests_open() ? OPAL_FAIL_MEMORY() : create_worker(mpi_threads);
    if (!status && publish_address())
        status = OPAL_FAIL(OPAL_ERR_SYSTEM, "Open MPI cannot publish this rank's address");
    if (!status)
        return &module;
    pml_report();
    finalize();
    return NULL;
}

mca_pml_base_component_t mca_pml_libopal_component = {
    .pmlm_version = {MCA_PML_BASE_VERSION_2_0_0, .mca_component_name = "libopal",
                     MCA_BASE_MAKE_VERSION(component, OMPI_MAJOR_VERSION, OMPI_MINOR_VERSION,
                                           OMPI_RELEASE_VERSION),
                     .mca_open_component = open_component},
    .pmlm_init = init,
    .pmlm_finalize = finalize};
