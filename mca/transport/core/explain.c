/* Error messages that name a request and say why it failed. */
#include "mca/transport/core/peer.h"
#include "mca/transport/core/request.h"
#include "mca/transport/core/shortage.h"
#include "opal/util/status.h"

#include <stdio.h>

enum { NAME_MAX_BYTES = 128 };

static bool is_incoming(opal_operation operation) {
    return operation == OPAL_OPERATION_RECEIVE || operation == OPAL_OPERATION_PROBE ||
           operation == OPAL_OPERATION_AM_RECEIVE || operation == OPAL_OPERATION_GET ||
           operation == OPAL_OPERATION_OPEN || operation == OPAL_OPERATION_SIGNAL;
}

/* Writes an operation's name, such as "the receive from rank 1 with tag 41 on channel 0". */
static void name(opal_operation operation, opal_envelope envelope, char text[NAME_MAX_BYTES]) {
#define TEXT(name, words) words,
    static const char *const operations[] = {OPAL_OPERATION_LIST(TEXT)};
    bool is_collective = operation >= OPAL_OPERATION_BARRIER && operation <= OPAL_OPERATION_SPLIT;
    snprintf(text, NAME_MAX_BYTES, "the %s", operations[operation]);
    if (is_collective && envelope.peer == OPAL_NULL_PEER)
        return;
    opal__append(text, NAME_MAX_BYTES, " %s ",
                 is_collective            ? "with"
                 : is_incoming(operation) ? "from"
                                          : "to");
    if (envelope.peer == OPAL_ANY_PEER || envelope.peer == OPAL_NULL_PEER)
        opal__append(text, NAME_MAX_BYTES, "%s peer",
                     envelope.peer == OPAL_ANY_PEER ? "any" : "no");
    else
        opal__append(text, NAME_MAX_BYTES, "%s %d", opal__id_word(envelope.peer), envelope.peer);

    if (operation == OPAL_OPERATION_AM_SEND || operation == OPAL_OPERATION_AM_RECEIVE)
        opal__append(text, NAME_MAX_BYTES, " for handler %d", envelope.tag);
    else if (operation <= OPAL_OPERATION_PROBE && envelope.tag == OPAL_ANY_TAG)
        opal__append(text, NAME_MAX_BYTES, " with any tag on channel %d", envelope.channel);
    else if (operation <= OPAL_OPERATION_PROBE)
        opal__append(text, NAME_MAX_BYTES, " with tag %d on channel %d", envelope.tag,
                     envelope.channel);
}

opal_status opal__operation_failed(opal_operation operation, opal_envelope envelope,
                                   opal_status status) {
    char text[NAME_MAX_BYTES];
    name(operation, envelope, text);
    return OPAL_FAIL(status, "%s has failed: %s", text, opal_last_error());
}

static _Thread_local struct {
    opal_envelope envelope;
    opal_operation operation;
    opal_status status;
} unfinished;

static void explain_unfinished(void) {
    char text[NAME_MAX_BYTES];
    name(unfinished.operation, unfinished.envelope, text);
    opal_last_error_set("%s while waiting for %s",
                        unfinished.status == OPAL_ERR_TIMEOUT ? "the time ran out"
                                                              : "the worker was interrupted",
                        text);
}

opal_status opal__operation_unfinished(opal_operation operation, opal_envelope envelope,
                                       opal_status status) {
    unfinished.envelope = envelope;
    unfinished.operation = operation;
    unfinished.status = status;
    opal__last_error_defer(explain_unfinished);
    return status;
}

opal_status opal__request_unfinished(const opal__request *request, opal_status status) {
    opal_pending pending;
    opal__request_describe(request, &pending);
    return opal__operation_unfinished(pending.operation, pending.envelope, status);
}

opal_status opal__request_failed(const opal__request *request, opal_status status) {
    opal_pending pending;
    opal__request_describe(request, &pending);
    return opal__operation_failed(pending.operation, pending.envelope, status);
}

opal_status opal__bad_buffer(const void *buffer, size_t length) {
    return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                     "the buffer at %p, of %zu bytes, is not all memory that the call may use",
                     buffer, length);
}

static void set_cause(const opal__request *request) {
    opal_status status = request->status;
    if (status == OPAL_ERR_PEER_GONE || status == OPAL_ERR_UNREACHABLE || status == OPAL_SHORTAGE)
        opal__peer_explain(request->worker, request->received.envelope.peer, status);
    else if (request->is.refused)
        opal_last_error_set("it was refused at its start: %s", opal_status_text(status));
    else if (status == OPAL_ERR_TRUNCATED)
        opal_last_error_set("the message has %zu bytes, and the buffer holds %zu",
                            request->received.length, request->length);
    else if (status == OPAL_ERR_ARGUMENT && request->is.gathered)
        opal_last_error_set("a piece in the array at %p is not memory that the call may use",
                            request->data);
    else if (status == OPAL_ERR_ARGUMENT)
        opal__bad_buffer(request->data, request->length);
    else if (status == OPAL_ERR_DAMAGED)
        opal_last_error_set("the message was sent from a bad buffer");
    else if (status == OPAL_DECLINED)
        opal_last_error_set("the peer has declined it");
    else
        opal_last_error_set("%s", opal_status_text(status));
}

opal_status opal__request_result(const opal__request *request) {
    opal_status status = request->status;
    if (status == OPAL_OK)
        return OPAL_OK;
    if (!request->worker)
        return OPAL_FAIL(status, "the request was refused at its start: %s",
                         opal_status_text(status));
    const opal__protocol *protocol = opal__protocols[request->is.protocol];
    if (!protocol->explain || !protocol->explain(request))
        set_cause(request);
    return opal__request_failed(request, status);
}
