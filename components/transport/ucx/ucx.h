/* transport/ucx: links made of UCX active messages.
 *
 * UCX's callbacks only take notes: a packet goes into the inbox, and a link that needs attention
 * into the list of those. `progress` acts on the notes once UCX has returned, so UCX can be driven
 * from anywhere, as closing an endpoint needs, without a call up. */
#ifndef OPAL_UCX_H
#define OPAL_UCX_H

#include "opal/util/list.h"

#include <opal/transport_component.h>

#include <ucp/api/ucp.h>

/* ---- The wire format; numbers are little-endian ---- */

/* An address is this byte and a UCX worker's address. */
enum { UCX_WIRE_VERSION = 1 };

/* The ids of the two active messages. A bulk message has a header of kind UCX_BULK. */
enum { UCX_PACKET_ID, UCX_BULK_ID };

typedef enum ucx_kind {
    /* kind         value             body */
    UCX_HELLO,   /* -                 the sender's ticket, a greeting, the sender's address */
    UCX_ANSWER,  /* -                 the sender's ticket, an answer */
    UCX_REFUSAL, /* -                 - */
    UCX_CONFIRM, /* position reached  - */
    UCX_BULK,    /* transfer id       the data */
    /* The rest form a stream, which the receiver puts back in order by `position`. */
    UCX_MESSAGE, /* its header        its bytes */
    UCX_FETCH,   /* transfer id       the length wanted, in 8 bytes */
    UCX_SENT,    /* transfer id       - */
    UCX_NUDGE,   /* -                 - */
    UCX_GOODBYE, /* -                 - */
    UCX_KIND_COUNT
} ucx_kind;

/* What a packet must show to be taken as a link's: the link's slot in 4 bytes, and a secret. */
enum { UCX_SLOT_SIZE = 4, UCX_TICKET_SIZE = 14 };

/* The places in a header, after the receiver's ticket. */
enum {
    UCX_AT_KIND = UCX_TICKET_SIZE,
    UCX_AT_CONFIRM = 15, /* 1 if the sender wants a UCX_CONFIRM */
    UCX_AT_POSITION = 16,
    UCX_AT_VALUE = 24,
    UCX_HEADER_SIZE = 32
};

/* A packet moves the stream's position on by its body's length and this. */
enum { UCX_PACKET_COST = 64 };

/* ---- State ---- */

typedef struct ucx_endpoint {
    opal_endpoint *front;
    ucp_worker_h worker;
    opal_watch watch; /* UCX's descriptor */
    opal_watch edges; /* an epoll set that tells only of new events on that one */
    int fruitless;    /* times in a row that it was ready for nothing */
    unsigned char *address;
    size_t window;
    struct ucx_packet *spare; /* for when memory has run out; or NULL */
    ucp_datatype_t copied;    /* bytes that UCX must copy out; 0 until it is made */
    struct ucx_link **slots;
    size_t slot_count, slot_capacity;
    opal__list inbox, hellos; /* of packets; a hello waits here while our own attempt goes first */
    opal__list restless;      /* of links */
} ucx_endpoint;

/* A link has a UCX endpoint for each direction. When a write fails, UCX drops what that endpoint
 * has not read yet, and a dead peer's last messages must survive our writing to it. Bulk data has a
 * third, so that it never fills the way of the other two. UCX pairs the
 * endpoints of two workers in the order in which each side made them. */
typedef enum ucx_lane { UCX_OUT, UCX_IN, UCX_DATA, UCX_LANE_COUNT } ucx_lane;

typedef struct ucx_link {
    ucx_endpoint *endpoint;
    opal_link *front; /* NULL for a stranger, which is kept only until it has had its refusal */
    ucp_ep_h lanes[UCX_LANE_COUNT];
    unsigned char ticket[UCX_TICKET_SIZE], peer_ticket[UCX_TICKET_SIZE];
    opal__list restless;
    bool up;
    bool over_tcp;    /* UCX moves bulk data over its TCP transport */
    char devices[96]; /* UCX's transports and devices, with commas */

    /* Why the link is of no more use. It is reported once `ended` says that nothing more comes. */
    char trouble[160];
    bool ended, said_goodbye;

    /* Positions in the outgoing stream. `asked` is the last for which a confirmation was asked. */
    uint64_t sent, asked, confirmed;
    uint64_t nudged;   /* `sent` after the last UCX_NUDGE */
    int64_t last_left; /* when UCX last finished with a UCX_MESSAGE */
    size_t unsent;     /* packets that UCX still holds */
    bool owes_drained;

    uint64_t expected; /* the next position of the incoming stream */
    opal__list early;  /* packets, by position */

    opal__list transfers, finished; /* of ucx_transfer; the second are for `progress` to act on */
    size_t moving;                  /* transfers that UCX still holds */

    unsigned char peer_address[]; /* UCX's own */
} ucx_link;

typedef struct ucx_packet {
    opal__list node;
    ucx_link *link; /* only of one that is being sent */
    size_t length;
    unsigned char header[UCX_HEADER_SIZE];
    unsigned char body[];
} ucx_packet;

/* ---- lanes.c: links as UCX sees them ---- */

/* Makes a link to a UCX address of ours. `sends_first` must differ between its two sides. */
opal_status opal__ucx_link_create(ucx_endpoint *endpoint, const unsigned char *address,
                                  size_t length, bool sends_first, ucx_link **made);

/* Drives UCX until the result of one of its calls is done or the time has come, and frees it. */
void opal__ucx_await(ucp_worker_h worker, void *request, int64_t deadline);

/* Closes every lane, and returns whether UCX has let go of all buffers. */
bool opal__ucx_close_lanes(ucx_link *link);

/* Closes the lanes, and frees the link. */
void opal__ucx_link_destroy(ucx_link *link);

/* The link whose ticket a header shows, or NULL. */
ucx_link *opal__ucx_link_of(const ucx_endpoint *endpoint, const unsigned char *header);

/* Has `progress` look at the link. */
void opal__ucx_stir(ucx_link *link);

/* Notes the link's first trouble. With `ended`, nothing more from the peer is waited for. */
void opal__ucx_trouble(ucx_link *link, bool ended, const char *format, ...) OPAL_PRINTF(3, 4);

void opal__ucx_write_header(const ucx_link *link, unsigned char *header, ucx_kind kind,
                            uint64_t value);

/* Sends a copy of a packet. A failure becomes the link's trouble. */
void opal__ucx_post(ucx_link *link, ucx_kind kind, uint64_t value, const void *body, size_t length);

/* Makes the endpoint's spare packet unless it is there. */
bool opal__ucx_keep_spare(ucx_endpoint *endpoint);

/* UCX's handler for UCX_PACKET_ID; `arg` is the endpoint. */
ucs_status_t opal__ucx_on_packet(void *arg, const void *header, size_t header_length, void *data,
                                 size_t length, const ucp_am_recv_param_t *param);

/* Frees a list whose nodes each start an allocation. */
void opal__ucx_free_all(opal__list *list);

/* ---- stream.c: making links, and keeping their order ---- */

opal_status opal__ucx_connect(opal_link *front, const void *address, size_t length);
void opal__ucx_disconnect(opal_link *front);
opal_status opal__ucx_send(opal_link *front, uint64_t header, const void *data, size_t length,
                           unsigned flags);
bool opal__ucx_settled(opal_link *front);

/* Acts on the notes, and returns whether that did anything. */
bool opal__ucx_act(ucx_endpoint *endpoint);

/* ---- bulk.c ---- */

extern const ucp_generic_dt_ops_t opal__ucx_copied_ops;

void opal__ucx_fetch(opal_link *front, opal_transfer *transfer);
void opal__ucx_withdraw(opal_link *front, opal_transfer *transfer);
void opal__ucx_on_fetch(ucx_link *link, uint64_t id, uint64_t length);
void opal__ucx_on_sent(ucx_link *link, uint64_t id);
void opal__ucx_finish_transfers(ucx_link *link);

/* UCX's handler for UCX_BULK_ID; `arg` is the endpoint. */
ucs_status_t opal__ucx_on_bulk(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param);

#endif
