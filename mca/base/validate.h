/* Finds settings that are invalid or have no effect, so that none is silently ignored. Each setting
 * is warned about only once. */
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

/* Ends a pass. If it found errors, fails with OPAL_ERR_SETTING and a message that lists them
 * all. */
opal_status opal__validation_end(opal__validation *pass);

/* Records an error, whose cause is `setting` unless that is NULL. */
void opal__validation_fail(opal__validation *pass, const opal__setting *setting, const char *error);

void opal__validate_param(opal__validation *pass, const opal__param *param);

/* Validates the selection list, and the parameters of the manifests that have been read. */
void opal__validate_values(opal__validation *pass, opal__framework *framework);

/* Checks that settings name known parameters, reading manifests as needed. Covers the names that
 * start with the framework's name or a misspelling of it, or all names if `framework` is NULL. */
void opal__validate_names(opal__validation *pass, const opal__framework *framework);

/* Runs every check that must pass for a framework to open. */
void opal__validate_framework(opal__validation *pass, opal__framework *framework);

#endif
