/* The roster: memory that all the workers of a crowded machine share, for the front end's waiting.
 *
 * No worker knows all the others, so it spreads along the links. Each worker that needs one
 * makes its own, under a random name, and gives it up for any with a greater name. It is only a
 * hint, so no failure here is reported to a caller. */
#include "components/transport/sm/sm.h"

#include "opal/util/os.h"

#include <unistd.h>

enum {
    PATIENCE = 64,    /* calls before the first roster: most crowds are just a job's start */
    SPREAD_EVERY = 16 /* calls */
};

static void replace(sm_roster *roster, opal_segment *segment, int fd, uint64_t name) {
    opal__sm_roster_close(roster);
    roster->segment = segment;
    roster->memory = opal_segment_address(segment);
    roster->fd = fd;
    roster->name = name;
}

static void create(sm_endpoint *endpoint) {
    opal_segment *segment;
    uint64_t name;
    int fd;
    if (!opal__os_random(&name, sizeof name) &&
        !opal_segment_create_unnamed(endpoint->component->context, OPAL_ROSTER_SIZE, &segment, &fd))
        replace(&endpoint->roster, segment, fd, name | 1);
}

/* Descriptors that lie unread in sockets count against their user's limit, which the links' own
 * segments need. So a worker has one on its way at most. That may prove of no use to the peer: a
 * System V segment ends when its last user gives it up for a better one. */
static bool may_offer(sm_roster *roster) {
    const sm_link *last = roster->offered_on;
    if (last && atomic_load_explicit(&last->rings.theirs->roster_read, memory_order_relaxed) ==
                    last->roster_offered)
        roster->offered_on = NULL;
    return !roster->offered_on;
}

/* Only a peer that has shown a roster of its own has a use for ours. */
static void show(sm_link *link, sm_roster *roster) {
    if (atomic_load_explicit(&link->rings.ours->roster, memory_order_relaxed) != roster->name)
        atomic_store_explicit(&link->rings.ours->roster, roster->name, memory_order_relaxed);
    uint64_t theirs = atomic_load_explicit(&link->rings.theirs->roster, memory_order_relaxed);
    if (!theirs || theirs >= roster->name || link->roster_offered == roster->name ||
        !may_offer(roster))
        return;
    link->roster_offered = roster->name;
    if (opal__sm_packet_send(link, (sm_packet){.kind = SM_ROSTER, .header = roster->name},
                             opal_segment_describe(roster->segment),
                             sizeof(opal_segment_descriptor), roster->fd))
        roster->offered_on = link;
}

void *opal__sm_roster(opal_endpoint *base) {
    sm_endpoint *endpoint = base->state;
    sm_roster *roster = &endpoint->roster;
    if (++roster->calls == PATIENCE && !roster->segment)
        create(endpoint);
    if (roster->segment && roster->calls % SPREAD_EVERY == 0)
        OPAL_LIST_EACH (node, &endpoint->active) {
            sm_link *link = OPAL_CONTAINER(node, sm_link, in_active);
            if (link->reads_ring)
                show(link, roster);
        }
    return roster->memory;
}

bool opal__sm_roster_take(sm_link *link, uint64_t name, const opal_segment_descriptor *descriptor,
                          int *fd) {
    sm_roster *roster = &link->endpoint->roster;
    opal_segment *segment;
    if (name > roster->name && !opal_segment_attach_unnamed(link->endpoint->component->context,
                                                            descriptor, *fd, 0, &segment)) {
        if (opal_segment_size(segment) != OPAL_ROSTER_SIZE) {
            opal_segment_detach(segment);
            return false;
        }
        replace(roster, segment, *fd, name);
        *fd = -1;
    }
    atomic_store_explicit(&link->rings.ours->roster, roster->name, memory_order_relaxed);
    atomic_store_explicit(&link->rings.ours->roster_read, name, memory_order_relaxed);
    return true;
}

void opal__sm_roster_close(sm_roster *roster) {
    if (roster->segment && roster->fd >= 0)
        close(roster->fd);
    opal_segment_detach(roster->segment);
}
