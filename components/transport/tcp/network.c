#include "components/transport/tcp/network.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* ---- Addresses ---- */

socklen_t opal__tcp_to_sockaddr(tcp_addr addr, tcp_sockaddr *address) {
    if (addr.ip.family == 4) {
        address->v4 = (struct sockaddr_in){.sin_family = AF_INET, .sin_port = htons(addr.port)};
        memcpy(&address->v4.sin_addr, addr.ip.bytes, sizeof address->v4.sin_addr);
        return sizeof address->v4;
    }
    address->v6 = (struct sockaddr_in6){.sin6_family = AF_INET6, .sin6_port = htons(addr.port)};
    memcpy(&address->v6.sin6_addr, addr.ip.bytes, sizeof address->v6.sin6_addr);
    return sizeof address->v6;
}

tcp_addr opal__tcp_from_sockaddr(const struct sockaddr *address) {
    tcp_addr addr = {0};
    tcp_sockaddr copy;
    if (address && address->sa_family == AF_INET) {
        memcpy(&copy, address, sizeof copy.v4);
        addr = (tcp_addr){.ip.family = 4, .port = ntohs(copy.v4.sin_port)};
        memcpy(addr.ip.bytes, &copy.v4.sin_addr, sizeof copy.v4.sin_addr);
    } else if (address && address->sa_family == AF_INET6) {
        memcpy(&copy, address, sizeof copy.v6);
        addr = (tcp_addr){.ip.family = 6, .port = ntohs(copy.v6.sin6_port)};
        memcpy(addr.ip.bytes, &copy.v6.sin6_addr, sizeof copy.v6.sin6_addr);
    }
    return addr;
}

tcp_addr opal__tcp_local_addr(int fd) {
    tcp_sockaddr address = {0};
    socklen_t size = sizeof address;
    return opal__tcp_from_sockaddr(getsockname(fd, &address.any, &size) == 0 ? &address.any : NULL);
}

tcp_addr opal__tcp_remote_addr(int fd) {
    tcp_sockaddr address = {0};
    socklen_t size = sizeof address;
    return opal__tcp_from_sockaddr(getpeername(fd, &address.any, &size) == 0 ? &address.any : NULL);
}

tcp_text opal__tcp_text(tcp_addr addr) {
    tcp_text result = {""};
    char ip[INET6_ADDRSTRLEN] = "?";
    if (addr.ip.family)
        inet_ntop(addr.ip.family == 4 ? AF_INET : AF_INET6, addr.ip.bytes, ip, sizeof ip);
    if (!addr.port)
        snprintf(result.text, sizeof result.text, "%s", ip);
    else if (addr.ip.family == 4)
        snprintf(result.text, sizeof result.text, "%s:%d", ip, addr.port);
    else
        snprintf(result.text, sizeof result.text, "[%s]:%d", ip, addr.port);
    return result;
}

bool opal__tcp_range_parse(opal__span text, tcp_range *range) {
    char copy[INET6_ADDRSTRLEN + sizeof "/128"];
    if (text.length >= sizeof copy)
        return false;
    memcpy(copy, text.at, text.length);
    copy[text.length] = '\0';
    char *slash = strchr(copy, '/');
    if (slash)
        *slash = '\0';

    bool v6 = strchr(copy, ':') != NULL;
    *range = (tcp_range){.ip.family = v6 ? 6 : 4, .prefix = v6 ? 128 : 32};
    if (inet_pton(v6 ? AF_INET6 : AF_INET, copy, range->ip.bytes) != 1)
        return false;
    if (!slash)
        return true;
    size_t digits = strspn(slash + 1, "0123456789");
    unsigned long prefix = strtoul(slash + 1, NULL, 10);
    if (digits == 0 || slash[1 + digits] || prefix > range->prefix)
        return false;
    range->prefix = (unsigned)prefix;
    return true;
}

bool opal__tcp_range_holds(const tcp_range *range, const tcp_ip *ip) {
    unsigned whole = range->prefix / 8, bits = range->prefix % 8;
    return range->ip.family == ip->family && memcmp(range->ip.bytes, ip->bytes, whole) == 0 &&
           (bits == 0 || (range->ip.bytes[whole] ^ ip->bytes[whole]) >> (8 - bits) == 0);
}

bool opal__tcp_is_loopback(const tcp_ip *ip) {
    static const tcp_range v4 = {{4, {127}}, 8}, v6 = {{6, {[15] = 1}}, 128};
    return opal__tcp_range_holds(&v4, ip) || opal__tcp_range_holds(&v6, ip);
}

/* ---- Interfaces ---- */

/* IFF_LOWER_UP of <linux/if.h>, which clashes with <net/if.h>. IFF_RUNNING follows the carrier only
 * after a delay of a second or more. */
enum { FLAG_CARRIER = 1 << 16 };

/* A link-local IPv6 address means nothing without a scope, which a peer cannot know. */
static bool read_local(const struct ifaddrs *entry, tcp_local *local) {
    static const tcp_range link_local = {{6, {0xfe, 0x80}}, 10};
    *local = (tcp_local){.subnet.ip = opal__tcp_from_sockaddr(entry->ifa_addr).ip};
    if (!local->subnet.ip.family || !(entry->ifa_flags & IFF_UP) ||
        opal__tcp_range_holds(&link_local, &local->subnet.ip))
        return false;
    tcp_ip mask = opal__tcp_from_sockaddr(entry->ifa_netmask).ip;
    for (size_t i = 0; i < sizeof mask.bytes; i++)
        local->subnet.prefix += (unsigned)__builtin_popcount(mask.bytes[i]);
    snprintf(local->interface, sizeof local->interface, "%s", entry->ifa_name);
    local->has_carrier = entry->ifa_flags & (FLAG_CARRIER | IFF_LOOPBACK);
    return true;
}

opal_status opal__tcp_network_scan(tcp_network *network) {
    struct ifaddrs *entries;
    if (getifaddrs(&entries) != 0)
        return OPAL_FAIL_ERRNO("cannot list the network interfaces%s", tcp_remedy(errno));
    size_t room = 1;
    for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next)
        room++;
    *network = (tcp_network){.locals = calloc(room, sizeof *network->locals)};
    for (const struct ifaddrs *entry = entries; entry && network->locals; entry = entry->ifa_next)
        network->count += read_local(entry, &network->locals[network->count]);
    freeifaddrs(entries);
    return network->locals ? OPAL_OK : OPAL_FAIL_MEMORY();
}

/* No interface's name holds a slash, and one of digits and dots is surely a mistyped address. */
static bool looks_like_range(opal__span item) {
    return memchr(item.at, '/', item.length) || strspn(item.at, "0123456789.") >= item.length;
}

static bool item_names(opal__span item, const tcp_local *local) {
    tcp_range range;
    if (opal__tcp_range_parse(item, &range))
        return opal__tcp_range_holds(&range, &local->subnet.ip);
    /* "eth0:1" is a label on an address of eth0. */
    size_t length = strlen(local->interface), device = strcspn(local->interface, ":");
    return (item.length == length || item.length == device) &&
           memcmp(item.at, local->interface, item.length) == 0;
}

static bool list_names(const char *list, const tcp_local *local) {
    opal__span rest = opal__span_of(list), item;
    while (opal__span_next(&rest, ',', &item))
        if (item_names(item, local))
            return true;
    return false;
}

opal_status opal__tcp_list_validate(const char *name, const char *list) {
    opal__span rest = opal__span_of(list), item;
    while (opal__span_next(&rest, ',', &item)) {
        tcp_range range;
        if (looks_like_range(item) && !opal__tcp_range_parse(item, &range))
            return OPAL_FAIL(OPAL_ERR_SETTING,
                             "\"%.*s\" in %s is neither an interface's name nor a range such as "
                             "10.1.0.0/16 or fd00::/8",
                             OPAL_SPAN(item), name);
    }
    return OPAL_OK;
}

static void list_unmatched(const tcp_network *network, const char *list, char *text, size_t size) {
    opal__span rest = opal__span_of(list), item;
    while (opal__span_next(&rest, ',', &item)) {
        bool matched = false;
        for (size_t i = 0; i < network->count; i++)
            matched |= item_names(item, &network->locals[i]);
        if (!matched)
            opal__append(text, size, "%s\"%.*s\"", *text ? ", " : "", OPAL_SPAN(item));
    }
}

/*
 * Makes usable the addresses that `item` matches (all, if it is empty), after those that are usable
 * already.
 */
static void allow(tcp_network *network, opal__span item, const char *exclude, bool has_carrier) {
    for (size_t i = network->usable; i < network->count; i++) {
        tcp_local local = network->locals[i], *next = &network->locals[network->usable];
        if (local.has_carrier != has_carrier || (item.length && !item_names(item, &local)) ||
            list_names(exclude, &local))
            continue;
        memmove(next + 1, next, (i - network->usable) * sizeof local);
        *next = local;
        network->usable++;
    }
}

static void allow_each(tcp_network *network, const char *include, const char *exclude,
                       bool has_carrier) {
    opal__span rest = opal__span_of(include), item;
    while (opal__span_next(&rest, ',', &item))
        allow(network, item, exclude, has_carrier);
}

opal_status opal__tcp_network_choose(tcp_network *network, const char *include, const char *exclude,
                                     char *unmatched, size_t size) {
    if (network->count == 0)
        return OPAL_FAIL(OPAL_DECLINED, "no network interface is up and has an address");

    list_unmatched(network, include, unmatched, size);
    if (!*include)
        allow(network, opal__span_of(""), exclude, true);
    allow_each(network, include, exclude, true);
    allow_each(network, include, exclude, false);
    if (network->usable > 0)
        return OPAL_OK;

    char present[1024] = "";
    for (size_t i = 0; i < network->count; i++) {
        const tcp_local *local = &network->locals[i];
        tcp_text ip = opal__tcp_text((tcp_addr){.ip = local->subnet.ip});
        opal__append(present, sizeof present, "%s%s %s/%u%s", i ? ", " : "", local->interface,
                     ip.text, local->subnet.prefix, local->has_carrier ? "" : " (no carrier)");
    }
    return OPAL_FAIL(OPAL_ERR_SETTING,
                     "transport_tcp_if_include \"%s\" and transport_tcp_if_exclude \"%s\" leave no "
                     "interface; this machine has %s",
                     include, exclude, present);
}

/* ---- A peer's addresses ---- */

static bool is_among(const tcp_local *locals, size_t count, const tcp_ip *ip) {
    for (size_t i = 0; i < count; i++)
        if (memcmp(&locals[i].subnet.ip, ip, sizeof *ip) == 0)
            return true;
    return false;
}

static bool is_local(const tcp_network *network, const tcp_ip *ip) {
    return opal__tcp_is_loopback(ip) || is_among(network->locals, network->count, ip);
}

static tcp_rank rank_by_interface(const tcp_network *network, const tcp_ip *ip) {
    bool loopback = opal__tcp_is_loopback(ip);
    tcp_rank rank = TCP_NO_INTERFACE;
    for (size_t i = 0; i < network->usable; i++) {
        const tcp_range *subnet = &network->locals[i].subnet;
        if (subnet->ip.family != ip->family || opal__tcp_is_loopback(&subnet->ip) != loopback)
            continue;
        if (loopback)
            return TCP_LOOPBACK;
        if (opal__tcp_range_holds(subnet, ip))
            return TCP_SAME_SUBNET;
        rank = TCP_ROUTED;
    }
    return rank;
}

/* A peer with an address that this machine lacks is on another machine. Its loopback, or a
 * container bridge that has the same address on both, then cannot lead to it. */
void opal__tcp_rank(const tcp_network *network, const tcp_addr *addrs, size_t count,
                    tcp_rank *ranks) {
    bool elsewhere = false;
    for (size_t i = 0; i < count; i++)
        elsewhere |= !is_local(network, &addrs[i].ip);
    for (size_t i = 0; i < count; i++) {
        const tcp_ip *ip = &addrs[i].ip;
        bool misleading = elsewhere && is_local(network, ip);
        ranks[i] = misleading ? TCP_ALSO_LOCAL : rank_by_interface(network, ip);
    }
}

/* Connecting a datagram socket only looks the route up. If that fails, so will the real attempt,
 * with the reason. */
bool opal__tcp_route_is_barred(const tcp_network *network, tcp_addr addr) {
    tcp_sockaddr address;
    socklen_t size = opal__tcp_to_sockaddr(addr, &address);
    int fd = socket(address.any.sa_family, SOCK_DGRAM | SOCK_CLOEXEC, 0);
    if (fd < 0)
        return false;
    bool routed = connect(fd, &address.any, size) == 0;
    tcp_ip source = opal__tcp_local_addr(fd).ip;
    close(fd);
    return routed &&
           is_among(network->locals + network->usable, network->count - network->usable, &source);
}
