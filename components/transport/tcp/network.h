/* IP addresses, this machine's interfaces, and which of a peer's addresses are worth a try. */
#ifndef OPAL_TCP_NETWORK_H
#define OPAL_TCP_NETWORK_H

#include "components/transport/tcp/wire.h"
#include "opal/util/text.h"

#include <net/if.h>
#include <netinet/in.h>

/* A hint to append to the error message of a call that ran out of descriptors. */
static inline const char *tcp_remedy(int error) {
    return error == EMFILE ? " (raise `ulimit -n`)" : "";
}

typedef union tcp_sockaddr {
    struct sockaddr any;
    struct sockaddr_in v4;
    struct sockaddr_in6 v6;
} tcp_sockaddr;

socklen_t opal__tcp_to_sockaddr(tcp_addr addr, tcp_sockaddr *address);
tcp_addr opal__tcp_from_sockaddr(const struct sockaddr *address);

/* A socket's local or remote address. The family is 0 if there is none. */
tcp_addr opal__tcp_local_addr(int fd);
tcp_addr opal__tcp_remote_addr(int fd);

/* "10.0.0.1:80" or "[fd00::1]:80"; the bare address if the port is 0. */
typedef struct tcp_text {
    char text[INET6_ADDRSTRLEN + sizeof "[]:65535"];
} tcp_text;

tcp_text opal__tcp_text(tcp_addr addr);

/* The addresses whose first `prefix` bits are those of `ip`. */
typedef struct tcp_range {
    tcp_ip ip;
    unsigned prefix;
} tcp_range;

/* Reads a range in CIDR notation, or a single address. */
bool opal__tcp_range_parse(opal__span text, tcp_range *range);
bool opal__tcp_range_holds(const tcp_range *range, const tcp_ip *ip);
bool opal__tcp_is_loopback(const tcp_ip *ip);

/* One address of an interface. */
typedef struct tcp_local {
    char interface[IF_NAMESIZE];
    tcp_range subnet; /* its `ip` is the address itself */
    bool has_carrier;
} tcp_local;

/* This machine's addresses. The first `usable` are those that the settings allow, best first. */
typedef struct tcp_network {
    tcp_local *locals;
    size_t count, usable;
} tcp_network;

/* Finds the addresses of the interfaces that are up; none is usable yet. Free `locals`. */
opal_status opal__tcp_network_scan(tcp_network *network);

/* Checks the syntax of a list of interfaces, which is the parameter `name`. */
opal_status opal__tcp_list_validate(const char *name, const char *list);

/*
 * Marks as usable the addresses that `include` matches and `exclude` does not, with those that have
 * no carrier last. An empty `include` matches every address with carrier. Items of `include` that
 * match nothing are appended to `unmatched`. Fails if no address is usable.
 */
opal_status opal__tcp_network_choose(tcp_network *network, const char *include, const char *exclude,
                                     char *unmatched, size_t size);
#define TCP_UNMATCHED \
    "no interface that is up and has an address matches %s in transport_tcp_if_include"

/* The classes of a peer's addresses, best first. */
typedef enum tcp_rank {
    TCP_LOOPBACK,
    TCP_SAME_SUBNET,
    TCP_ROUTED,
    TCP_ALSO_LOCAL, /* this rank and the next are not tried; it would lead back to this machine */
    TCP_NO_INTERFACE
} tcp_rank;

void opal__tcp_rank(const tcp_network *network, const tcp_addr *addrs, size_t count,
                    tcp_rank *ranks);

/* Whether the route to `addr` has a source address that the settings exclude. Sends nothing. */
bool opal__tcp_route_is_barred(const tcp_network *network, tcp_addr addr);

#endif
