/* Making both sides of a link use eps that UCX has paired with each other.
 *
 * UCX pairs the nth ep that one worker makes for another with the nth that the other makes for it,
 * and closing either fails both. Two workers may have several links, whose hellos can cross,
 * overtake each other, or never arrive. So each side numbers its sets of eps, and a hello and an
 * answer name the set that their sender uses:
 *
 *  - A set that is named before this side has made it is made at once, with all before it. A set
 *    that no link uses yet is held by a spare link, which has no `front`.
 *  - If both sides have started a link on the same set, the worker with the lower address keeps it
 *    for its own. It answers the other's hello on a new set, and the other moves there. */
#include "components/transport/ucx/ucx.h"

#include "opal/util/hash.h"

#include <stdlib.h>
#include <string.h>

/* The most spare links that one hello can cause to be created. */
enum { SPARES_MAX = 256 };

opal_status opal__ucx_partner(ucx_endpoint *endpoint, const unsigned char *address, size_t length,
                              ucx_partner **found) {
    uint64_t key = opal__hash64(address, length);
    opal__map_node *node = opal__map_find(&endpoint->partners, key);
    ucx_partner *partner =
        node ? OPAL_CONTAINER(node, ucx_partner, by_address) : calloc(1, sizeof *partner);
    if (!(*found = partner))
        return OPAL_FAIL_MEMORY();
    if (!node) {
        size_t own = endpoint->front->address_length;
        partner->is_lower =
            length != own ? length < own : memcmp(address, endpoint->address, own) < 0;
        opal__list_init(&partner->links);
        opal__map_add(&endpoint->partners, &partner->by_address, key);
    }
    return OPAL_OK;
}

static void free_partner(opal__map_node *node) {
    free(OPAL_CONTAINER(node, ucx_partner, by_address));
}

void opal__ucx_partners_free(ucx_endpoint *endpoint) {
    opal__map_clear(&endpoint->partners, free_partner);
}

/*
 * The link that holds `set`, created if necessary. Returns NULL if that link is up, has failed or
 * cannot be created.
 */
static ucx_link *holder_of(ucx_endpoint *endpoint, ucx_partner *partner,
                           const unsigned char *address, size_t length, uint32_t set) {
    ucx_link *link;
    while (set - partner->sets_made < SPARES_MAX)
        if (opal__ucx_link_create(endpoint, address, length, &link) != OPAL_OK)
            return NULL;
    OPAL_LIST_EACH (node, &partner->links) {
        link = OPAL_CONTAINER(node, ucx_link, in_partner);
        if (link->set == set && !link->up && !*link->error)
            return link;
    }
    return NULL;
}

opal_status opal__ucx_link_accept(ucx_endpoint *endpoint, const unsigned char *address,
                                  size_t length, uint32_t set, ucx_link **link) {
    ucx_partner *partner;
    opal_status status = opal__ucx_partner(endpoint, address, length, &partner);
    if (status != OPAL_OK)
        return status;
    *link = holder_of(endpoint, partner, address, length, set);
    return *link && !(*link)->front ? OPAL_OK
                                    : opal__ucx_link_create(endpoint, address, length, link);
}

void opal__ucx_link_move(ucx_link *link, uint32_t set) {
    ucx_link *holder =
        holder_of(link->endpoint, link->partner, link->peer_address, link->address_length, set);
    if (!holder || *link->error || (holder->front && !link->partner->is_lower))
        return;
    for (int role = 0; role < UCX_EP_COUNT; role++) {
        ucp_ep_h ep = holder->eps[role];
        holder->eps[role] = link->eps[role];
        link->eps[role] = ep;
    }
    holder->set = link->set;
    link->set = set;
}
