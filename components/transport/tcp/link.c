/*
 * When a link is served, and how it ends.
 *
 * An idle link costs `progress` nothing, because it is served only when its watch fires. The first
 * few links to move bytes are polled with recv() for a while, which finds a message one system call
 * sooner than epoll can. Their sockets are muted meanwhile (see opal__tcp_mute()), which saves a
 * wake-up inside the kernel on each arrival. If there are other links, the worker spins on the
 * watches too.
 */
#include "components/transport/tcp/tcp.h"

#include <stdlib.h>
#include <unistd.h>

enum {
    POLLED_MAX = 3,
    /* The empty polls, a few milliseconds' worth, after which a link counts as idle. */
    IDLE_POLLS_MAX = 8192,
    /* A transfer shorter than this is faster if its socket stays muted. */
    BULK_MIN = 256 << 10
};

/* ---- Buffers ---- */

static tcp_buffer *take_buffer(tcp_endpoint *tcp) {
    for (size_t i = 0; i < OPAL_COUNT(tcp->spare_buffers); i++) {
        tcp_buffer *spare = tcp->spare_buffers[i];
        if (spare) {
            tcp->spare_buffers[i] = NULL;
            return spare;
        }
    }
    return malloc(sizeof(tcp_buffer));
}

bool opal__tcp_buffer_reserve(tcp_link *link, tcp_buffer **buffer, size_t size) {
    tcp_buffer *held = *buffer;
    if (!held) {
        held = *buffer = take_buffer(link->tcp);
        if (!held) {
            opal__tcp_link_break(link, ENOMEM);
            return false;
        }
        held->start = held->end = 0;
    }
    if (size > TCP_BUFFER_SIZE - tcp_buffered(held))
        return false;
    if (size > TCP_BUFFER_SIZE - held->end) {
        memmove(held->bytes, held->bytes + held->start, tcp_buffered(held));
        held->end -= held->start;
        held->start = 0;
    }
    return true;
}

void opal__tcp_buffer_release(tcp_link *link, tcp_buffer **buffer) {
    if (!*buffer || tcp_buffered(*buffer) > 0)
        return;
    tcp_buffer **spares = link->tcp->spare_buffers;
    if (spares[0] && spares[1])
        free(*buffer);
    else
        spares[spares[0] != NULL] = *buffer;
    *buffer = NULL;
}

/* ---- Scheduling ---- */

static bool is_polled(const tcp_link *link) {
    return !opal__list_empty(&link->polled);
}

static void stop_polling(tcp_link *link) {
    link->tcp->polled_count -= is_polled(link);
    opal__list_leave(&link->polled);
}

static void set_due(tcp_link *link, bool due) {
    if (!due)
        opal__list_leave(&link->due);
    else if (opal__list_empty(&link->due))
        opal__list_append(&link->tcp->due, &link->due);
}

static bool has_work(const tcp_link *link) {
    return link->phase == TCP_BROKEN || link->in_paused ||
           (tcp_has_output(link) && !link->blocked) ||
           (link->owes_drained && tcp_messages_left(link));
}

/* Into a muted socket a transfer of 1 MiB takes 40% longer, and a stream of long messages 10%. */
static bool expects_bulk(const tcp_link *link) {
    return link->long_streak > 1 || (!opal__list_empty(&link->fetching) &&
                                     tcp_first_transfer(&link->fetching)->length >= BULK_MIN);
}

static void watch_for(tcp_link *link, unsigned events) {
    if (events != link->watch.events &&
        opal_watch_set(link->tcp->base, &link->watch, events) != OPAL_OK)
        opal__tcp_link_break(link, ENOMEM);
}

void opal__tcp_link_schedule(tcp_link *link, bool active) {
    tcp_endpoint *tcp = link->tcp;
    if (link->phase == TCP_DOWN)
        return;
    if (active)
        link->idle_polls = 0;
    if (active && !is_polled(link) && tcp->polled_count < POLLED_MAX) {
        tcp->polled_count++;

        opal__list_append(&tcp->polled, &link->polled);
        set_due(link, false);
        watch_for(link, OPAL_READABLE);
    }
    opal__tcp_mute(link, is_polled(link) && !expects_bulk(link));
    if (is_polled(link))
        return;
    bool awaits_kernel =
        link->owes_drained && link->sent < link->messages_end && !tcp_has_output(link);
    opal__tcp_wake_when_sent(link, awaits_kernel);
    watch_for(link, OPAL_READABLE | (link->blocked || awaits_kernel ? OPAL_WRITABLE : 0));
    set_due(link, has_work(link));
}

/* ---- Serving ---- */

static bool report_drained(tcp_link *link) {
    if (!link->owes_drained || !opal__tcp_messages_left(link))
        return false;
    link->owes_drained = false;
    opal_link_drained(link->base);
    return true;
}

static bool serve(tcp_link *link, bool readable, bool writable) {
    bool worked = false;
    /* Write the buffered output first, so that the peer works on it while this side reads. */
    bool had_output = tcp_has_output(link);
    if (had_output && (writable || !link->blocked))
        worked = opal__tcp_write(link);
    if ((readable || link->in_paused || link->phase == TCP_BROKEN) && opal__tcp_read(link)) {
        worked = true;
        if (link->owes_report || (!had_output && tcp_has_output(link)))
            opal__tcp_write(link);
    }
    if (link->phase == TCP_UP)
        worked |= report_drained(link);
    opal__tcp_link_schedule(link, worked);
    return worked;
}

static void link_ready(opal_watch *watch, unsigned events) {
    serve(OPAL_CONTAINER(watch, tcp_link, watch), events & OPAL_READABLE, events & OPAL_WRITABLE);
}

static void make_idle(tcp_link *link) {

    stop_polling(link);
    opal__tcp_link_schedule(link, false);
}

bool opal__tcp_progress(opal_endpoint *endpoint) {
    tcp_endpoint *tcp = endpoint->state;
    bool worked = false;
    OPAL_LIST_EACH (node, &tcp->polled) {
        tcp_link *link = OPAL_CONTAINER(node, tcp_link, polled);
        if (serve(link, true, true))
            worked = true;
        else if (++link->idle_polls >= IDLE_POLLS_MAX)
            make_idle(link);
    }
    OPAL_LIST_EACH (node, &tcp->due) {
        worked |= serve(OPAL_CONTAINER(node, tcp_link, due), false, false);
    }
    if (!opal__list_empty(&tcp->deferred))
        worked |= opal__tcp_admit_deferred(tcp);
    endpoint->spin_on_watches = tcp->polled_count < tcp->started_count;
    tcp->polls++;
    return worked;
}

bool opal__tcp_arm(opal_endpoint *endpoint) {
    tcp_endpoint *tcp = endpoint->state;
    OPAL_LIST_EACH (node, &tcp->polled) {
        make_idle(OPAL_CONTAINER(node, tcp_link, polled));
    }
    return opal__list_empty(&tcp->due) && (!tcp->readmit || opal__list_empty(&tcp->deferred));
}

/* ---- Beginning and ending ---- */

tcp_link *opal__tcp_link_create(tcp_endpoint *tcp) {
    tcp_link *link = malloc(sizeof *link);
    if (!link)
        return NULL;
    *link = (tcp_link){.watch = {.fd = -1, .ready = link_ready}, .tcp = tcp};
    opal__list *lists[] = {&link->due,      &link->polled,      &link->unacked, &link->at_exit,
                           &link->fetching, &link->unrequested, &link->serving, &link->started};
    for (size_t i = 0; i < OPAL_COUNT(lists); i++)
        opal__list_init(lists[i]);
    return link;
}

void opal__tcp_link_start(tcp_link *link, int fd, tcp_tls *tls) {
    link->tls = tls;
    link->watch.fd = fd;
    link->phase = TCP_UP;
    link->tcp->started_count++;
    opal__list_append(&link->tcp->started, &link->started);
    opal_count(&link->tcp->counters->links, 1);
    link->local = opal__tcp_local_addr(fd);
    link->remote = opal__tcp_remote_addr(fd);
    opal__tcp_tune_linked(fd);
    opal__tcp_exit_add(link);
    opal__tcp_link_schedule(link, false);
}

void opal__tcp_link_break(tcp_link *link, int error) {
    if (link->phase != TCP_UP)
        return;
    link->phase = TCP_BROKEN;
    link->error = error;
    set_due(link, !is_polled(link));
}

static void retire(tcp_link *link) {
    if (link->phase == TCP_UP || link->phase == TCP_BROKEN) {
        link->tcp->started_count--;
        opal__list_leave(&link->started);
        opal_count(&link->tcp->counters->links, -1);
    }
    link->phase = TCP_DOWN;
    stop_polling(link);
    set_due(link, false);
    opal__list_leave(&link->unacked);
    opal__tcp_exit_remove(link);
    if (link->watch.events)
        opal_watch_set(link->tcp->base, &link->watch, 0);
}

void opal__tcp_link_fail(tcp_link *link) {
    /* The peer may have read the messages and exited before it could report that. */
    link->peer_received = link->written;
    report_drained(link);
    retire(link);
    opal_link_down(link->base);
}

void opal__tcp_link_destroy(tcp_link *link) {
    if (!link)
        return;
    retire(link);
    /* Closing with bytes unread would reset the connection, and no lost packet would be resent. */
    if (link->watch.fd >= 0 && !link->tcp->base->forked)
        opal__tcp_discard_input(link->watch.fd);
    opal__tcp_close_watch(link->tcp, &link->watch);
    opal__tcp_tls_destroy(link->tls);
    free(link->records);
    free(link->in);
    free(link->out);
    free(link);
}
