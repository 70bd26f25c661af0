/* The diagnosis that opal_run prints when --timeout expires. */
#include "tools/run/run.h"

#include "tools/common/diagnosis.h"

#include <unistd.h>

#define PATIENCE OPAL_MILLISECONDS(500)

/* A program may join many times, or start many jobs of its own. */
enum { JOBS_MOST = 4 };

static void explain_job(const diagnosis *made, size_t index) {
    const finding *found = made->findings[index];
    const char *name = made->graph.jobs[index].name;
    if (made->graph.job_count > 1)
        complain("%s%s:", *name ? "in job " : "among the workers with no name", name);
    if (!found)
        complain("%s", made->summaries[index]);
    for (; found; found = found->next) {
        complain("%s", found->text);
        for (size_t i = 0; i < found->detail_count; i++)
            complain("  %s", found->details[i]);
    }
}

/* The jobs with findings come first. */
static void explain_jobs(const diagnosis *made) {
    size_t told = 0, count = made->graph.job_count;
    for (int pass = 0; pass < 2; pass++) {
        for (size_t i = 0; i < count && told < JOBS_MOST; i++) {
            if ((made->findings[i] != NULL) == (pass == 0)) {
                explain_job(made, i);
                told++;
            }
        }
    }
    if (told < count)
        complain("and %zu more jobs", count - told);
}

/* A rank that waits in a join has no pending request, so its snapshot does not show the wait. */
static void explain_join(const meeting *place) {
    int first = 0, absent = meeting_absent(place, &first);
    if (absent == 1)
        complain("Rank %d has not called opal_job_join(), in which the others wait.", first);
    else if (absent > 1)
        complain("Rank %d and %d more have not called opal_job_join(), in which the others wait.",
                 first, absent - 1);
}

void explain_waits(const meeting *place) {
    explain_join(place);
    char prefix[OPAL_WORKER_NAME_MAX];
    meeting_name(place, prefix);
    pid_t keeper = getpid();
    survey all = {.processes = &keeper, .process_count = 1, .prefix = prefix};
    diagnosis made = {0};
    if (survey_ask(&all, PATIENCE) == OPAL_OK && diagnosis_make(&all, &made) == OPAL_OK)
        explain_jobs(&made);
    else
        complain("cannot tell what the ranks wait for: %s", opal_last_error());
    diagnosis_release(&made);
    survey_release(&all);
}
