/*
 * The server at which the ranks exchange addresses: opal_run's side of opal/protocol/launch.h. A
 * rank may join many times, and the n-th joins of all ranks make one round.
 */
#include "tools/run/meeting.h"

#include "opal/protocol/launch.h"
#include "opal/protocol/launchers.h"
#include "opal/util/clock.h"
#include "opal/util/list.h"
#include "opal/util/os.h"
#include "opal/util/process.h"
#include "opal/util/text.h"

#include <fcntl.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

/* How many connections with no request yet are kept, beyond one per rank. */
enum { SPARE_CONNECTIONS = 16 };

/* A round's addresses. The round holds a reference, as does each client that reads it in pieces. */
typedef struct address_table {
    size_t holders, size, capacity;
    char *bytes;
} address_table;

/*
 * A connection. It is in the meeting's `silent` list until its request arrives, then in its round's
 * list, and then in `reading` if the table could not be passed to it as a file.
 */
typedef struct client {
    opal__list node;
    int fd;
    address_table *table; /* while it is reading */
    size_t sent;
} client;

typedef struct join_round {
    opal__list node, waiting;
    uint64_t number;
    int arrived;
    address_table *table;
    opal__launch_reply reply; /* OPAL_OK until the round fails */
} join_round;

typedef struct member {
    uint64_t joins;
    pid_t process; /* the last that joined as this rank, or 0 */
    uint64_t birth;
    pid_t root; /* our child from which the first such process descended, or 0 */
    int64_t lost_at;
} member;

struct meeting {
    char job[OPAL_LAUNCH_JOB_LENGTH + 1];
    int size, listener, events, marker;
    bool marked;
    opal__list silent, reading, rounds; /* oldest first */
    int silent_count;
    uint64_t first_missed;           /* the first round that an exited rank has missed */
    opal__launch_reply missed_reply; /* the reply for that round and all later ones */
    opal__launch_reply fault;        /* why the job cannot continue */
    bool aborted;
    abort_request abort;
    struct {
        opal__launch_request head;
        char body[OPAL_LAUNCH_BODY_MAX];
    } request;
    member ranks[];
};

/* ---- Tables ---- */

static address_table *table_create(int ranks) {
    size_t size = (size_t)ranks * sizeof(opal__launch_entry);
    address_table *table = malloc(sizeof *table);
    char *bytes = table ? calloc(1, size) : NULL;
    if (!bytes) {
        free(table);
        return NULL;
    }
    *table = (address_table){.holders = 1, .size = size, .capacity = size, .bytes = bytes};
    return table;
}

static void table_release(address_table *table) {
    if (table && --table->holders == 0) {
        free(table->bytes);
        free(table);
    }
}

static bool table_add(address_table *table, uint32_t rank, const char *address, size_t length) {
    if (table->size + length > table->capacity) {
        char *bytes = realloc(table->bytes, 2 * (table->size + length));
        if (!bytes)
            return false;
        table->bytes = bytes;
        table->capacity = 2 * (table->size + length);
    }
    opal__launch_entry entry = {table->size, length};
    memcpy(table->bytes + rank * sizeof entry, &entry, sizeof entry);
    memcpy(table->bytes + table->size, address, length);
    table->size += length;
    return true;
}

/* Returns a sealed memfd that all ranks can map, or -1, for example if a sandbox forbids memfds. */
static int table_seal(const address_table *table) {
    int file = memfd_create("opal_run addresses", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (file < 0 || (write(file, table->bytes, table->size) == (ssize_t)table->size &&
                     fcntl(file, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK) == 0))
        return file;
    close(file);
    return -1;
}

/* ---- Replies ---- */

static opal__launch_reply refusal(opal_status status) {
    opal__launch_reply reply = {.status = status};
    opal__append(reply.error, sizeof reply.error, "%s", opal_last_error());
    return reply;
}

static void close_client(client *caller) {
    opal__list_remove(&caller->node);
    table_release(caller->table);
    close(caller->fd);
    free(caller);
}

static bool watch(const meeting *place, client *caller) {
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = caller};
    return epoll_ctl(place->events, EPOLL_CTL_ADD, caller->fd, &event) == 0;
}

/* A closed connection is not an error here: the rank's exit is handled when it is reaped. */
static bool has_hung_up(void) {
    return errno == EPIPE || errno == ECONNRESET;
}

static bool send_bytes(meeting *place, const client *caller, const void *bytes, size_t length) {
    if (send(caller->fd, bytes, length, MSG_NOSIGNAL) >= 0)
        return true;
    if (!has_hung_up())
        place->fault = refusal(OPAL_FAIL_ERRNO("cannot answer a rank"));
    return false;
}

static void answer(meeting *place, client *caller, opal__launch_reply reply) {
    send_bytes(place, caller, &reply, sizeof reply);
    close_client(caller);
}

static bool send_with_file(const client *caller, opal__launch_reply reply, int file) {
    opal__launch_control control = {0};
    struct msghdr message = {.msg_iov = &(struct iovec){&reply, sizeof reply},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &file, sizeof file);
    return sendmsg(caller->fd, &message, MSG_NOSIGNAL) >= 0;
}

static void hand_over_table(meeting *place, client *caller, address_table *table, int file) {
    opal__launch_reply reply = {.file_size = table->size};
    if (file >= 0 && (send_with_file(caller, reply, file) || has_hung_up())) {
        close_client(caller);
        return;
    }
    caller->table = table;
    table->holders++;
    if (!watch(place, caller)) {
        answer(place, caller, refusal(OPAL_FAIL_ERRNO("opal_run cannot hand over the addresses")));
    } else if (send_bytes(place, caller, &reply, sizeof reply)) {
        opal__list_remove(&caller->node);
        opal__list_append(&place->reading, &caller->node);
    } else {
        close_client(caller);
    }
}

/* The rank requests each piece, so its socket has room for it. */
static void send_piece(meeting *place, client *caller) {
    size_t left = caller->table->size - caller->sent;
    size_t length = left < OPAL_LAUNCH_BODY_MAX ? left : OPAL_LAUNCH_BODY_MAX;
    if (!send_bytes(place, caller, caller->table->bytes + caller->sent, length) || length == left)
        close_client(caller);
    else
        caller->sent += length;
}

/* ---- Rounds ---- */

static void round_destroy(join_round *joining) {
    OPAL_LIST_EACH (node, &joining->waiting)
        close_client(OPAL_CONTAINER(node, client, node));
    opal__list_remove(&joining->node);
    table_release(joining->table);
    free(joining);
}

static void round_fail(join_round *joining, opal__launch_reply reply) {
    if (joining->reply.status == OPAL_OK)
        joining->reply = reply;
}

/*
 * Binds the marker socket, which tells a rank that its join may not be the first; see launch.h. If
 * this fails, later joins reuse the first one's worker name, which only opal_top shows.
 */
static void bind_marker(meeting *place) {
    struct sockaddr_un address;
    socklen_t length = opal__launch_marker(place->job, &address);
    place->marked = place->marked || bind(place->marker, (struct sockaddr *)&address, length) == 0;
}

/* Answers those who wait, if the round's outcome is known. */
static void round_settle(meeting *place, join_round *joining) {
    bool complete = joining->arrived == place->size;
    if (joining->number >= place->first_missed)
        round_fail(joining, place->missed_reply);
    if (!complete && joining->reply.status == OPAL_OK)
        return;
    bind_marker(place);
    int file = joining->reply.status == OPAL_OK ? table_seal(joining->table) : -1;
    OPAL_LIST_EACH (node, &joining->waiting) {
        if (joining->reply.status == OPAL_OK)
            hand_over_table(place, OPAL_CONTAINER(node, client, node), joining->table, file);
        else
            answer(place, OPAL_CONTAINER(node, client, node), joining->reply);
    }
    if (file >= 0)
        close(file);
    if (complete || joining->number >= place->first_missed)
        round_destroy(joining);
}

static join_round *round_find(meeting *place, uint64_t number) {
    OPAL_LIST_EACH (node, &place->rounds)
        if (OPAL_CONTAINER(node, join_round, node)->number == number)
            return OPAL_CONTAINER(node, join_round, node);

    join_round *joining = calloc(1, sizeof *joining);
    if (!joining)
        return NULL;
    opal__list_init(&joining->waiting);
    opal__list_append(&place->rounds, &joining->node);
    joining->number = number;
    if (!(joining->table = table_create(place->size)))
        joining->reply = refusal(OPAL_FAIL_MEMORY());
    return joining;
}

static opal_status round_record(join_round *joining, const opal__launch_request *head,
                                const char *body, size_t length) {
    if (head->kind == OPAL_LAUNCH_CANNOT_JOIN)
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "rank %u could not join: %.*s", head->rank,
                         (int)length, body);
    return joining->table && table_add(joining->table, head->rank, body, length)
               ? OPAL_OK
               : OPAL_FAIL_MEMORY();
}

/* ---- Requests ---- */

static opal_status validate_request(const meeting *place, size_t length) {
    const opal__launch_request *head = &place->request.head;
    if (length < sizeof *head || head->version != OPAL_LAUNCH_VERSION ||
        head->kind >= OPAL_LAUNCH_KINDS || head->kind == OPAL_LAUNCH_READ)
        return OPAL_FAIL(OPAL_ERR_VERSION, "opal_run " OPAL_LIBRARY_VERSION " does not understand "
                                           "this libopal; use the opal_run that came with it");
    int differences = 0; /* compare the whole secret, so that the timing leaks nothing */
    for (size_t i = 0; i < sizeof head->job; i++)
        differences |= head->job[i] ^ place->job[i];
    if (differences)
        return OPAL_FAIL(OPAL_ERR_PERMISSION, "OPAL_JOB is not this job's" OPAL_LAUNCH_WAY_OUT);
    if (head->size != (uint32_t)place->size || head->rank >= head->size)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "this is rank %u of %u, but opal_run started %d" OPAL_LAUNCH_WAY_OUT,
                         head->rank, head->size, place->size);
    if (length > sizeof place->request)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                         "the address is longer than %d bytes; use fewer transports or interfaces",
                         OPAL_LAUNCH_BODY_MAX);
    return OPAL_OK;
}

/* Where /proc cannot tell, a process that has ended still counts until it is reaped. */
static bool is_running(const member *rank) {
    opal__process process;
    if (!opal__process_table_is_ours())
        return kill(rank->process, 0) == 0 || errno == EPERM;
    return opal__process_read(rank->process, &process) && process.birth == rank->birth &&
           !process.exiting;
}

static pid_t root_of(pid_t id) {
    opal__process process = {.parent = opal__process_table_is_ours() ? id : 0};
    for (int i = 0; i < OPAL_GENERATIONS_MOST && opal__process_read(id = process.parent, &process);
         i++)
        if (process.parent == getpid())
            return id;
    return 0;
}

/*
 * Checks that the caller may join as this rank. Several programs may act as one rank in sequence. A
 * program that a running rank starts may not: it would wait for ever, or take that rank's place in
 * its next join.
 */
static opal_status take_rank(meeting *place, int number, const client *caller) {
    member *rank = &place->ranks[number];
    struct ucred peer;
    socklen_t size = sizeof peer;
    if (getsockopt(caller->fd, SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0)
        return OPAL_FAIL_ERRNO("opal_run cannot tell which process is rank %d", number);
    if (peer.pid == rank->process)
        return OPAL_OK;
    if (rank->process && is_running(rank))
        return OPAL_FAIL(OPAL_ERR_STATE, OPAL_LAUNCH_RANK_TAKEN, number, rank->process);
    if (rank->root && kill(rank->root, 0) == 0 && !opal__process_descends(peer.pid, rank->root))
        return OPAL_FAIL(OPAL_ERR_STATE, OPAL_LAUNCH_LEFT_BEHIND, number, rank->root);
    if (!rank->process)
        rank->root = root_of(peer.pid);
    opal__process process = {0};
    opal__process_read(peer.pid, &process);
    rank->process = peer.pid;
    rank->birth = process.birth;
    return OPAL_OK;
}

/* Implausible times are replaced, since a rank in its own time namespace may report any. */
static void note_loss(member *rank, int64_t time) {
    int64_t now = opal__now();
    if (time > now || time < now - MEETING_LOSS_WINDOW)
        time = now;
    if (time < rank->lost_at || time - rank->lost_at > MEETING_LOSS_WINDOW)
        rank->lost_at = time;
}

static opal_status handle_join(meeting *place, client *caller, size_t length) {
    const opal__launch_request *head = &place->request.head;
    member *rank = &place->ranks[head->rank];
    opal_status status = take_rank(place, (int)head->rank, caller);
    if (status != OPAL_OK) {
        answer(place, caller, refusal(status));
        return OPAL_OK;
    }
    join_round *joining = round_find(place, rank->joins++);
    if (!joining) {
        close_client(caller);
        return OPAL_FAIL_MEMORY();
    }
    opal__list_remove(&caller->node);
    opal__list_append(&joining->waiting, &caller->node);
    joining->arrived++;
    rank->lost_at = INT64_MAX; /* any loss so far was its leaving an earlier round */
    if (head->kind == OPAL_LAUNCH_CANNOT_JOIN)
        note_loss(rank, head->time);
    if ((status = round_record(joining, head, place->request.body, length)) != OPAL_OK)
        round_fail(joining, refusal(status));
    round_settle(place, joining);
    return OPAL_OK;
}

static void handle_abort(meeting *place, size_t length) {
    const opal__launch_request *head = &place->request.head;
    if (place->aborted)
        return;
    place->aborted = true;
    place->abort = (abort_request){.rank = (int)head->rank, .status = (uint8_t)head->value};
    opal_last_error_set("%.*s", (int)length, place->request.body); /* which makes it one line */
    opal__append(place->abort.reason, sizeof place->abort.reason, "%s", opal_last_error());
}

static opal_status read_request(meeting *place, client *caller) {
    ssize_t got = recv(caller->fd, &place->request, sizeof place->request, MSG_TRUNC);
    if (got < 0 && errno == EAGAIN)
        return OPAL_OK;
    if (caller->table) {
        send_piece(place, caller);
        return OPAL_OK;
    }
    epoll_ctl(place->events, EPOLL_CTL_DEL, caller->fd, NULL);
    place->silent_count--;
    opal_status status = validate_request(place, got > 0 ? (size_t)got : 0);
    if (status != OPAL_OK) {
        answer(place, caller, refusal(status));
        return OPAL_OK;
    }

    const opal__launch_request *head = &place->request.head;
    size_t length = (size_t)got - sizeof *head;
    if (head->kind == OPAL_LAUNCH_ABORT) {
        handle_abort(place, length);
        answer(place, caller, (opal__launch_reply){.status = OPAL_OK});
    } else if (head->kind == OPAL_LAUNCH_LOST) {
        if (head->value < (uint64_t)place->size)
            note_loss(&place->ranks[head->value], head->time);
        close_client(caller);
    } else if (head->kind == OPAL_LAUNCH_COUNT) {
        answer(place, caller, (opal__launch_reply){.joins = place->ranks[head->rank].joins});
    } else {
        return handle_join(place, caller, length);
    }
    return OPAL_OK;
}

static opal_status admit(meeting *place) {
    int fd = accept4(place->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return errno == EAGAIN || errno == ECONNABORTED
                   ? OPAL_OK
                   : OPAL_FAIL_ERRNO("cannot take a rank's connection");
    client *caller = calloc(1, sizeof *caller);
    if (!caller) {
        close(fd);
        return OPAL_FAIL_MEMORY();
    }
    /* Anyone can connect, so connections that send nothing must not use up the descriptors. */
    if (place->silent_count++ == place->size + SPARE_CONNECTIONS) {
        answer(place, OPAL_CONTAINER(place->silent.next, client, node),
               refusal(OPAL_FAIL(OPAL_ERR_NO_SPACE, "other processes crowd opal_run's socket")));
        place->silent_count--;
    }
    caller->fd = fd;
    opal__list_append(&place->silent, &caller->node);
    return watch(place, caller) ? read_request(place, caller)
                                : OPAL_FAIL_ERRNO("cannot watch a rank's connection");
}

/* One event at a time, since serving one client may free another. The bound covers a full listen
 * queue, and keeps a flood from holding up the caller. */
opal_status meeting_serve(meeting *place) {
    opal_status status = OPAL_OK;
    struct epoll_event event;
    for (int left = SOMAXCONN + 2 * (place->size + SPARE_CONNECTIONS);
         status == OPAL_OK && left > 0 && epoll_wait(place->events, &event, 1, 0) == 1; left--)
        status = event.data.ptr ? read_request(place, event.data.ptr) : admit(place);
    if (status == OPAL_OK && place->fault.status != OPAL_OK)
        return OPAL_FAIL((opal_status)place->fault.status, "%s", place->fault.error);
    return status;
}

void meeting_rank_ended(meeting *place, int rank, const char *how) {
    if (place->ranks[rank].joins >= place->first_missed)
        return;
    place->first_missed = place->ranks[rank].joins;
    place->missed_reply =
        refusal(OPAL_FAIL(OPAL_ERR_PEER_GONE, "rank %d %s before it joined", rank, how));
    OPAL_LIST_EACH (node, &place->rounds)
        round_settle(place, OPAL_CONTAINER(node, join_round, node));
}

/* ---- The meeting itself ---- */

static opal_status open_listener(meeting *place) {
    unsigned char random[OPAL_LAUNCH_JOB_LENGTH / 2];
    opal_status status = opal__os_random(random, sizeof random);
    if (status != OPAL_OK)
        return status;
    for (size_t i = 0; i < sizeof random; i++)
        snprintf(place->job + 2 * i, 3, "%02x", random[i]);

    struct sockaddr_un address;
    socklen_t length = opal__launch_address(place->job, &address);
    place->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    place->marker = socket(AF_UNIX, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (place->listener < 0 || place->marker < 0 || shutdown(place->marker, SHUT_RD) != 0 ||
        bind(place->listener, (struct sockaddr *)&address, length) != 0 ||
        listen(place->listener, SOMAXCONN) != 0)
        return OPAL_FAIL_ERRNO("cannot make the socket at which the ranks join");
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = NULL};
    place->events = epoll_create1(EPOLL_CLOEXEC);
    if (place->events < 0 || epoll_ctl(place->events, EPOLL_CTL_ADD, place->listener, &event) != 0)
        return OPAL_FAIL_ERRNO("cannot watch the socket at which the ranks join");
    return OPAL_OK;
}

opal_status meeting_create(int size, meeting **created) {
    meeting *place = calloc(1, sizeof *place + (size_t)size * sizeof *place->ranks);
    *created = NULL;
    if (!place)
        return OPAL_FAIL_MEMORY();
    place->size = size;
    place->listener = place->events = place->marker = -1;
    place->first_missed = UINT64_MAX;
    opal__list_init(&place->silent);
    opal__list_init(&place->reading);
    opal__list_init(&place->rounds);
    for (int rank = 0; rank < size; rank++)
        place->ranks[rank].lost_at = INT64_MAX;
    opal_status status = open_listener(place);
    if (status == OPAL_OK)
        *created = place;
    else
        meeting_destroy(place);
    return status;
}

void meeting_destroy(meeting *place) {
    if (!place)
        return;
    OPAL_LIST_EACH (node, &place->rounds)
        round_destroy(OPAL_CONTAINER(node, join_round, node));
    OPAL_LIST_EACH (node, &place->silent)
        close_client(OPAL_CONTAINER(node, client, node));
    OPAL_LIST_EACH (node, &place->reading)
        close_client(OPAL_CONTAINER(node, client, node));
    if (place->listener >= 0)
        close(place->listener);
    if (place->events >= 0)
        close(place->events);
    if (place->marker >= 0)
        close(place->marker);
    free(place);
}

opal_status meeting_export(const meeting *place) {
    char outer[OPAL__NO_LAUNCHER * OPAL__LAUNCHER_MARK_SIZE] = "", mark[OPAL__LAUNCHER_MARK_SIZE];
    for (opal__launcher_id id = OPAL__RUN + 1; id < OPAL__NO_LAUNCHER; id++)
        if (opal__launcher_mark(id, mark))
            opal__append(outer, sizeof outer, "%s", mark);
    return setenv("OPAL_JOB", place->job, 1) == 0 && setenv("OPAL_OUTER", outer, 1) == 0
               ? OPAL_OK
               : OPAL_FAIL_MEMORY();
}

void meeting_name(const meeting *place, char prefix[OPAL_WORKER_NAME_MAX]) {
    snprintf(prefix, OPAL_WORKER_NAME_MAX, OPAL_LAUNCH_WORKERS(place->job));
}

int meeting_absent(const meeting *place, int *first) {
    int count = 0;
    OPAL_LIST_EACH (node, &place->rounds) {
        const join_round *joining = OPAL_CONTAINER(node, join_round, node);
        for (int rank = place->size; joining->reply.status == OPAL_OK && rank-- > 0;) {
            if (place->ranks[rank].joins <= joining->number) {
                *first = rank;
                count++;
            }
        }
        if (count > 0)
            break;
    }
    return count;
}

int64_t meeting_lost_at(const meeting *place, int rank) {
    return place->ranks[rank].lost_at;
}

const abort_request *meeting_abort_request(const meeting *place) {
    return place->aborted ? &place->abort : NULL;
}

int meeting_fd(const meeting *place) {
    return place->events;
}
