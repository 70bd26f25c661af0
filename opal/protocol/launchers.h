/* The environment variables that show which launcher started a process.
 *
 * A process inherits the variables of every launcher above it. So opal_run records in OPAL_OUTER a
 * mark (a hash of the variables) for each launcher that it was itself started under. A launcher
 * whose mark is not there must have been started inside opal_run. */
#ifndef OPAL_PROTOCOL_LAUNCHERS_H
#define OPAL_PROTOCOL_LAUNCHERS_H

#include "opal/util/hash.h"
#include "opal/util/text.h"

#include <stdlib.h>

/* A format and its arguments for the line that tells of an abort, whoever prints it. */
#define OPAL_ABORT_LINE(rank, status, reason) \
    "rank %d aborted the job with status %d%s%s", rank, status, *(reason) ? ": " : "", reason

/* If it is unclear which of two launchers is the innermost, the one listed first wins. */
typedef enum opal__launcher_id {
    OPAL__RUN,
    OPAL__PMI_FD,
    OPAL__PMI_PORT,
    OPAL__PMIX,
    OPAL__SRUN,
    OPAL__TORCHRUN,
    OPAL__PALS,
    OPAL__NO_LAUNCHER
} opal__launcher_id;

enum { OPAL__LAUNCHER_VARIABLES = 3, OPAL__LAUNCHER_MARK_SIZE = sizeof "0123abcd," };

typedef struct opal__launcher {
    const char *name;
    const char *component; /* that joins its jobs; "" if none can */
    const char *size;      /* the variable with its number of processes, or "" */
    /* The first is set whenever this launcher is in use. Together they identify one launch. */
    const char *variables[OPAL__LAUNCHER_VARIABLES];
} opal__launcher;

static inline const opal__launcher *opal__launcher_of(opal__launcher_id id) {
    static const opal__launcher launchers[] = {
        [OPAL__RUN] = {"opal_run", "local", "", {"OPAL_JOB"}},
        [OPAL__PMI_FD] = {"a PMI launcher", "pmi", "PMI_SIZE", {"PMI_FD", "PMI_RANK", "PMI_SIZE"}},
        [OPAL__PMI_PORT] = {"a PMI launcher", "pmi", "", {"PMI_PORT", "PMI_ID"}},
        [OPAL__PMIX] = {"a PMIx launcher", "pmix", "", {"PMIX_NAMESPACE", "PMIX_RANK"}},
        /* Not SLURM_PROCID, which is also set in a batch script, outside any job step. */
        [OPAL__SRUN] = {"Slurm's srun",
                        "",
                        "SLURM_STEP_NUM_TASKS",
                        {"SLURM_STEP_NUM_TASKS", "SLURM_JOB_ID", "SLURM_STEP_ID"}},
        [OPAL__TORCHRUN] = {"torchrun", "", "WORLD_SIZE", {"TORCHELASTIC_RUN_ID", "MASTER_PORT"}},
        [OPAL__PALS] = {"Cray's PALS", "", "PMI_SIZE", {"PALS_RANKID", "PALS_APID"}}};
    return &launchers[id];
}

/* Computes a launcher's mark from this process's environment. Returns false if the launcher's first
 * variable is not set. */
static inline bool opal__launcher_mark(opal__launcher_id id, char mark[OPAL__LAUNCHER_MARK_SIZE]) {
    const char *const *variables = opal__launcher_of(id)->variables;
    char values[1024] = "";
    for (size_t i = 0; i < OPAL__LAUNCHER_VARIABLES && variables[i]; i++) {
        const char *value = getenv(variables[i]);
        if (!value && i == 0)
            return false;
        opal__append(values, sizeof values, "%s=%s,", variables[i], value ? value : "");
    }
    *mark = '\0';
    opal__append(mark, OPAL__LAUNCHER_MARK_SIZE, "%08x,", opal__hash32(values, strlen(values)));
    return true;
}

#endif
