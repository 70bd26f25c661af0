/* The protocols that run on a worker, and their kinds of message. A new one adds its numbers here
 * and its rows in protocols.c. docs/internals/front-end.md describes the layers. */
#ifndef OPAL_MCA_TRANSPORT_PROTOCOLS_H
#define OPAL_MCA_TRANSPORT_PROTOCOLS_H

#include "mca/transport/core/protocol.h"
#include "mca/transport/wire/header.h"

enum { OPAL__TAG_PROTOCOL, OPAL__GROUP_PROTOCOL, OPAL__AM_PROTOCOL, OPAL__RMA_PROTOCOL };

enum {
    OPAL__GROUP_NOTICE = OPAL__WIRE_KINDS, /* see group/failure.c */
    OPAL__AM_PAUSED,                       /* see am/backlog.c */
    OPAL__RMA_REPLY,                       /* these two are in rma/messages.h */
    OPAL__RMA_NOTICE
};

/* Groups use these to send and receive tagged messages on the group protocol's channels. The
 * request must have been begun for OPAL__TAG_PROTOCOL, and the envelope is not validated. A failure
 * completes the request. They never poll, so a task may call them. */
opal_status opal__tag_send(opal__request *request, opal_envelope to);
opal_status opal__tag_receive(opal__request *request, opal_envelope from);

#endif
