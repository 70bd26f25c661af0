/* A process's conversation with a PMI-1 server. Each request waits for its reply. */
#ifndef OPAL_COMPONENTS_JOB_PMI_SESSION_H
#define OPAL_COMPONENTS_JOB_PMI_SESSION_H

#include "components/job/pmi/wire.h"

#include <opal/status.h>

#include <stdint.h>

typedef struct opal__pmi_session {
    int fd;
    int64_t deadline; /* for the replies */
    bool broken;      /* a reply may still come, so no later one can be trusted */
    int rank, size;
    char space[257];    /* the name of the job's key-value space */
    size_t piece_most;  /* the bytes that one value can carry */
    char input[4096];   /* a longer line is cut */
    size_t held, taken; /* the bytes in `input`, and how many of them have been consumed */
} opal__pmi_session;

/* A growing array of bytes, which its user frees. */
typedef struct opal__pmi_bytes {
    char *at;
    size_t length, capacity;
} opal__pmi_bytes;

/* Learns the rank and the size on a connection to PMI_PORT. */
opal_status opal__pmi_identify(opal__pmi_session *session, int id);

/* Sends PMI's `init` request, which must be sent only once on a connection. */
opal_status opal__pmi_greet(opal__pmi_session *session);

/* Learns `space` and `piece_most`. */
opal_status opal__pmi_start(opal__pmi_session *session);

/* A key's value, which lasts until the next request. A key that is not there is OPAL_ERR_NOT_FOUND.
 */
opal_status opal__pmi_get(opal__pmi_session *session, const char *key, opal__span *value);

/* Stores this rank's record of one join. The others can fetch it after the next barrier. */
opal_status opal__pmi_store(opal__pmi_session *session, uint32_t join, opal__span record);

/* The two halves of a barrier. */
opal_status opal__pmi_barrier_in(opal__pmi_session *session);
opal_status opal__pmi_barrier_out(opal__pmi_session *session);

/* Appends a rank's record of one join, of at most `most` bytes. */
opal_status opal__pmi_fetch(opal__pmi_session *session, uint32_t join, int rank, size_t most,
                            opal__pmi_bytes *bytes);

opal_status opal__pmi_finalize(opal__pmi_session *session);

/* This has no reply, and any thread may call it. */
opal_status opal__pmi_abort(const opal__pmi_session *session, int status);

#endif
