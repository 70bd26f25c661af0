#include "mca/transport/group/news.h"

#include "mca/transport/core/peer.h"
#include "mca/transport/group/call.h"

enum { PEER_BITS = 24 };
_Static_assert(OPAL_PEER_MAX == (1 << PEER_BITS) - 1, "a tag holds any id");

static const struct {
    opal_status status;
    const char *text; /* after "rank N" */
} faults[OPAL__FAULTS] = {
    [OPAL__NO_FAULT] = {OPAL_OK, ""},
    [OPAL__FAULT_ABSENT] = {OPAL_ERR_PEER_GONE,
                            "does not have the group; it has failed to make it, or destroyed it"},
    [OPAL__FAULT_GONE] = {OPAL_ERR_PEER_GONE, "has gone"},
    [OPAL__FAULT_INTERRUPTED] = {OPAL_ERR_PEER_GONE,
                                 "has left the group, since its call was interrupted"},
    [OPAL__FAULT_UNREACHABLE] = {OPAL_ERR_UNREACHABLE,
                                 "has no transport in common with another member"},
    [OPAL__FAULT_BUFFER] = {OPAL_ERR_ARGUMENT,
                            "has passed a buffer that is not all memory that the call may use"},
    [OPAL__FAULT_MISMATCH] = {OPAL_ERR_ARGUMENT,
                              "and another member differ in their call, or in its length, root, "
                              "reduction or ranks"},
    [OPAL__FAULT_MEMORY] = {OPAL_ERR_NO_MEMORY, "is out of memory"},
    [OPAL__FAULT_SYSTEM] = {OPAL_ERR_SYSTEM, "has had a system call fail"},
    [OPAL__FAULT_ARGUMENT] = {OPAL_ERR_ARGUMENT, "has passed a bad argument"}};

int opal__news_tag(opal__news news) {
    return OPAL_NEWS_BIT | (int)news.fault << PEER_BITS | news.peer;
}

void opal__news_merge(opal__news *news, int sender, int tag) {
    int fault = (tag ^ OPAL_NEWS_BIT) >> PEER_BITS;
    if (fault > OPAL__NO_FAULT && fault < OPAL__FAULTS)
        opal__news_add(news, (opal__fault)fault, tag & OPAL_PEER_MAX);
    else
        opal__news_add(news, OPAL__FAULT_MISMATCH, sender);
}

opal_status opal__news_status(opal__news news) {
    return faults[news.fault].status;
}

bool opal__news_explain(const opal__request *request) {
    const opal__call *call = (const opal__call *)request->body;
    opal__news news = call->news;
    const opal__peer *peer = opal__peer_find(request->worker, news.peer);
    if (call->refusal && news.peer == request->worker->options.id)
        opal_last_error_set("%s", call->refusal);
    else if (peer && peer->state == OPAL__GONE && peer->failure == request->status)
        opal__peer_explain(request->worker, news.peer, peer->failure);
    else
        opal_last_error_set("rank %d %s", news.peer, faults[news.fault].text);
    return true;
}
