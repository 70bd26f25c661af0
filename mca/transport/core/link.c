/* Choosing a transport for a peer, and ending up with one link when both sides connect.
 *
 * Both sides rank their common transports identically, by the sum of the two priorities and then by
 * name, and each tries them in that order. When both connect at once, the better transport wins,
 * and on the same transport the lower id wins. The losing connection is kept waiting rather than
 * refused, so that it can still be used if the winner fails. */
#include "mca/transport/core/link.h"

#include "mca/transport/core/shortage.h"
#include "mca/transport/wait/progress.h"
#include "mca/transport/wait/threads.h"
#include "mca/transport/wire/queue.h"

#include <stdlib.h>

/* How long a peer stays in OPAL__CONNECT_FAILED if every epoll finds something to do. */
#define CONNECT_FAILED_MOST OPAL_MILLISECONDS(100)

/* A pending lookup is retried after a quarter of the time that it has taken so far, within these
 * bounds. */
enum { LOOKUP_GAP_LEAST = 50000, LOOKUP_GAP_MOST = 50000000 /* nanoseconds */ };

static size_t index_of(const opal__endpoint *endpoint) {
    return (size_t)(endpoint - endpoint->worker->endpoints);
}

static opal__endpoint *endpoint_of(const opal__peer *peer) {
    return (opal__endpoint *)peer->link.endpoint;
}

const opal__route *opal__endpoint_route(const opal__endpoint *endpoint,
                                        const opal__address *theirs) {
    if (endpoint->base.to_self !=
        (theirs->identity.instance == endpoint->worker->self.identity.instance))
        return NULL;
    return opal__address_route(theirs, opal__span_of(opal__endpoint_name(endpoint)));
}

static int64_t score(const opal__endpoint *endpoint, const opal__address *theirs) {
    const opal__route *route = opal__endpoint_route(endpoint, theirs);
    return route ? (int64_t)route->priority + endpoint->base.module->priority : INT64_MIN;
}

bool opal__endpoint_outranks(const opal__endpoint *a, const opal__endpoint *b,
                             const opal__address *theirs) {
    int64_t ours = score(a, theirs), other = score(b, theirs);
    return ours != other ? ours > other
                         : strcmp(opal__endpoint_name(a), opal__endpoint_name(b)) < 0;
}

static opal__endpoint *best_untried(const opal__peer *peer, const opal__address *theirs) {
    opal__endpoint *best = NULL;
    for (size_t i = 0; i < peer->worker->self.count; i++) {
        opal__endpoint *each = &peer->worker->endpoints[i];
        if (!(peer->dialing.tried >> i & 1) && opal__endpoint_route(each, theirs) &&
            (!best || opal__endpoint_outranks(each, best, theirs)))
            best = each;
    }
    return best;
}

static void clear_link(opal__peer *peer) {
    peer->link.endpoint = peer->link.state = NULL;
}

static void set_text(char **place, const char *text) {
    char *copy = strdup(text);
    free(*place);
    *place = copy;
}

/* Appends opal_last_error() to the description of the failed attempts. */
static void note_failure(opal__peer *peer) {
    opal_count(&peer->worker->counters->connect_failures, 1);
    opal_last_error_set("%s%s%s: %s", peer->dialing.attempts ? peer->dialing.attempts : "",
                        peer->dialing.attempts ? "; " : "", opal__endpoint_name(endpoint_of(peer)),
                        opal_last_error());
    set_text(&peer->dialing.attempts, opal_last_error());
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
    peer->worker->peers.live += peer->state == OPAL__UNUSED && !opal__peer_is_self(peer);
    opal__list_leave(&peer->in_state);
    peer->state = OPAL__CONNECTING;
}

/* Handles a connection attempt that a local shortage prevented. The peer's next use starts
 * afresh. */
static opal_status postpone(opal__peer *peer) {
    opal_worker *worker = peer->worker;
    opal__shortage_note(worker);
    clear_link(peer);
    peer->state = OPAL__UNUSED;
    peer->dialing.tried = 0;
    worker->peers.live -= !opal__peer_is_self(peer);
    worker->peers.ranks_passed = 0;
    return opal__peer_explain(worker, peer->link.peer, OPAL_SHORTAGE);
}

/* All our attempts have failed, but the peer may have connected, sent and exited. Wait for its
 * connection, so that its messages are delivered before it is reported as gone. */
static void await_their_connection(opal__peer *peer, const char *reason) {
    set_text(&peer->reason, reason);
    peer->state = OPAL__CONNECT_FAILED;
    peer->dialing.epolls = 0;
    opal__list_append(&peer->worker->peers.connect_failed, &peer->in_state);
    peer->worker->progress.next_epoll = 0;
}

static void schedule_lookups(opal_worker *worker, int64_t now) {
    int64_t gap = (now - worker->peers.lookups_began) / 4;
    gap = gap < LOOKUP_GAP_LEAST ? LOOKUP_GAP_LEAST : gap < LOOKUP_GAP_MOST ? gap : LOOKUP_GAP_MOST;
    worker->peers.next_lookup = now + gap;
}

static void await_address(opal__peer *peer) {
    opal_worker *worker = peer->worker;
    peer->state = OPAL__LOOKING_UP;
    opal__list_append(&worker->peers.looking_up, &peer->in_state);
    worker->peers.lookups_began = opal__now();
    schedule_lookups(worker, worker->peers.lookups_began);
}

/* Tries the next transport. It returns an error only for a shortage. Any other failure fails the
 * peer, and is reported through the peer's requests. */
static opal_status try_next(opal__peer *peer) {
    opal__address theirs;
    begin(peer);
    opal_status status = opal__peer_address(peer, &theirs);
    if (status == OPAL_PENDING) {
        await_address(peer);
        return OPAL_OK;
    }
    for (opal__endpoint *endpoint; !status && (endpoint = best_untried(peer, &theirs));) {
        const opal__route *route = opal__endpoint_route(endpoint, &theirs);
        peer->dialing.tried |= 1U << index_of(endpoint);
        peer->link.endpoint = &endpoint->base;
        opal_status result =
            endpoint->ops->connect(&peer->link, route->bytes.at, route->bytes.length);
        if (result == OPAL_AGAIN)
            return postpone(peer);
        if (result == OPAL_OK)
            opal_link_up(&peer->link);
        if (result == OPAL_OK || result == OPAL_PENDING) {
            opal__endpoint_use(endpoint);
            return OPAL_OK;
        }
        note_failure(peer);
        clear_link(peer);
    }

    if (!status && !peer->dialing.tried) {
        explain_no_route(peer, &theirs);
        set_text(&peer->reason, opal_last_error());
        opal__peer_fail(peer, OPAL_ERR_UNREACHABLE);
    } else {
        const char *attempts = peer->dialing.attempts;
        await_their_connection(peer, status || !attempts ? opal_last_error() : attempts);
    }
    return OPAL_OK;
}

opal_status opal__peer_use(opal_worker *worker, int id, opal__peer **peer) {
    opal_status status = opal__peer_get(worker, id, peer);
    if (status || (*peer)->state != OPAL__UNUSED)
        return status;
    /* Wakes a sleeping leader thread, which then arms the new link. */
    worker->progress.new_work = true;
    return try_next(*peer);
}

void opal__link_disconnect(opal__peer *peer) {
    if (peer->link.endpoint && peer->dialing.chosen && !peer->link.endpoint->to_self)
        opal_count(&peer->worker->counters->links, -1);
    if (peer->link.endpoint)
        endpoint_of(peer)->ops->disconnect(&peer->link);
    clear_link(peer);
}

void opal__link_advance(opal__peer *peer) {
    if (peer->state == OPAL__BROKEN) {
        opal__peer_fail(peer, OPAL_ERR_PEER_GONE);
    } else if (peer->state == OPAL__RETRYING) {
        opal__link_disconnect(peer);
        if (try_next(peer) == OPAL_OK)
            return;
        opal__peer_fail_requests(peer, OPAL_SHORTAGE);
        opal__peers_recheck(peer->worker);
    }
}

void opal__links_look_up(opal_worker *worker) {
    if (opal__now() < worker->peers.next_lookup)
        return;
    OPAL_LIST_EACH (node, &worker->peers.looking_up) {
        opal__peer *peer = OPAL_CONTAINER(node, opal__peer, in_state);
        opal__address theirs;
        opal_status status = opal__peer_address(peer, &theirs);
        if (status == OPAL_PENDING)
            continue;
        opal__list_leave(node);
        if (status) {
            await_their_connection(peer, opal_last_error());
        } else {
            peer->state = OPAL__RETRYING;
            opal__peer_schedule(peer);
        }
    }
    schedule_lookups(worker, opal__now());
}

/* One epoll returns a limited number of descriptors, so it may take several to reach the
 * listener. */
void opal__links_give_up(opal_worker *worker, bool quiet) {
    int64_t now = opal__now();
    int epolls_least = 4 + worker->peers.live / 16;
    OPAL_LIST_EACH (node, &worker->peers.connect_failed) {
        opal__peer *peer = OPAL_CONTAINER(node, opal__peer, in_state);
        opal__dialing *dialing = &peer->dialing;
        if (worker->shortage.starved)
            dialing->epolls = 0;
        else if (quiet || (dialing->epolls >= epolls_least &&
                           now - dialing->failed_at > CONNECT_FAILED_MOST))
            opal__peer_fail(peer, OPAL_ERR_PEER_GONE);
        else if (dialing->epolls++ == 0)
            dialing->failed_at = now;
    }
}

void opal_link_up(opal_link *link) {
    opal__peer *peer = (opal__peer *)link;
    if (peer->state != OPAL__CONNECTING)
        return;
    peer->state = OPAL__LINKED;
    peer->dialing.chosen = endpoint_of(peer);
    opal__queue_start(peer);
    if (!link->endpoint->to_self) {
        opal_count(&peer->worker->counters->links, 1);
        opal_count(&peer->worker->counters->links_made, 1);
    }
    opal_log(link->endpoint->module->component, OPAL_LOG_INFO, "links rank %d to %s %d",
             peer->worker->options.id, opal__id_word(link->peer), link->peer);
}

void opal_link_down(opal_link *link) {
    opal__peer *peer = (opal__peer *)link;
    if (peer->state == OPAL__CONNECTING) {
        note_failure(peer);
        peer->state = OPAL__RETRYING;
    } else if (peer->state == OPAL__LINKED) {
        opal_last_error_set("%s: %s", opal__endpoint_name(peer->dialing.chosen), opal_last_error());
        set_text(&peer->reason, opal_last_error());
        peer->state = OPAL__BROKEN;
        opal__queue_close_direct(peer);
    } else {
        return;
    }
    opal__peer_schedule(peer);
}

bool opal__link_break(opal__peer *peer, const char *what) {
    opal_last_error_set("the link was ended, since the peer sent %s", what);
    opal_link_down(&peer->link);
    return false;
}

bool opal__link_out_of_memory(opal__peer *peer) {
    opal_last_error_set("the link was ended, since there is no memory for its messages");
    opal_link_down(&peer->link);
    return false;
}

void opal_link_greet(const opal_link *link, unsigned char greeting[OPAL_GREETING_SIZE]) {
    const opal__peer *peer = (const opal__peer *)link;
    opal__identity identity = peer->worker->self.identity;
    identity.id = opal__id_is_number(link->peer) ? link->peer : identity.id;
    opal__identity_write(&identity, greeting);
    memcpy(greeting + OPAL_IDENTITY_SIZE, (const char *)peer->dialing.address + OPAL_IDENTITY_SIZE,
           OPAL_SECRET_SIZE);
}

const unsigned char *opal_link_secret(const opal_link *link) {
    return (const unsigned char *)((const opal__peer *)link)->dialing.address + OPAL_LINK_SECRET_AT;
}

bool opal_link_answered(const opal_link *link, const unsigned char answer[OPAL_ANSWER_SIZE]) {
    const unsigned char *address = ((const opal__peer *)link)->dialing.address;
    return address && opal__secret_equals(answer, address + OPAL_IDENTITY_SIZE + OPAL_SECRET_SIZE);
}

/* Whether our own link or connection attempt wins over a connection that has come in through
 * `endpoint`. */
static bool ours_goes_first(opal__peer *peer, const opal__endpoint *endpoint) {
    const opal__endpoint *ours = endpoint_of(peer);
    opal__address theirs;
    if (peer->state == OPAL__LINKED)
        return ours != endpoint;
    if (endpoint->base.links_at_once)
        return false;
    if (peer->state == OPAL__CONNECTING && ours == endpoint)
        return peer->link.leads;
    if (peer->state == OPAL__CONNECTING)
        return opal__peer_address(peer, &theirs) == OPAL_OK &&
               opal__endpoint_outranks(ours, endpoint, &theirs);
    /* A failed attempt of ours still wins until it has been disconnected. */
    return peer->state == OPAL__RETRYING && ours == endpoint;
}

bool opal__link_may_lose(const opal__peer *peer) {
    return peer->state == OPAL__CONNECTING && !opal__id_is_number(peer->link.peer) &&
           (!peer->link.leads || peer->dialing.tried != 1U << index_of(endpoint_of(peer)));
}

/* Finds the peer that sent a greeting, and checks that it may have a link. OPAL_AGAIN means try
 * again later. */
static opal_status recognise(opal__endpoint *endpoint, const unsigned char *greeting,
                             opal__peer **peer) {
    opal_worker *worker = endpoint->worker;
    if (!opal__secret_equals(greeting + OPAL_IDENTITY_SIZE, worker->self.token))
        return OPAL_FAIL(OPAL_ERR_PERMISSION, "it does not hold this worker's address");
    opal__identity identity;
    opal_status status;
    opal__endpoint_use(endpoint);
    if ((status = opal__identity_read(greeting, &identity)) ||
        (status = opal__peer_meet(worker, &identity, peer))) {
        if (status != OPAL_AGAIN)
            opal_log(endpoint->base.module->component, OPAL_LOG_WARNING,
                     "a peer is turned away: %s", opal_last_error());
        return status;
    }
    if ((*peer)->state >= OPAL__BROKEN || identity.id == worker->options.id)
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "rank %d has been given up", identity.id);
    return OPAL_OK;
}

opal_status opal_endpoint_admit(opal_endpoint *base,
                                const unsigned char greeting[OPAL_GREETING_SIZE],
                                unsigned char answer[OPAL_ANSWER_SIZE], opal_link **link) {
    opal__endpoint *endpoint = (opal__endpoint *)base;
    opal_worker *worker = endpoint->worker;
    opal__peer *peer;
    opal_status status = recognise(endpoint, greeting, &peer);
    if (status && status != OPAL_AGAIN)
        opal_count(&worker->counters->greetings_refused, 1);
    if (status)
        return status;
    if (ours_goes_first(peer, endpoint))
        return base->links_at_once
                   ? OPAL_FAIL(OPAL_ERR_EXISTS, "the two are linked by another transport already")
                   : OPAL_AGAIN;

    if (peer->state != OPAL__LINKED) {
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
