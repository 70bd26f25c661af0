/* Fuzzes the replies of a PMI-1 server. The input is all that it says, and each step of a join is
 * tried on what is left, whether or not the one before has failed. */
#include "components/job/pmi/session.h"

#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool truth) {
    if (!truth)
        abort();
}

static void place(opal__span mapping) {
    static const int sizes[] = {1, 7, 1 << 24};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        int rank = sizes[i] * 2 / 3, local_rank, local_size;
        if (opal__pmi_place(mapping, rank, sizes[i], &local_rank, &local_size))
            require(local_rank >= 0 && local_rank <= rank && local_rank < local_size &&
                    local_size <= sizes[i]);
    }
}

static void take_step(opal__pmi_session *session, int step) {
    opal__span value;
    opal__pmi_bytes bytes = {0};
    if (step == 0)
        opal__pmi_identify(session, 0);
    else if (step == 1 && opal__pmi_start(session) == OPAL_OK)
        require(session->piece_most >= 1 && session->piece_most <= OPAL_PMI_PIECE_MOST);
    else if (step == 2 && opal__pmi_get(session, "PMI_process_mapping", &value) == OPAL_OK)
        place(value);
    else if (step == 3)
        opal__pmi_barrier_out(session);
    else if (step == 4 && session->piece_most > 0)
        opal__pmi_store(session, 0, opal__span_of("a record"));
    else if (step == 5 && opal__pmi_fetch(session, 0, 0, 1000, &bytes) == OPAL_OK)
        require(bytes.length <= 1000);
    free(bytes.at);
}

/* The requests must fit the socket's buffer, since nobody reads them. A full one is an error. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    int ends[2];
    require(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, ends) == 0);
    require(write(ends[1], data, size) >= 0 && shutdown(ends[1], SHUT_WR) == 0);
    opal__pmi_session session = {.fd = ends[0], .deadline = INT64_MAX};
    for (int step = 0; step <= 5; step++) {
        session.broken = false;
        take_step(&session, step);
    }
    place((opal__span){(const char *)data, size});
    close(ends[0]);
    close(ends[1]);
    return 0;
}
