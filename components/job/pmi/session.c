#include "components/job/pmi/session.h"

#include "opal/util/clock.h"

#include <opal/worker.h>

#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>

/* Slurm reads a request with a single read() into a buffer of REQUEST_MOST bytes. */
enum { REQUEST_MOST = 1024, KEY_SIZE = 48 };

/* ---- Lines ---- */

static opal_status fail_to(const char *what, bool ended) {
    if (!ended && errno != EPIPE && errno != ECONNRESET)
        return OPAL_FAIL_ERRNO("cannot %s the PMI launcher", what);
    return OPAL_FAIL(OPAL_ERR_PEER_GONE,
                     "the PMI launcher has ended, or has closed this rank's connection; MPICH's "
                     "mpiexec does that once a program has exited or called MPI_Finalize(), so "
                     "give each program an mpiexec of its own, and join before MPI ends");
}

static opal_status send_line(int fd, const char *line) {
    for (size_t left = strlen(line); left > 0;) {
        ssize_t sent = send(fd, line, left, MSG_NOSIGNAL);
        if (sent < 0 && errno != EINTR)
            return fail_to("write to", false);
        line += sent > 0 ? sent : 0;
        left -= sent > 0 ? (size_t)sent : 0;
    }
    return OPAL_OK;
}

static opal_status receive_more(opal__pmi_session *session) {
    /* Check the deadline even if data is ready, in case the launcher never stops sending. */
    int64_t left = opal__time_left(session->deadline);
    opal_status status = left > 0 ? opal_workers_wait_fd(session->fd, left) : OPAL_ERR_TIMEOUT;
    if (status == OPAL_ERR_TIMEOUT)
        return OPAL_FAIL(status, "the PMI launcher has not answered within job_pmi_timeout");
    if (status)
        return status;
    ssize_t got = recv(session->fd, session->input + session->held,
                       sizeof session->input - session->held, MSG_DONTWAIT);
    if (got == 0 || (got < 0 && errno != EINTR && errno != EAGAIN))
        return fail_to("read from", got == 0);
    session->held += got > 0 ? (size_t)got : 0;
    return OPAL_OK;
}

/* A line that is too long is truncated to half the buffer. Only PMI_process_mapping can be that
 * long, and it is then ignored. */
static opal_status read_line(opal__pmi_session *session, opal__span *line) {
    memmove(session->input, session->input + session->taken, session->held -= session->taken);
    session->taken = 0;
    bool cut = false;
    const char *end;
    while (!(end = memchr(session->input, '\n', session->held))) {
        if (session->held == sizeof session->input) {
            session->held /= 2;
            cut = true;
        }
        opal_status status = receive_more(session);
        if (status)
            return status;
    }
    session->taken = (size_t)(end - session->input) + 1;
    *line = (opal__span){session->input, cut ? sizeof session->input / 2 : session->taken - 1};
    return OPAL_OK;
}

static opal_status reject(opal__pmi_session *session, opal__span line) {
    session->broken = true;
    return OPAL_FAIL(OPAL_ERR_DAMAGED,
                     "the PMI launcher's reply \"%.*s\" does not follow PMI-1; see whether another "
                     "library in this process talks to it",
                     line.length < 200 ? (int)line.length : 200, line.at);
}

/* Reads a reply whose `cmd` must be `name`. Fails with OPAL_ERR_NOT_FOUND if its `rc` is not 0. */
static opal_status expect(opal__pmi_session *session, const char *name, opal__span *reply) {
    opal_status status = read_line(session, reply);
    session->broken |= status != OPAL_OK;
    if (status)
        return status;
    opal__span command, given;
    int code = 0;
    if (!opal__pmi_field(*reply, "cmd", &command) || !opal__span_is(command, opal__span_of(name)) ||
        (opal__pmi_field(*reply, "rc", &given) && !opal__pmi_number(*reply, "rc", &code)))
        return reject(session, *reply);
    return code == 0 ? OPAL_OK
                     : OPAL_FAIL(OPAL_ERR_NOT_FOUND, "the PMI launcher refuses a request: %.*s",
                                 OPAL_SPAN(*reply));
}

OPAL_PRINTF(4, 5)
static opal_status ask(opal__pmi_session *session, const char *reply_name, opal__span *reply,
                       const char *format, ...) {
    if (session->broken)
        return OPAL_FAIL(OPAL_ERR_STATE, "the PMI launcher is out of reach, since an earlier join "
                                         "failed while it waited for a reply");
    char line[OPAL_LINE_MAX];
    OPAL_FORMAT_LINE(line, format);
    opal__append(line, sizeof line, "\n");
    opal_status status = send_line(session->fd, line);
    return status ? status : expect(session, reply_name, reply);
}

/* ---- Requests ---- */

opal_status opal__pmi_identify(opal__pmi_session *session, int id) {
    opal__span reply;
    opal_status status = ask(session, "initack", &reply, "cmd=initack pmiid=%d", id);
    int debug, *numbers[] = {&session->size, &session->rank, &debug};
    const char *names[] = {"size", "rank", "debug"};
    for (size_t i = 0; !status && i < sizeof names / sizeof *names; i++)
        if (!(status = expect(session, "set", &reply)) &&
            !opal__pmi_number(reply, names[i], numbers[i]))
            status = reject(session, reply);
    return status;
}

opal_status opal__pmi_greet(opal__pmi_session *session) {
    opal__span reply;
    return ask(session, "response_to_init", &reply, "cmd=init pmi_version=1 pmi_subversion=1");
}

opal_status opal__pmi_start(opal__pmi_session *session) {
    opal__span reply, name;
    opal_status status = ask(session, "my_kvsname", &reply, "cmd=get_my_kvsname");
    if (status)
        return status;
    if (!opal__pmi_field(reply, "kvsname", &name) || name.length >= sizeof session->space)
        return reject(session, reply);
    snprintf(session->space, sizeof session->space, "%.*s", OPAL_SPAN(name));

    int value_most; /* which counts a terminating null */
    if ((status = ask(session, "maxes", &reply, "cmd=get_maxes")))
        return status;
    if (!opal__pmi_number(reply, "vallen_max", &value_most) || value_most < 4)
        return reject(session, reply);
    size_t room = REQUEST_MOST - sizeof "cmd=put kvsname= key= value=\n" - KEY_SIZE - name.length;
    room = room < OPAL_PMI_VALUE_SIZE ? room : OPAL_PMI_VALUE_SIZE;
    session->piece_most = (room < (size_t)value_most ? room : (size_t)value_most) / 2 - 1;
    return OPAL_OK;
}

opal_status opal__pmi_get(opal__pmi_session *session, const char *key, opal__span *value) {
    opal__span reply;
    opal_status status =
        ask(session, "get_result", &reply, "cmd=get kvsname=%s key=%s", session->space, key);
    if (!status && !opal__pmi_field(reply, "value", value))
        return reject(session, reply);
    return status;
}

static void name_piece(char key[KEY_SIZE], uint32_t join, int rank, unsigned piece) {
    snprintf(key, KEY_SIZE, "libopal-%u-%d-%u", join, rank, piece);
}

opal_status opal__pmi_store(opal__pmi_session *session, uint32_t join, opal__span record) {
    opal_status status = OPAL_OK;
    for (unsigned piece = 0; !status && (piece == 0 || record.length > 0); piece++) {
        char key[KEY_SIZE], value[OPAL_PMI_VALUE_SIZE];
        opal__span reply;
        name_piece(key, join, session->rank, piece);
        opal__pmi_encode(&record, session->piece_most, value);
        status = ask(session, "put_result", &reply, "cmd=put kvsname=%s key=%s value=%s",
                     session->space, key, value);
    }
    return status;
}

opal_status opal__pmi_barrier_in(opal__pmi_session *session) {
    return send_line(session->fd, "cmd=barrier_in\n");
}

opal_status opal__pmi_barrier_out(opal__pmi_session *session) {
    opal__span reply;
    opal_status status = expect(session, "barrier_out", &reply);
    if (status == OPAL_ERR_TIMEOUT)
        return OPAL_FAIL(status, "not all ranks joined within job_pmi_timeout; every rank must "
                                 "call opal_job_join(), and slow ones need a longer time");
    if (status == OPAL_ERR_NOT_FOUND)
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "not all ranks joined: %s", opal_last_error());
    return status;
}

static opal_status append(opal__pmi_bytes *bytes, const opal__pmi_piece *piece) {
    if (bytes->capacity - bytes->length < sizeof piece->bytes) {
        size_t capacity = 2 * bytes->capacity + sizeof piece->bytes;
        char *larger = realloc(bytes->at, capacity);
        if (!larger)
            return OPAL_FAIL_MEMORY();
        bytes->at = larger;
        bytes->capacity = capacity;
    }
    memcpy(bytes->at + bytes->length, piece->bytes, piece->length);
    bytes->length += piece->length;
    return OPAL_OK;
}

opal_status opal__pmi_fetch(opal__pmi_session *session, uint32_t join, int rank, size_t most,
                            opal__pmi_bytes *bytes) {
    opal__pmi_piece piece = {.more = true};
    opal_status status = OPAL_OK;
    for (unsigned number = 0; !status && piece.more; number++, most -= piece.length) {
        char key[KEY_SIZE];
        opal__span value;
        name_piece(key, join, rank, number);
        if ((status = opal__pmi_get(session, key, &value)))
            return status;
        if (!opal__pmi_decode(value, &piece) || piece.length > most)
            return OPAL_FAIL(OPAL_ERR_DAMAGED, "the PMI launcher gave a damaged value for %s", key);
        status = append(bytes, &piece);
    }
    return status;
}

opal_status opal__pmi_finalize(opal__pmi_session *session) {
    opal__span reply;
    return ask(session, "finalize_ack", &reply, "cmd=finalize");
}

opal_status opal__pmi_abort(const opal__pmi_session *session, int status) {
    char line[64];
    snprintf(line, sizeof line, "cmd=abort exitcode=%d\n", status);
    return send_line(session->fd, line);
}
