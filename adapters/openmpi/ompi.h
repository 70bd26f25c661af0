/*
 * Open MPI 4.1's internal headers, and libopal's beside them.
 *
 * Both projects' names start with opal_. In this directory, opal_progress(), opal_convertor_*,
 * opal_free_list_*, opal_pmix and the OPAL_THREAD_ and OPAL_MODEX_ macros are Open MPI's.
 */
#ifndef OPAL_ADAPTERS_OPENMPI_OMPI_H
#define OPAL_ADAPTERS_OPENMPI_OMPI_H

#include <ompi_config.h>

#include <ompi/communicator/communicator.h>
#include <ompi/datatype/ompi_datatype.h>
#include <ompi/errhandler/errcode-internal.h>
#include <ompi/errhandler/errcode.h>
#include <ompi/mca/hook/hook.h>
#include <ompi/mca/pml/base/base.h>
#include <ompi/mca/pml/base/pml_base_bsend.h>
#include <ompi/mca/pml/pml.h>
#include <ompi/message/message.h>
#include <ompi/proc/proc.h>
#include <ompi/request/request.h>
#include <ompi/runtime/mpiruntime.h>
#include <ompi/win/win.h>
#include <opal/datatype/opal_convertor.h>
#include <opal/mca/base/base.h>
#include <opal/mca/btl/base/base.h>
#include <opal/mca/pmix/pmix.h>
#include <opal/runtime/opal.h>
#include <opal/runtime/opal_progress.h>
#include <opal/util/argv.h>
#include <opal/util/show_help.h>

/* True while a communicator is being created. No installed header declares it. */
extern bool ompi_comm_request_progress_active;

/* Both projects define these statuses, so libopal's get a prefix here. */
#define OPAL_ERR_NOT_FOUND LIBOPAL_ERR_NOT_FOUND
#define OPAL_ERR_TIMEOUT LIBOPAL_ERR_TIMEOUT
#define OPAL_ERR_INTERRUPTED LIBOPAL_ERR_INTERRUPTED
#include <opal.h>
#undef OPAL_ERR_NOT_FOUND
#undef OPAL_ERR_TIMEOUT
#undef OPAL_ERR_INTERRUPTED

/* The prefixes of the variables that set parameters. mpirun gives ranks on other machines only the
 * variables that start with OMPI_, so opal_mpirun copies libopal's to the third prefix. */
#define OMPI_PREFIX "OMPI_MCA_"
#define LIBOPAL_PREFIX "OPAL_MCA_"
#define FORWARDED_PREFIX "OMPI_LIBOPAL_"

#endif
