/* On Windows no launcher can be joined, so it does not matter which one is the innermost. */
#include "components/job/common.h"

unsigned opal__job_innermost(unsigned launchers) {
    return launchers;
}

bool opal__job_typed_under_srun(bool others_could_join) {
    (void)others_could_join;
    return false;
}
