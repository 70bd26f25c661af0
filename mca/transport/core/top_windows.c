/* Windows has no opal_top. */
#include "mca/transport/core/snapshot.h"

void opal__top_listen(opal_worker *worker, const char *name) {
    (void)worker;
    (void)name;
}

void opal__top_close(opal_worker *worker) {
    (void)worker;
}
