/* Where the ranks swap addresses: opal_run's side of opal/protocol/launch.h.
 *
 * A rank may join many times, and the n-th joins of all ranks make one round. */
#include "tools/run/meeting.h"

#include "opal/protocol/launch.h"
#include "opal/util/list.h"
#include "opal/util/os.h"
#include "opal/util/text.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/mman.h>
#include <unistd.h>

/* The silent connections that are kept beyond one for each rank. */
enum { STRANGERS = 16 };

/* A connection: in the meeting's `silent` list until it has asked, and then in its round's. */
typedef struct guest {
    opal__list node;
    int fd;
} guest;

typedef struct join_round {
    opal__list node, waiting;
    uint64_t number;
    int arrived;
    int table;
    off_t table_size;
    opal__launch_reply reply; /* OPAL_OK until the round fails */
} join_round;

struct meeting {
    char job[OPAL_LAUNCH_JOB_LENGTH + 1];
    int size, listener, events;
    opal__list silent, rounds; /* oldest first */
    int silent_count;
    uint64_t horizon;          /* the first round that an ended rank has missed */
    opal__launch_reply beyond; /* the reply from that round on */
    struct {
        opal__launch_request head;
        char body[OPAL_LAUNCH_BODY_MAX];
    } request;
    uint64_t joins[]; /* by rank */
};

static opal__launch_reply refusal(opal_status status) {
    opal__launch_reply reply = {.status = status};
    opal__append(reply.error, sizeof reply.error, "%s", opal_last_error());
    return reply;
}

static void dismiss(guest *caller) {
    opal__list_remove(&caller->node);
    close(caller->fd);
    free(caller);
}

/* Replies and hangs up. A rank that has gone meanwhile is found out when it is reaped. */
static void answer(guest *caller, opal__launch_reply reply, int table) {
    opal__launch_control control = {0};
    struct iovec part = {&reply, sizeof reply};
    struct msghdr message = {.msg_iov = &part, .msg_iovlen = 1};
    if (reply.status == OPAL_OK) {
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
        struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
        *rights = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(sizeof table), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(rights), &table, sizeof table);
    }
    sendmsg(caller->fd, &message, MSG_NOSIGNAL);
    dismiss(caller);
}

static void round_destroy(join_round *joining) {
    OPAL_LIST_EACH (node, &joining->waiting)
        dismiss(OPAL_CONTAINER(node, guest, node));
    opal__list_remove(&joining->node);
    if (joining->table >= 0)
        close(joining->table);
    free(joining);
}

static void round_fail(join_round *joining, opal__launch_reply reply) {
    if (joining->reply.status == OPAL_OK)
        joining->reply = reply;
}

/* Answers those who wait, if the round's outcome is known. */
static void round_settle(const meeting *place, join_round *joining) {
    bool complete = joining->arrived == place->size;
    if (joining->number >= place->horizon)
        round_fail(joining, place->beyond);
    if (complete && fcntl(joining->table, F_ADD_SEALS, F_SEAL_WRITE | F_SEAL_SHRINK) != 0)
        round_fail(joining, refusal(OPAL_FAIL_ERRNO("opal_run cannot seal the addresses")));
    if (!complete && joining->reply.status == OPAL_OK)
        return;
    OPAL_LIST_EACH (node, &joining->waiting)
        answer(OPAL_CONTAINER(node, guest, node), joining->reply, joining->table);
    if (complete || joining->number >= place->horizon)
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
    joining->table_size = place->size * (off_t)sizeof(opal__launch_entry);
    joining->table = memfd_create("opal_run addresses", MFD_CLOEXEC | MFD_ALLOW_SEALING);
    if (joining->table < 0)
        joining->reply = refusal(OPAL_FAIL_ERRNO("opal_run has no file for the addresses"));
    return joining;
}

static opal_status round_record(join_round *joining, const opal__launch_request *head,
                                const char *body, size_t length) {
    if (head->failed)
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "rank %u could not join: %.*s", head->rank,
                         (int)length, body);
    opal__launch_entry entry = {(uint64_t)joining->table_size, length};
    errno = ENOSPC; /* after a short write */
    if (pwrite(joining->table, body, length, joining->table_size) != (ssize_t)length ||
        pwrite(joining->table, &entry, sizeof entry, head->rank * (off_t)sizeof entry) !=
            sizeof entry)
        return OPAL_FAIL_ERRNO("opal_run cannot store the address of rank %u", head->rank);
    joining->table_size += (off_t)length;
    return OPAL_OK;
}

static opal_status validate_request(const meeting *place, size_t length) {
    const opal__launch_request *head = &place->request.head;
    if (length < sizeof *head || head->version != OPAL_LAUNCH_VERSION)
        return OPAL_FAIL(OPAL_ERR_VERSION, "opal_run " OPAL_LIBRARY_VERSION " does not understand "
                                           "this libopal; use the opal_run that came with it");
    int differences = 0; /* all of the secret is compared, so that the time tells nothing */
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

static opal_status hear(meeting *place, guest *caller) {
    ssize_t length = recv(caller->fd, &place->request, sizeof place->request, MSG_TRUNC);
    if (length < 0 && errno == EAGAIN)
        return OPAL_OK;
    epoll_ctl(place->events, EPOLL_CTL_DEL, caller->fd, NULL);
    place->silent_count--;
    opal_status status = validate_request(place, length > 0 ? (size_t)length : 0);
    if (status != OPAL_OK) {
        answer(caller, refusal(status), -1);
        return OPAL_OK;
    }

    const opal__launch_request *head = &place->request.head;
    join_round *joining = round_find(place, place->joins[head->rank]++);
    if (!joining)
        return OPAL_FAIL_MEMORY();
    opal__list_remove(&caller->node);
    opal__list_append(&joining->waiting, &caller->node);
    joining->arrived++;
    status = round_record(joining, head, place->request.body, (size_t)length - sizeof *head);
    if (status != OPAL_OK)
        round_fail(joining, refusal(status));
    round_settle(place, joining);
    return OPAL_OK;
}

static opal_status admit(meeting *place) {
    int fd = accept4(place->listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK);
    if (fd < 0)
        return errno == EAGAIN || errno == ECONNABORTED
                   ? OPAL_OK
                   : OPAL_FAIL_ERRNO("cannot take a rank's connection");
    guest *caller = malloc(sizeof *caller);
    if (!caller) {
        close(fd);
        return OPAL_FAIL_MEMORY();
    }
    /* Anyone can connect, so those who say nothing must not use up the descriptors. */
    if (place->silent_count++ == place->size + STRANGERS) {
        dismiss(OPAL_CONTAINER(place->silent.next, guest, node));
        place->silent_count--;
    }
    caller->fd = fd;
    opal__list_append(&place->silent, &caller->node);
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = caller};
    if (epoll_ctl(place->events, EPOLL_CTL_ADD, fd, &event) != 0)
        return OPAL_FAIL_ERRNO("cannot watch a rank's connection");
    return hear(place, caller);
}

opal_status meeting_serve(meeting *place) {
    /* One event at a time, since serving one guest may free another. */
    struct epoll_event event;
    if (epoll_wait(place->events, &event, 1, 0) != 1)
        return OPAL_OK;
    return event.data.ptr ? hear(place, event.data.ptr) : admit(place);
}

void meeting_rank_ended(meeting *place, int rank, const char *how) {
    if (place->joins[rank] >= place->horizon)
        return;
    place->horizon = place->joins[rank];
    place->beyond =
        refusal(OPAL_FAIL(OPAL_ERR_PEER_GONE, "rank %d %s before it joined", rank, how));
    OPAL_LIST_EACH (node, &place->rounds)
        round_settle(place, OPAL_CONTAINER(node, join_round, node));
}

static opal_status open_door(meeting *place) {
    unsigned char random[OPAL_LAUNCH_JOB_LENGTH / 2];
    opal_status status = opal__os_random(random, sizeof random);
    if (status != OPAL_OK)
        return status;
    for (size_t i = 0; i < sizeof random; i++)
        snprintf(place->job + 2 * i, 3, "%02x", random[i]);

    struct sockaddr_un address;
    socklen_t length = opal__launch_address(place->job, &address);
    place->listener = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (place->listener < 0 || bind(place->listener, (struct sockaddr *)&address, length) != 0 ||
        listen(place->listener, SOMAXCONN) != 0)
        return OPAL_FAIL_ERRNO("cannot make the socket at which the ranks join");
    struct epoll_event event = {.events = EPOLLIN, .data.ptr = NULL};
    place->events = epoll_create1(EPOLL_CLOEXEC);
    if (place->events < 0 || epoll_ctl(place->events, EPOLL_CTL_ADD, place->listener, &event) != 0)
        return OPAL_FAIL_ERRNO("cannot watch the socket at which the ranks join");
    return OPAL_OK;
}

opal_status meeting_create(int size, meeting **created) {
    meeting *place = calloc(1, sizeof *place + (size_t)size * sizeof *place->joins);
    *created = NULL;
    if (!place)
        return OPAL_FAIL_MEMORY();
    place->size = size;
    place->listener = place->events = -1;
    place->horizon = UINT64_MAX;
    opal__list_init(&place->silent);
    opal__list_init(&place->rounds);
    opal_status status = open_door(place);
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
        dismiss(OPAL_CONTAINER(node, guest, node));
    if (place->listener >= 0)
        close(place->listener);
    if (place->events >= 0)
        close(place->events);
    free(place);
}

opal_status meeting_export(const meeting *place) {
    return setenv("OPAL_JOB", place->job, 1) == 0 ? OPAL_OK : OPAL_FAIL_MEMORY();
}

int64_t meeting_lost_at(const meeting *place, int rank) {
    (void)place;
    (void)rank;
    return INT64_MAX;
}

const abort_request *meeting_abort_request(const meeting *place) {
    (void)place;
    return NULL;
}

int meeting_fd(const meeting *place) {
    return place->events;
}
