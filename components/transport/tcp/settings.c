/*
 * Validating the settings, and applying changed timeouts.
 *
 * An endpoint belongs to its worker's thread, which may be asleep. So the thread that changes a
 * setting only fires each endpoint's timer, and the worker applies the change when it handles the
 * timer.
 */
#include "components/transport/tcp/tcp.h"

#include <stdlib.h>
#include <unistd.h>

/* ---- Validating ---- */

/*
 * Whether this process lacks the privilege to bind the port, which only the kernel knows. The test
 * socket has SO_REUSEADDR and does not listen, so it blocks no worker.
 */
static bool is_forbidden(uint16_t port) {
    tcp_addr addr = {.ip = {4, {127, 0, 0, 1}}, .port = port};
    tcp_sockaddr address;
    socklen_t size = opal__tcp_to_sockaddr(addr, &address);
    int fd = opal__tcp_socket(&addr.ip);
    if (fd < 0)
        return false;
    setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int));
    bool forbidden = bind(fd, &address.any, size) != 0 && errno == EACCES;
    close(fd);
    return forbidden;
}

static bool lists_fit_machine(const tcp_config *config) {
    tcp_network network = {0};
    char unmatched[1024] = "";
    opal_status status = opal__tcp_network_scan(&network);
    if (status == OPAL_OK)
        status = opal__tcp_network_choose(&network, config->if_include, config->if_exclude,
                                          unmatched, sizeof unmatched);
    free(network.locals);
    if (status == OPAL_OK && *unmatched)
        opal_last_error_set(TCP_UNMATCHED, unmatched);
    return status == OPAL_OK && !*unmatched;
}

opal_status opal__tcp_validate(opal_component *self) {
    const tcp_config *config = opal_config(self);
    if (config->port_max && config->port_max < config->port_min)
        return OPAL_FAIL(OPAL_ERR_SETTING,
                         "transport_tcp_port_max (%d) is below transport_tcp_port_min (%d)",
                         config->port_max, config->port_min);
    opal_status status;
    if ((status = opal__tcp_list_validate("transport_tcp_if_include", config->if_include)) ||
        (status = opal__tcp_list_validate("transport_tcp_if_exclude", config->if_exclude)))
        return status;

    if (config->port_max && config->port_max < TCP_FIRST_UNPRIVILEGED_PORT &&
        is_forbidden((uint16_t)config->port_max))
        return OPAL_FAIL(OPAL_DECLINED,
                         "this user may listen on no port up to transport_tcp_port_max (%d)",
                         config->port_max);
    if ((*config->if_include || *config->if_exclude) && !lists_fit_machine(config))
        return OPAL_DECLINED;
    return OPAL_OK;
}

/* ---- Changing ---- */

void opal__tcp_settings_follow(tcp_endpoint *tcp) {
    const opal_component *self = tcp->base->module->component;
    opal__tcp_lock();
    opal__list_append(&((tcp_component *)self->state)->endpoints, &tcp->in_component);
    opal__tcp_unlock();
    tcp->config = opal_config(self); /* a change before this point has fired no timer */
}

void opal__tcp_settings_unfollow(tcp_endpoint *tcp) {
    opal__tcp_lock();
    opal__list_leave(&tcp->in_component);
    opal__tcp_unlock();
}

void opal__tcp_settings_changed(opal_component *self, const void *before) {
    (void)before;
    opal__tcp_lock();
    OPAL_LIST_EACH (node, &((tcp_component *)self->state)->endpoints)
        opal__tcp_fire_timer(OPAL_CONTAINER(node, tcp_endpoint, in_component));
    opal__tcp_unlock();
}

/* The other two timeouts need nothing here, since each tick computes their deadlines again. */
void opal__tcp_settings_tick(tcp_endpoint *tcp) {
    const tcp_config *before = tcp->config;
    tcp->config = opal_config(tcp->base->module->component);
    if (tcp->config->partition_timeout == before->partition_timeout)
        return;
    OPAL_LIST_EACH (node, &tcp->started)
        opal__tcp_tune_new(tcp, OPAL_CONTAINER(node, tcp_link, started)->watch.fd);
    opal__tcp_connect_retune(tcp);
    opal__tcp_listen_retune(tcp);
    tcp->check_at = 0;
}
