/* Socket options, and telling a partition from a busy peer.
 *
 * A peer that computes for hours says nothing, but its kernel still acknowledges, so silence is
 * judged there. On an idle link the kernel's keepalive does it. That rests while bytes are under
 * way, and TCP_USER_TIMEOUT cannot stand in: it also ends a connection whose peer is alive and
 * merely has a full window. So a timer looks at links that have written. */
#include "components/transport/tcp/tcp.h"

#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <sys/ioctl.h>

/* TCP_RTO_MAX_MS, of Linux 6.15. Older kernels refuse it, and probe a full window as seldom as
 * every two minutes. */
enum { OPTION_RTO_MAX_MS = 44, LONGEST_RETRY_LEAST_MS = 1000, LONGEST_RETRY_MOST_MS = 120000 };

enum { CHECKS_PER_TIMEOUT = 8 };

/* None of the options fails on a TCP socket that knows it, and a link works without any. */
static void set_option(int fd, int name, int value) {
    setsockopt(fd, IPPROTO_TCP, name, &value, sizeof value);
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
    set_option(fd, OPTION_RTO_MAX_MS,
               clamp(timeout_ms / 4, LONGEST_RETRY_LEAST_MS, LONGEST_RETRY_MOST_MS));
}

/* A hello fills no window, so until the answer comes the kernel can judge alone. */
void opal__tcp_tune_greeted(const tcp_endpoint *tcp, int fd) {
    set_option(fd, TCP_USER_TIMEOUT, (int)(tcp->config->partition_timeout / OPAL_MILLISECONDS(1)));
}

void opal__tcp_tune_linked(int fd) {
    set_option(fd, TCP_USER_TIMEOUT, 0);
}

void opal__tcp_acknowledge(int fd) {
    set_option(fd, TCP_QUICKACK, 1);
}

size_t opal__tcp_unacknowledged(int fd) {
    int bytes = 0;
    return ioctl(fd, SIOCOUTQ, &bytes) == 0 ? (size_t)bytes : 0;
}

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

/* Long silence is not enough: an unanswered segment may only just have left, so it must have been
 * missed at an earlier look too. Probes of a full window can be minutes apart, and one may be lost.
 */
static bool is_partitioned(tcp_link *link, int64_t now) {
    struct tcp_info info = {0};
    socklen_t size = sizeof info;
    if (getsockopt(link->watch.fd, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
        (info.tcpi_unacked == 0 && info.tcpi_probes < 2)) {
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
