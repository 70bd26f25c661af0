/* Finding what is wrong or without effect among the settings, so that none is silently ignored.
 * Each setting draws its warning once. */
#ifndef OPAL_MCA_BASE_VALIDATE_H
#define OPAL_MCA_BASE_VALIDATE_H

#include "mca/base/state.h"

/* One pass over the settings. Set the first fields, and end it with opal__validation_end(). */
typedef struct opal__validation {
    opal_context *context;
    bool checking;   /* log each error, and warn of the host's defaults too */
    bool files_only; /* only the errors of settings from files count, and nothing is logged */
    opal__arena scratch;
    size_t unknown;
    char errors[OPAL_LINE_MAX];
} opal__validation;

/* OPAL_ERR_SETTING, with all the errors, if there were any. */
opal_status opal__validation_end(opal__validation *pass);

/* Records an error, whose cause is `setting` unless that is NULL. */
void opal__validation_fail(opal__validation *pass, const opal__setting *setting, const char *error);

void opal__validate_param(opal__validation *pass, const opal__param *param);

/* The parameters of the manifests that have been read, and the selection list. */
void opal__validate_values(opal__validation *pass, opal__framework *framework);

/* The names that start with a framework's or nearly so, or all names if it is NULL. That also reads
 * the manifests that they belong to. */
void opal__validate_names(opal__validation *pass, const opal__framework *framework);

/* All that must be right for a framework to open. */
void opal__validate_framework(opal__validation *pass, opal__framework *framework);

#endif
