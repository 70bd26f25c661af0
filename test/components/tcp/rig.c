#include "test/components/tcp/rig.h"

#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static rig *rig_of(opal_link *link) {
    return OPAL_CONTAINER(link, rig, link);
}

bool opal_link_deliver(opal_link *link, uint64_t header, const void *data, size_t length) {
    rig *self = rig_of(link);
    bool more = !self->deliver || self->deliver(self, header, data, length);
    self->delivered++;
    return more;
}

void opal_link_drained(opal_link *link) {
    rig_of(link)->drained++;
}

opal_transfer *opal_link_offered(opal_link *link, uint64_t id) {
    opal_transfer *offered = rig_of(link)->offered;
    return id < RIG_TRANSFERS && offered[id].data ? &offered[id] : NULL;
}

void opal_transfer_done(opal_link *link, opal_transfer *transfer, opal_transfer_outcome outcome) {
    (void)transfer;
    rig_of(link)->outcome = outcome;
    rig_of(link)->done++;
}

void opal_link_down(opal_link *link) {
    rig *self = rig_of(link);
    self->down = true;
    snprintf(self->reason, sizeof self->reason, "%s", opal_last_error());
}

opal_status opal_watch_set(opal_endpoint *endpoint, opal_watch *watch, unsigned events) {
    (void)endpoint;
    watch->events = events;
    return OPAL_OK;
}

/* The rig has no timer, no listener and makes no connections. */

void opal__tcp_wake_by(tcp_endpoint *tcp, int64_t time) {
    tcp->wake_at = time;
}

void opal__tcp_close_watch(tcp_endpoint *tcp, opal_watch *watch) {
    (void)tcp;
    close(watch->fd);
}

bool opal__tcp_admit_deferred(tcp_endpoint *tcp) {
    (void)tcp;
    abort();
}

void rig_start(rig *self, int fd) {
    *self = (rig){.endpoint.state = &self->tcp,
                  .link.endpoint = &self->endpoint,
                  .config.batch = true,
                  .tcp = {.base = &self->endpoint,
                          .config = &self->config,
                          .polls = 1,
                          .counters = &self->counters}};
    opal__list_init(&self->tcp.due);
    opal__list_init(&self->tcp.polled);
    opal__list_init(&self->tcp.deferred);
    opal__list_init(&self->tcp.unacked);
    opal__list_init(&self->tcp.started);
    tcp_link *link = self->link.state = opal__tcp_link_create(&self->tcp);
    if (!link)
        abort();
    link->base = &self->link;
    opal__tcp_link_start(link, fd, NULL);
}

void rig_encrypt(rig *one, rig *other) {
    static const unsigned char secret[OPAL_LINK_SECRET_SIZE] = {1};
    rig *sides[] = {one, other};
    tcp_tls *tls[2];
    for (int i = 0; i < 2; i++) {
        if (opal__tcp_encryption_start(&sides[i]->tcp))
            abort();
        tls[i] = opal__tcp_tls_create(sides[i]->tcp.tls, secret, i == 0);
        ((tcp_link *)sides[i]->link.state)->tls = tls[i];
    }
    unsigned char flights[2][1024];
    tcp_tls_wire wire = {0};
    for (int turn = 0; turn < 4; turn++) {
        wire = (tcp_tls_wire){wire.out, wire.out_size, flights[turn % 2], 0, sizeof *flights};
        if (opal__tcp_tls_handshake(tls[turn % 2], &wire) != (turn < 2 ? OPAL_PENDING : OPAL_OK))
            abort();
    }
}

void rig_end(rig *self) {
    opal__tcp_link_destroy(self->link.state);
    opal__tcp_encryption_end(&self->tcp);
    for (size_t i = 0; i < OPAL_COUNT(self->tcp.spare_buffers); i++)
        free(self->tcp.spare_buffers[i]);
}

bool rig_poll(rig *self, bool sleep) {
    if (!sleep || !opal__tcp_arm(&self->endpoint))
        return opal__tcp_progress(&self->endpoint) || sleep;
    opal_watch *watch = &((tcp_link *)self->link.state)->watch;
    struct pollfd wanted = {.fd = watch->fd,
                            .events = watch->events & OPAL_WRITABLE ? POLLIN | POLLOUT : POLLIN};
    if (!watch->events || poll(&wanted, 1, 0) != 1)
        return false;
    watch->ready(watch, (wanted.revents & ~POLLOUT ? OPAL_READABLE : 0) |
                            (wanted.revents & ~POLLIN ? OPAL_WRITABLE : 0));
    return true;
}
