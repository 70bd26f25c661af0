/*
 * Socket options, and telling a network partition from a busy peer.
 *
 * A peer that computes for hours sends nothing, but its kernel still acknowledges, so we measure
 * the silence of its kernel. On an idle link, TCP keepalive does that. Keepalive stops while data
 * is unacknowledged, and TCP_USER_TIMEOUT is no substitute: it also ends a connection whose peer is
 * alive and merely has a full window. So a timer checks the links that have written.
 */
#include "components/transport/tcp/tcp.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <poll.h>
#include <sys/ioctl.h>

/* Options of Linux 6.15. Older kernels refuse them: they probe a full window as seldom as every two
 * minutes, and delay an acknowledgement by 40 ms or more. */
enum { OPTION_RTO_MAX_MS = 44, RTO_MAX_LEAST_MS = 1000, RTO_MAX_MOST_MS = 120000 };
enum { OPTION_DELACK_MAX_US = 46, DELACK_LEAST_US = 2000, DELACK_USUAL_US = 40000 };

/* A receive low-water mark that ordinary traffic stays under. */
enum { MUTED_BYTES = 1 << 20 };

enum { CHECKS_PER_TIMEOUT = 8 };

/* These options fail only on a kernel that lacks them, and a link works without them. */
static bool set_option(int fd, int name, int value) {
    return setsockopt(fd, IPPROTO_TCP, name, &value, sizeof value) == 0;
}

static void set_low_water(int fd, int bytes) {
    setsockopt(fd, SOL_SOCKET, SO_RCVLOWAT, &bytes, sizeof bytes);
}

static int clamp(int value, int least, int most) {
    return value < least ? least : value > most ? most : value;
}

int opal__tcp_socket(const tcp_ip *ip) {
    int fd =
        socket(ip->family == 4 ? AF_INET : AF_INET6, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    /* Loopback cannot be congested, and a default that paces, such as BBR, only slows it. Every
     * kernel has Reno, and lets every user choose it. */
    if (fd >= 0 && opal__tcp_is_loopback(ip))
        setsockopt(fd, IPPROTO_TCP, TCP_CONGESTION, "reno", sizeof "reno");
    return fd;
}

void opal__tcp_tune_new(const tcp_endpoint *tcp, int fd) {
    int timeout_ms = (int)(tcp->config->partition_timeout / OPAL_MILLISECONDS(1));
    int seconds = (timeout_ms + 999) / 1000;
    int interval = clamp(seconds / 10, 1, seconds), probes = seconds / 2 / interval;
    set_option(fd, TCP_NODELAY, 1);
    set_option(fd, TCP_KEEPIDLE, seconds - probes * interval);
    set_option(fd, TCP_KEEPINTVL, interval);
    set_option(fd, TCP_KEEPCNT, probes);
    setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &(int){1}, sizeof(int));
    set_option(fd, OPTION_RTO_MAX_MS, clamp(timeout_ms / 4, RTO_MAX_LEAST_MS, RTO_MAX_MOST_MS));
}

/* A hello cannot fill the peer's window, so TCP_USER_TIMEOUT is safe until the answer comes. */
void opal__tcp_tune_greeted(const tcp_endpoint *tcp, int fd) {
    set_option(fd, TCP_USER_TIMEOUT, (int)(tcp->config->partition_timeout / OPAL_MILLISECONDS(1)));
}

/*
 * A send is complete only once the kernel has transmitted it. So that a busy receiver does not
 * stall its senders, this widens the receive window and shortens the delay of acknowledgements.
 */
void opal__tcp_tune_linked(int fd) {
    set_option(fd, TCP_USER_TIMEOUT, 0);
    /* A high low-water mark grows the receive buffer for good, from about 100 KB of messages to 1
     * or 2 MB. Unlike SO_RCVBUF, it leaves the kernel free to grow it further. */
    set_low_water(fd, MUTED_BYTES);
    set_low_water(fd, 1);
    /* The kernel refuses less than two of its ticks. */
    for (int delay = DELACK_LEAST_US; delay < DELACK_USUAL_US; delay *= 2)
        if (set_option(fd, OPTION_DELACK_MAX_US, delay) || errno != EINVAL)
            break;
}

/*
 * A non-blocking recv() ignores the low-water mark. While less than the mark is unread, the kernel
 * also acknowledges full packets at once.
 */
void opal__tcp_mute(tcp_link *link, bool muted) {
    if (link->muted != muted)
        set_low_water(link->watch.fd, muted ? MUTED_BYTES : 1);
    link->muted = muted;
}

void opal__tcp_wake_when_sent(tcp_link *link, bool wanted) {
    if (link->wakes_when_sent != wanted)
        set_option(link->watch.fd, TCP_NOTSENT_LOWAT, wanted); /* 0 is the system's default */
    link->wakes_when_sent = wanted;
}

void opal__tcp_push(int fd) {
    set_option(fd, TCP_NODELAY, 1);
}

void opal__tcp_discard_input(int fd) {
    char unused[4096]; /* MSG_TRUNC writes nothing, but valgrind wants a buffer */
    int left = 0;
    ioctl(fd, SIOCINQ, &left);
    while (left > 0 && recv(fd, unused, sizeof unused, MSG_TRUNC) > 0)
        left -= (int)sizeof unused;
}

void opal__tcp_acknowledge(int fd) {
    set_option(fd, TCP_QUICKACK, 1);
}

size_t opal__tcp_unacknowledged(int fd) {
    int bytes = 0;
    return ioctl(fd, SIOCOUTQ, &bytes) == 0 ? (size_t)bytes : 0;
}

/* struct tcp_info only ever grows. tcpi_snd_wnd came with Linux 5.4, and older headers lack it. */
enum { SEND_WINDOW_OFFSET = 228 };

typedef union kernel_info {
    uint32_t words[SEND_WINDOW_OFFSET / sizeof(uint32_t) + 1];
    struct tcp_info fields;
} kernel_info;

/* Reads TCP_INFO, and returns how many bytes the kernel filled in. The rest is zero. */
static size_t read_info(int fd, kernel_info *info) {
    socklen_t length = sizeof *info;
    memset(info, 0, sizeof *info);
    return getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &length) == 0 ? length : 0;
}

int opal__tcp_queue_length(int listener) {
    kernel_info info;
    read_info(listener, &info);
    return (int)info.fields.tcpi_sacked; /* for a listener, Linux puts the backlog there */
}

/*
 * A fallback for qemu, which passes on only the first word of TCP_INFO. With a TCP_NOTSENT_LOWAT of
 * 1, a socket is writable exactly when it has transmitted everything. Until then, all
 * unacknowledged bytes count as unsent.
 */
static tcp_send_state send_state_by_poll(int fd) {
    int mark = 0;
    getsockopt(fd, IPPROTO_TCP, TCP_NOTSENT_LOWAT, &mark, &(socklen_t){sizeof mark});
    bool sent = set_option(fd, TCP_NOTSENT_LOWAT, 1) &&
                poll(&(struct pollfd){.fd = fd, .events = POLLOUT}, 1, 0) > 0;
    set_option(fd, TCP_NOTSENT_LOWAT, mark);
    size_t unacknowledged = opal__tcp_unacknowledged(fd);
    return (tcp_send_state){.unsent = sent ? 0 : unacknowledged, .in_flight = unacknowledged > 0};
}

tcp_send_state opal__tcp_send_state(int fd) {
    kernel_info info;
    size_t told = read_info(fd, &info);
    if (told && told <= offsetof(struct tcp_info, tcpi_notsent_bytes))
        return send_state_by_poll(fd);
    /* The kernel's count includes the SYN, and the hello or the shorter reply. */
    int64_t acknowledged = (int64_t)info.fields.tcpi_bytes_acked - 1 - WIRE_HELLO_SIZE;
    return (tcp_send_state){.unsent = info.fields.tcpi_notsent_bytes,
                            .in_flight = info.fields.tcpi_unacked,
                            .congestion_window = info.fields.tcpi_snd_cwnd,
                            .packet_size = info.fields.tcpi_snd_mss,
                            .window_end =
                                acknowledged + info.words[SEND_WINDOW_OFFSET / sizeof(uint32_t)]};
}

/* ---- Partitions ---- */

static int64_t check_interval(const tcp_endpoint *tcp) {
    return tcp->config->partition_timeout / CHECKS_PER_TIMEOUT;
}

void opal__tcp_health_watch(tcp_link *link) {
    tcp_endpoint *tcp = link->tcp;
    link->awaited_since = 0;
    if (opal__list_empty(&tcp->unacked)) {
        tcp->check_at = opal__now() + check_interval(tcp);
        opal__tcp_wake_by(tcp, tcp->check_at);
    }
    opal__list_append(&tcp->unacked, &link->unacked);
}

/*
 * A long silence alone does not prove a partition: the unacknowledged segment may only just have
 * been sent, so it must have been unacknowledged at an earlier check too. Zero-window probes can be
 * minutes apart and one may be lost, so two must be unanswered.
 */
static bool is_partitioned(tcp_link *link, int64_t now) {
    kernel_info all;
    read_info(link->watch.fd, &all);
    struct tcp_info info = all.fields;
    if (info.tcpi_unacked == 0 && info.tcpi_probes < 2) {
        link->awaited_since = 0;
        return false;
    }
    int64_t silence = OPAL_MILLISECONDS(tcp_min(info.tcpi_last_ack_recv, info.tcpi_last_data_recv));
    if (!link->awaited_since || link->awaited_since < now - silence) {
        link->awaited_since = now;
        return false;
    }
    return silence >= link->tcp->config->partition_timeout;
}

void opal__tcp_health_tick(tcp_endpoint *tcp, int64_t now) {
    if (now >= tcp->check_at) {
        tcp->check_at = now + check_interval(tcp);
        OPAL_LIST_EACH (node, &tcp->unacked) {
            tcp_link *link = OPAL_CONTAINER(node, tcp_link, unacked);
            if (opal__tcp_unacknowledged(link->watch.fd) == 0)
                opal__list_leave(node);
            else if (is_partitioned(link, now))
                opal__tcp_link_break(link, ETIMEDOUT);
        }
    }
    if (!opal__list_empty(&tcp->unacked))
        opal__tcp_wake_by(tcp, tcp->check_at);
}
