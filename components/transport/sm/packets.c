/* The packets on a link's socket, and the handshake that switches the link to its rings. */
#include "components/transport/sm/sm.h"

#include "opal/util/os.h"

#include <limits.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum { BATCH = 64, REASON_MAX = 400, SHARE_AGAIN_AFTER = 16 /* records */ };

/* The number of links among n ranks grows as n squared, so each segment gets 2 MiB / n, including
 * the page for the segment's label. A worker's first few segments still get the full size, since
 * most programs have few busy peers. */
enum { SEGMENTS_BUDGET = 2 << 20, FULL_SIZE_SEGMENTS = 12 };

enum { DROPPED = -2 /* replaces a passed file descriptor that this process had no room for */ };

typedef union one_descriptor {
    struct cmsghdr head;
    char bytes[CMSG_SPACE(sizeof(int))];
} one_descriptor;

static bool is_closed(int error) {
    return error == EPIPE || error == ECONNRESET || error == ENOTCONN;
}

bool opal__sm_packet_send(sm_link *link, sm_packet head, const void *bytes, size_t length, int fd) {
    struct iovec parts[] = {{&head, sizeof head}, {(void *)bytes, length}};
    struct msghdr message = {.msg_iov = parts, .msg_iovlen = OPAL_COUNT(parts)};
    one_descriptor control = {.bytes = {0}};
    if (fd >= 0) {
        control.head.cmsg_len = CMSG_LEN(sizeof fd);
        control.head.cmsg_level = SOL_SOCKET;
        control.head.cmsg_type = SCM_RIGHTS;
        memcpy(CMSG_DATA(&control.head), &fd, sizeof fd);
        message.msg_control = &control;
        message.msg_controllen = sizeof control;
    }
    if (link->connecting || link->out->watch.fd < 0)
        return false;
    ssize_t sent = sendmsg(link->out->watch.fd, &message, MSG_NOSIGNAL);
    if (sent < 0 && is_closed(errno) && link->out != link->socket) {
        link->out = link->socket; /* the peer has read all that we wrote to `former` */
        sent = sendmsg(link->out->watch.fd, &message, MSG_NOSIGNAL);
    }
    if (sent >= 0)
        return link->has_written = true;
    int error = errno;
    if (!is_closed(error) && head.kind != SM_DOORBELL) /* a doorbell is never retried */
        opal_watch_set(link->endpoint->base, &link->out->watch, OPAL_READABLE | OPAL_WRITABLE);
    else if (is_closed(error))
        opal__sm_link_activate(link, SM_ENDING);
    errno = error;
    return false;
}

void opal__sm_packets_flush(sm_link *link) {
    if (link->due & 1U << SM_RINGS &&
        opal__sm_packet_send(link, (sm_packet){.kind = SM_RINGS}, NULL, 0, -1)) {
        link->due &= ~(1U << SM_RINGS);
        link->writes_ring = true;
    }
    const char *reason = link->unshared ? link->unshared : "";
    if (link->due & 1U << SM_UNSHARED &&
        opal__sm_packet_send(link, (sm_packet){.kind = SM_UNSHARED}, reason, strlen(reason), -1)) {
        link->due &= ~(1U << SM_UNSHARED);
        /* Count and warn only now, when it is certain that the cause was not just the peer's
         * exit. */
        opal_count(&sm_counters_of(link->endpoint)->links_unshared, 1);
        if (!link->endpoint->warned_unshared)
            opal_log(link->endpoint->component, OPAL_LOG_WARNING,
                     "messages with rank %d go through a socket, which is slower: %s",
                     link->base->peer, reason);
        link->endpoint->warned_unshared = true;
    }
}

static void drop_segment(sm_link *link) {
    opal_segment_detach(link->segment);
    link->segment = NULL;
    opal__sm_rings_init(link);
}

static void stay_on_socket(sm_link *link, const char *reason, size_t length) {
    drop_segment(link);
    free(link->unshared);
    link->unshared = strndup(reason, length < REASON_MAX ? length : REASON_MAX);
}

static void give_up_sharing(sm_link *link) {
    stay_on_socket(link, opal_last_error(), REASON_MAX);
    link->due |= 1U << SM_UNSHARED;
    opal__sm_packets_flush(link);
}

/* Sets up our side of a new segment. The cookie lets the peer verify that a process id is ours, and
 * that we have not ended the link. */
static opal_status init_segment(sm_link *link) {
    size_t size = opal_segment_size(link->segment);
    if (size < SM_SEGMENT_LEAST || size > SM_SEGMENT_MOST)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the peer's segment has the wrong size");
    opal_status status = opal__os_random(&link->cookie, sizeof link->cookie);
    if (status)
        return status;
    link->cookie |= 1;
    opal__sm_rings_init(link);
    atomic_store(&link->rings.ours->cookie_at,
                 link->endpoint->config->process_vm ? (uintptr_t)&link->cookie : 0);
    atomic_store(&link->rings.ours->cookie, link->cookie);
    /* The link may have asked for a doorbell in its dummy memory, which the peer cannot see, so
     * poll it again. */
    opal__sm_link_activate(link, 0);
    return OPAL_OK;
}

static size_t segment_size(const sm_endpoint *endpoint) {
    size_t ranks = (size_t)endpoint->base->local_ranks;
    size_t share = SEGMENTS_BUDGET / (ranks > endpoint->links ? ranks : endpoint->links);
    size_t pages = share / SM_SEGMENT_LEAST, size = (pages > 2 ? pages - 1 : 1) * SM_SEGMENT_LEAST;
    return size < SM_SEGMENT_MOST && endpoint->segments_made >= FULL_SIZE_SEGMENTS
               ? size
               : SM_SEGMENT_MOST;
}

/* The kernel limits how many file descriptors a user has in flight, and ours stay in flight while a
 * peer is busy. That failure is temporary, so the link tries again after it has carried some
 * records. */
static opal_status pass_segment(sm_link *link, int fd) {
    if (opal__sm_packet_send(link, (sm_packet){.kind = SM_SEGMENT},
                             opal_segment_describe(link->segment), sizeof(opal_segment_descriptor),
                             fd)) {
        link->endpoint->segments_made++;
        return OPAL_OK;
    }
    if (errno != ETOOMANYREFS && errno != EAGAIN)
        return OPAL_FAIL_ERRNO("cannot pass a segment to the peer");
    drop_segment(link);
    link->share_after = SHARE_AGAIN_AFTER;
    return OPAL_OK;
}

void opal__sm_share(sm_link *link) {
    int fd = -1;
    opal_status status = opal_segment_create_unnamed(
        link->endpoint->component->context, segment_size(link->endpoint), &link->segment, &fd);
    if (!status && !(status = init_segment(link)))
        status = pass_segment(link, fd);
    if (fd >= 0)
        close(fd);
    if (status)
        give_up_sharing(link);
}

void opal__sm_share_if_due(sm_link *link) {
    if (link->share_after && --link->share_after == 0)
        opal__sm_share(link);
}

/* Handles a record from the socket, after the records that were written to the ring before it. */
static void take_record(sm_link *link, const sm_packet *head, const void *bytes, size_t length) {
    if (link->reads_ring) {
        opal__sm_ring_drain(link);
        link->detours -= link->detours > INT_MIN;
    }
    if (!link->ended)
        opal__sm_record_handle(link, (sm_kind)head->record_kind, head->header, bytes, length);
    opal__sm_share_if_due(link);
}

static void start_writing(sm_link *link) {
    link->due |= link->writes_ring ? 0 : 1U << SM_RINGS;
    opal__sm_packets_flush(link);
}

/* Handles one packet. Returns false if it is invalid in the link's current state. */
static bool handle_packet(sm_link *link, const sm_packet *head, const void *bytes, size_t length,
                          int fd) {
    opal_context *context = link->endpoint->component->context;
    bool is_descriptor = length == sizeof(opal_segment_descriptor);
    switch (head->kind) {
    case SM_SEGMENT:
        if (!is_descriptor || link->segment || link->base->leads)
            return false;
        if (fd == DROPPED)
            opal_last_error_set("rank %d has no descriptor left to take a segment with; raise "
                                "`ulimit -n`",
                                link->base->endpoint->id);
        if (fd == DROPPED || opal_segment_attach_unnamed(context, bytes, fd, 0, &link->segment) ||
            init_segment(link))
            give_up_sharing(link);
        else
            start_writing(link);
        return true;
    case SM_UNSHARED:
        if (link->writes_ring || link->reads_ring || link->due)
            return false;
        stay_on_socket(link, bytes, length);
        opal_count(&sm_counters_of(link->endpoint)->links_unshared, 1);
        return true;
    case SM_RINGS:
        if (!link->segment || link->reads_ring)
            return false;
        link->remote.cookie_at = atomic_load(&link->rings.theirs->cookie_at);
        link->remote.cookie = atomic_load(&link->rings.theirs->cookie);
        opal__sm_rings_start_reading(link);
        start_writing(link);
        return true;
    case SM_POOL: /* if it cannot be attached, the peer's chunks come through the ring */
        if (!is_descriptor || !link->segment || link->their_pool)
            return false;
        if (opal__sm_pool_attach(context, bytes, fd, &link->their_pool))
            atomic_store_explicit(&link->rings.ours->has_pool, 1, memory_order_relaxed);
        return true;
    case SM_DOORBELL:
        opal__sm_link_activate(link, 0);
        return true;
    case SM_REFUSAL:
        opal_last_error_set("it has turned this worker away, and dropped what it sent: %.*s",
                            (int)(length < REASON_MAX ? length : REASON_MAX), (const char *)bytes);
        free(link->refusal);
        link->refusal = strdup(opal_last_error());
        return true;
    case SM_RECORD:
        take_record(link, head, bytes, length);
        return true;
    default:
        return false;
    }
}

bool opal__sm_packets_read(sm_socket *socket, bool all) {
    bool any = false;
    sm_link *link = socket->link;
    struct {
        sm_packet head;
        unsigned char bytes[SM_PAYLOAD_MAX];
    } packet;
    for (size_t left = all ? SIZE_MAX : BATCH; left && !link->ended; left--) {
        one_descriptor control;
        struct msghdr message = {.msg_iov = &(struct iovec){&packet, sizeof packet},
                                 .msg_iovlen = 1,
                                 .msg_control = &control,
                                 .msg_controllen = CMSG_LEN(sizeof(int))};
        ssize_t got = recvmsg(socket->watch.fd, &message, MSG_CMSG_CLOEXEC);
        /* The peer has closed with our packets unread, but its own can still be read. */
        if (got < 0 && errno == ECONNRESET)
            continue;
        if (got == 0 && socket == link->socket)
            opal__sm_link_activate(link, SM_ENDING);
        if (got <= 0)
            break;
        any = true;
        link->may_cross = false; /* the peer writes here only once its own connection is drained */

        int fd = message.msg_flags & MSG_CTRUNC ? DROPPED : -1;
        const struct cmsghdr *passed = CMSG_FIRSTHDR(&message);
        if (passed && passed->cmsg_type == SCM_RIGHTS && passed->cmsg_len == CMSG_LEN(sizeof fd))
            memcpy(&fd, CMSG_DATA(passed), sizeof fd);
        if ((size_t)got < sizeof packet.head || message.msg_flags & MSG_TRUNC ||
            !handle_packet(link, &packet.head, packet.bytes, (size_t)got - sizeof packet.head, fd))
            opal__sm_link_break(link, "a damaged packet");
        if (fd >= 0)
            close(fd);
        /* A doorbell usually comes alone, so save a system call. If more packets follow, epoll
         * reports the socket again. */
        if (packet.head.kind == SM_DOORBELL && !all)
            break;
    }
    return any;
}
