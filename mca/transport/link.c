/* Choosing a transport for a peer, and making one link out of what both sides try.
 *
 * Both sides rank the transports that they have in common alike, by the sum of their priorities and
 * then by name, and each tries them in that order. When attempts cross, the better transport wins,
 * and on one transport the lower id. The loser is kept waiting and not refused, so that it can
 * still serve if the winner fails. */
#include "mca/transport/worker.h"

#include <stdio.h>
#include <stdlib.h>

/* How long a peer stays in doubt while the worker's descriptors never fall quiet. */
#define DOUBT_MAX OPAL_MILLISECONDS(100)

static size_t index_of(const opal__endpoint *endpoint) {
    return (size_t)(endpoint - endpoint->worker->endpoints);
}

static const char *name_of(const opal__endpoint *endpoint) {
    return endpoint->base.module->component->name;
}

/* The peer's route for one of our endpoints, if that could link the two. */
static const opal__route *route_for(const opal__endpoint *endpoint, const opal__address *theirs) {
    if (endpoint->base.to_self != (theirs->card.id == endpoint->base.id))
        return NULL;
    return opal__address_route(theirs, opal__span_of(name_of(endpoint)));
}

static int64_t score(const opal__endpoint *endpoint, const opal__address *theirs) {
    const opal__route *route = route_for(endpoint, theirs);
    return route ? (int64_t)route->priority + endpoint->base.module->priority : INT64_MIN;
}

static bool outranks(const opal__endpoint *a, const opal__endpoint *b,
                     const opal__address *theirs) {
    int64_t ours = score(a, theirs), other = score(b, theirs);
    return ours != other ? ours > other : strcmp(name_of(a), name_of(b)) < 0;
}

static opal__endpoint *best_untried(const opal__peer *peer, const opal__address *theirs) {
    opal__endpoint *best = NULL;
    for (size_t i = 0; i < peer->worker->self.count; i++) {
        opal__endpoint *each = &peer->worker->endpoints[i];
        if (!(peer->tried >> i & 1) && route_for(each, theirs) &&
            (!best || outranks(each, best, theirs)))
            best = each;
    }
    return best;
}

static void set_text(char **place, const char *text) {
    char *copy = strdup(text);
    free(*place);
    *place = copy;
}

/* Adds opal_last_error() to the account of the failed attempts. */
static void note_failure(opal__peer *peer) {
    opal_last_error_set("%s%s%s: %s", peer->attempts ? peer->attempts : "",
                        peer->attempts ? "; " : "", name_of(opal__peer_endpoint(peer)),
                        opal_last_error());
    set_text(&peer->attempts, opal_last_error());
}

static void list_routes(const opal__address *address, char *text, size_t size) {
    for (size_t i = 0; i < address->count; i++)
        opal__append(text, size, "%s%.*s", i ? "," : "", OPAL_SPAN(address->routes[i].name));
}

static void explain_no_route(const opal__peer *peer, const opal__address *theirs) {
    char our_list[512] = "", their_list[512] = "";
    list_routes(&peer->worker->self, our_list, sizeof our_list);
    list_routes(theirs, their_list, sizeof their_list);
    if (peer->link.peer == peer->worker->options.id)
        opal_last_error_set(
            "it is this worker, which has only %s; add self to the parameter transport", our_list);
    else
        opal_last_error_set("no transport links the two: it has %s, and rank %d has %s; see the "
                            "parameter transport",
                            their_list, peer->worker->options.id, our_list);
}

static void begin(opal__peer *peer) {
    peer->worker->live +=
        peer->phase == OPAL__UNUSED && peer->link.peer != peer->worker->options.id;
    peer->worker->doubted -= peer->phase == OPAL__DOUBTED;
    peer->phase = OPAL__CONNECTING;
}

static void try_next(opal__peer *peer) {
    opal__address theirs;
    begin(peer);
    opal_status status = opal__peer_address(peer, &theirs);
    for (opal__endpoint *endpoint; !status && (endpoint = best_untried(peer, &theirs));) {
        const opal__route *route = route_for(endpoint, &theirs);
        peer->tried |= 1U << index_of(endpoint);
        peer->link.endpoint = &endpoint->base;
        opal_status result =
            endpoint->ops->connect(&peer->link, route->bytes.at, route->bytes.length);
        if (result == OPAL_OK)
            opal_link_up(&peer->link);
        if (result == OPAL_OK || result == OPAL_PENDING) {
            opal__endpoint_use(endpoint);
            return;
        }
        note_failure(peer);
        peer->link = (opal_link){.peer = peer->link.peer};
    }

    if (!status && !peer->tried) {
        explain_no_route(peer, &theirs);
        set_text(&peer->reason, opal_last_error());
        opal__peer_bury(peer, OPAL_ERR_UNREACHABLE);
        return;
    }
    /* A peer may have connected, sent and exited: its messages come before the news of its end. */
    set_text(&peer->reason, status || !peer->attempts ? opal_last_error() : peer->attempts);
    peer->phase = OPAL__DOUBTED;
    peer->doubted_since = 0;
    peer->worker->doubted++;
    peer->worker->next_epoll = 0;
    opal__peer_chore(peer);
}

opal_status opal__peer_use(opal_worker *worker, int id, opal__peer **peer) {
    opal_status status = opal__peer_get(worker, id, peer);
    if (!status && (*peer)->phase == OPAL__UNUSED) {
        try_next(*peer);
        opal__worker_rouse(worker); /* a probe comes here in the middle of its wait */
    }
    return status;
}

void opal__link_disconnect(opal__peer *peer) {
    if (peer->link.endpoint)
        opal__peer_endpoint(peer)->ops->disconnect(&peer->link);
    peer->link = (opal_link){.peer = peer->link.peer};
}

void opal__link_tend(opal__peer *peer) {
    if (peer->phase == OPAL__BROKEN) {
        opal__peer_bury(peer, OPAL_ERR_PEER_GONE);
    } else if (peer->phase == OPAL__REFUSED) {
        opal__link_disconnect(peer);
        try_next(peer);
    }
}

void opal__link_end_doubts(opal_worker *worker, bool quiet) {
    int64_t now = opal__now();
    OPAL_LIST_EACH (node, &worker->chores) {
        opal__peer *peer = OPAL_CONTAINER(node, opal__peer, in_chores);
        if (peer->phase != OPAL__DOUBTED)
            continue;
        peer->doubted_since = peer->doubted_since ? peer->doubted_since : now;
        if (quiet || now - peer->doubted_since > DOUBT_MAX) {
            worker->doubted--;
            opal__peer_bury(peer, OPAL_ERR_PEER_GONE);
        }
    }
}

void opal_link_up(opal_link *link) {
    opal__peer *peer = (opal__peer *)link;
    if (peer->phase != OPAL__CONNECTING)
        return;
    peer->phase = OPAL__LINKED;
    peer->chosen = opal__peer_endpoint(peer);
    peer->send = peer->chosen->ops->send;
    size_t most = opal__peer_eager_most(peer), limit = link->endpoint->eager_limit;
    peer->eager_limit = limit < most ? limit : most;
    peer->direct = opal__list_empty(&peer->queued) ? peer->eager_limit + 1 : 0;
    opal__peer_chore(peer);
    opal_log(link->endpoint->module->component, OPAL_LOG_INFO, "links rank %d to rank %d",
             peer->worker->options.id, link->peer);
}

void opal_link_down(opal_link *link) {
    opal__peer *peer = (opal__peer *)link;
    if (peer->phase == OPAL__CONNECTING) {
        note_failure(peer);
        peer->phase = OPAL__REFUSED;
    } else if (peer->phase == OPAL__LINKED) {
        opal_last_error_set("%s: %s", name_of(peer->chosen), opal_last_error());
        set_text(&peer->reason, opal_last_error());
        peer->phase = OPAL__BROKEN;
        peer->direct = 0;
    } else {
        return;
    }
    opal__peer_chore(peer);
}

void opal__link_break(opal__peer *peer, const char *what) {
    opal_last_error_set("the link was ended, since the peer sent %s", what);
    opal_link_down(&peer->link);
}

void opal_link_greet(const opal_link *link, unsigned char greeting[OPAL_GREETING_SIZE]) {
    const opal__peer *peer = (const opal__peer *)link;
    opal__card_write(&peer->worker->self.card, greeting);
    memcpy(greeting + OPAL_CARD_SIZE, (const char *)peer->address + OPAL_CARD_SIZE,
           OPAL_SECRET_SIZE);
}

bool opal_link_answered(const opal_link *link, const unsigned char answer[OPAL_ANSWER_SIZE]) {
    const unsigned char *address = ((const opal__peer *)link)->address;
    return address && opal__secret_equals(answer, address + OPAL_CARD_SIZE + OPAL_SECRET_SIZE);
}

/* Whether our own link or attempt goes before a connection that has come in through `endpoint`. */
static bool ours_goes_first(opal__peer *peer, const opal__endpoint *endpoint) {
    const opal__endpoint *ours = opal__peer_endpoint(peer);
    opal__address theirs;
    if (peer->phase == OPAL__LINKED)
        return ours != endpoint;
    if (endpoint->base.links_at_once)
        return false;
    if (peer->phase == OPAL__CONNECTING && ours == endpoint)
        return peer->worker->options.id < peer->link.peer;
    if (peer->phase == OPAL__CONNECTING)
        return opal__peer_address(peer, &theirs) == OPAL_OK && outranks(ours, endpoint, &theirs);
    return peer->phase == OPAL__REFUSED && ours == endpoint; /* until it has been disconnected */
}

opal_status opal_endpoint_admit(opal_endpoint *base,
                                const unsigned char greeting[OPAL_GREETING_SIZE],
                                unsigned char answer[OPAL_ANSWER_SIZE], opal_link **link) {
    opal__endpoint *endpoint = (opal__endpoint *)base;
    opal_worker *worker = endpoint->worker;
    if (!opal__secret_equals(greeting + OPAL_CARD_SIZE, worker->self.knock))
        return OPAL_FAIL(OPAL_ERR_PERMISSION, "it does not hold this worker's address");
    opal__card card;
    opal__peer *peer;
    opal_status status;
    if ((status = opal__card_read(greeting, &card)) ||
        (status = opal__peer_meet(worker, &card, &peer))) {
        opal_log(base->module->component, OPAL_LOG_WARNING, "a peer is turned away: %s",
                 opal_last_error());
        return status;
    }
    if (peer->phase >= OPAL__BROKEN || card.id == worker->options.id)
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "rank %d has been given up", card.id);
    opal__endpoint_use(endpoint);
    if (ours_goes_first(peer, endpoint))
        return OPAL_AGAIN;

    if (peer->phase != OPAL__LINKED) {
        if (peer->link.endpoint != base)
            opal__link_disconnect(peer);
        begin(peer);
        peer->link.endpoint = base;
        opal_link_up(&peer->link);
    }
    memcpy(answer, worker->self.answer, OPAL_ANSWER_SIZE);
    *link = &peer->link;
    return OPAL_OK;
}

/* Says why each transport that either side ranks above the chosen one is not used. */
static void explain_choice(opal__peer *peer, char *text, size_t size) {
    const opal_worker *worker = peer->worker;
    opal__address theirs;
    opal__append(text, size, "%s", peer->attempts ? peer->attempts : "");
    if (!peer->chosen || peer->chosen->base.to_self || opal__peer_address(peer, &theirs))
        return;
    for (size_t i = 0; i < worker->self.count; i++) {
        const opal__endpoint *each = &worker->endpoints[i];
        if (each >= peer->chosen || each->base.to_self || peer->tried >> i & 1)
            continue;
        opal__append(text, size, "%s%s: %s", *text ? "; " : "", name_of(each),
                     !route_for(each, &theirs)               ? "the peer does not have it"
                     : outranks(each, peer->chosen, &theirs) ? "the peer could not connect over it"
                                                             : "the peer's priorities outweigh it");
    }
    const opal__route *chosen = route_for(peer->chosen, &theirs);
    for (const opal__route *route = theirs.routes; chosen && route < chosen; route++)
        if (!opal__address_route(&worker->self, route->name))
            opal__append(text, size, "%s%.*s: this worker does not have it", *text ? "; " : "",
                         OPAL_SPAN(route->name));
}

static opal_peer_info describe(opal__peer *peer) {
    opal_peer_info info = {.state = peer->phase == OPAL__UNUSED   ? OPAL_PEER_UNUSED
                                    : peer->phase < OPAL__LINKED  ? OPAL_PEER_CONNECTING
                                    : peer->phase == OPAL__LINKED ? OPAL_PEER_LINKED
                                                                  : OPAL_PEER_GONE,
                           .messages_sent = peer->messages_sent,
                           .bytes_sent = peer->bytes_sent,
                           .messages_received = peer->messages_received,
                           .bytes_received = peer->bytes_received};
    if (peer->chosen)
        snprintf(info.transport, sizeof info.transport, "%s", name_of(peer->chosen));
    if (info.state == OPAL_PEER_GONE)
        opal__append(info.detail, sizeof info.detail, "%s", opal__peer_reason(peer));
    else if (info.state == OPAL_PEER_LINKED && peer->chosen && peer->chosen->ops->describe)
        peer->chosen->ops->describe(&peer->link, info.detail, sizeof info.detail);
    explain_choice(peer, info.passed_over, sizeof info.passed_over);
    return info;
}

opal_status opal_worker_peer_info(opal_worker *worker, int id, opal_peer_info *info) {
    if (!info || info->size < sizeof info->size)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "set the `size` of the opal_peer_info to its sizeof");
    opal__worker_enter(worker);
    opal__peer *peer;
    opal_status status = opal__peer_get(worker, id, &peer);
    if (!status) {
        opal_peer_info ours = describe(peer);
        ours.size = info->size;
        memcpy(info, &ours, info->size < sizeof ours ? info->size : sizeof ours);
    }
    return opal__worker_leave(worker, status);
}
