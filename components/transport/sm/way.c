/* The way that a link's next large message takes, and the timing that choice.c learns from. */
#include "components/transport/sm/bulk.h"

#include "opal/util/clock.h"

/* An exchange that outlasts its fetch by more has waited for the peer to post its receive. */
enum { EXCHANGE_OVER_FETCH = 3 };

static bool is_open_to_choice(const sm_link *link, size_t length) {
    return length >= SM_SPLIT_LEAST && link->endpoint->config->bulk != SM_BULK_PIPELINE &&
           !link->no_split && link->writes_ring && opal__sm_remote_usable(link);
}

static sm_way chosen(const sm_link *link, sm_traffic traffic, size_t length) {
    const sm_endpoint *endpoint = link->endpoint;
    if (!is_open_to_choice(link, length))
        return SM_BY_PIPELINE;
    if (endpoint->config->bulk == SM_BULK_SPLIT)
        return SM_BY_SPLIT;
    return opal__sm_choice_way(&endpoint->choices[traffic],
                               traffic == SM_EXCHANGE ? SM_BY_PULL : SM_BY_SPLIT, length,
                               endpoint->pool_size); /* the sender's too, as a rule */
}

/* In an exchange a way shows its speed only if both sides take it, so the leader chooses. It does
 * so only while it sees exchanges itself, since its choice would stand still otherwise. */
uint8_t opal__sm_way_to_follow(const sm_link *link, size_t length) {
    bool leads = link->base->leads && link->timing.traffic == SM_EXCHANGE;
    return leads ? (uint8_t)chosen(link, SM_EXCHANGE, length) : UINT8_MAX;
}

sm_way opal__sm_way_in(const sm_link *link, sm_traffic traffic, const opal_transfer *transfer) {
    uint8_t theirs = sm_key_of(transfer)->way_to_follow;
    bool follows = traffic == SM_EXCHANGE && theirs <= SM_BY_PULL &&
                   link->endpoint->config->bulk == SM_BULK_AUTO &&
                   is_open_to_choice(link, transfer->length);
    return follows ? theirs : chosen(link, traffic, transfer->length);
}

/* A way that we only followed is not timed: it would take the place of one of our own trials. */
bool opal__sm_timing_start(sm_link *link, sm_traffic traffic, sm_way way, size_t length) {
    if (!is_open_to_choice(link, length))
        return false;
    bool our_own = way == chosen(link, traffic, length);
    opal__sm_timing_stop(link);
    link->timing =
        (sm_timing){.started = opal__now(), .length = length, .traffic = traffic, .way = way};
    return our_own;
}

void opal__sm_timing_fetched(sm_link *link) {
    sm_timing *timing = &link->timing;
    timing->fetched = opal__now();
    if (timing->traffic != SM_EXCHANGE || !link->on_offer)
        opal__sm_timing_stop(link);
}

void opal__sm_timing_stop(sm_link *link) {
    sm_timing *timing = &link->timing;
    if (!timing->fetched)
        return;
    int64_t took = opal__now() - timing->started;
    int64_t most = EXCHANGE_OVER_FETCH * (timing->fetched - timing->started);
    opal__sm_choice_learn(&link->endpoint->choices[timing->traffic], timing->way, timing->length,
                          took < most ? took : most);
    timing->fetched = 0;
}
