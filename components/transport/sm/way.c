/* The way that a link's next large message takes, and the timing that choice.c learns from. */
#include "components/transport/sm/bulk.h"

#include "opal/util/clock.h"

static bool is_open_to_choice(const sm_link *link, size_t length) {
    return length >= SM_SPLIT_LEAST && link->endpoint->config->bulk != SM_BULK_PIPELINE &&
           !link->no_split && link->writes_ring && opal__sm_remote_usable(link);
}

sm_way opal__sm_way_chosen(const sm_link *link, sm_traffic traffic, size_t length) {
    const sm_endpoint *endpoint = link->endpoint;
    if (!is_open_to_choice(link, length))
        return SM_BY_PIPELINE;
    if (endpoint->config->bulk == SM_BULK_SPLIT)
        return SM_BY_SPLIT;
    return opal__sm_choice_way(&endpoint->choices[traffic],
                               traffic == SM_EXCHANGE ? SM_BY_PULL : SM_BY_SPLIT, length,
                               endpoint->config->pool_size); /* the sender's too, as a rule */
}

/* In an exchange a way shows its speed only if both sides take it, so the lower id leads. */
sm_way opal__sm_way_in(const sm_link *link, sm_traffic traffic, const opal_transfer *transfer) {
    uint8_t theirs = sm_key_of(transfer)->exchange_way;
    bool follows = traffic == SM_EXCHANGE && !sm_is_lower(link) && theirs <= SM_BY_PULL &&
                   link->endpoint->config->bulk == SM_BULK_AUTO &&
                   is_open_to_choice(link, transfer->length);
    return follows ? theirs : opal__sm_way_chosen(link, traffic, transfer->length);
}

bool opal__sm_timing_start(sm_link *link, sm_traffic traffic, sm_way way, size_t length) {
    if (!is_open_to_choice(link, length))
        return false;
    link->timing =
        (sm_timing){.started = opal__now(), .length = length, .traffic = traffic, .way = way};
    return true;
}

void opal__sm_timing_stop(sm_link *link) {
    sm_timing *timing = &link->timing;
    opal__sm_choice_learn(&link->endpoint->choices[timing->traffic], timing->way, timing->length,
                          opal__now() - timing->started);
    timing->awaits_send = false;
}
