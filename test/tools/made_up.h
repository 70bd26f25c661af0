/* Surveys of workers that do not exist, for the tests of the diagnosis. */
#ifndef OPAL_TEST_TOOLS_MADE_UP_H
#define OPAL_TEST_TOOLS_MADE_UP_H

#include "test/support/harness.h"
#include "tools/common/diagnosis.h"

enum { MADE_UP_MOST = 4 };
#define LONG_AGO OPAL_MILLISECONDS(5000)

typedef struct made_up {
    const char *name;
    contact contact;
    bool same_process; /* as the worker before it */
    opal_snapshot snapshot;
    size_t unlisted; /* requests beyond those of the reply */
    opal_pending requests[MADE_UP_MOST], unmatched[MADE_UP_MOST];
    opal_peer_summary peers[MADE_UP_MOST];
} made_up;

/* The ranks of a job on one machine, which have long been idle. Their instances are their places in
 * the array, from 1. They last until the next call. */
made_up *made_up_job(const char *name, int size);

/* The first adds a request for which a call waits, and the second one for which none does. */
opal_pending *made_up_wait(made_up *worker, opal_operation operation, int peer, int tag);
opal_pending *made_up_post(made_up *worker, opal_operation operation, int peer, int tag);
opal_pending *made_up_message(made_up *worker, opal_operation operation, int peer, int tag);
void made_up_link(made_up *worker, int peer, uint64_t instance, const char *transport);

/* A worker's reply, which lasts until the next call. */
char *made_up_reply(const made_up *worker, size_t *length);

/* Diagnoses the first `count` workers. The result lasts until the next call. */
const diagnosis *made_up_diagnosis(const made_up *workers, int count);

void add_model_tests(Suite *suite);

#endif
