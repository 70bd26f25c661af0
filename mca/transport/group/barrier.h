/* The barrier among a job's ranks. */
#ifndef OPAL_MCA_TRANSPORT_GROUP_BARRIER_H
#define OPAL_MCA_TRANSPORT_GROUP_BARRIER_H

#include "mca/transport/wire/kinds.h"

extern const opal__protocol opal__group_protocol;

opal__control_fn opal__barrier_arrived;

#endif
