/* transport/ucx: links made of UCX active messages.
 *
 * UCX's callbacks never call the front end. They put a packet into the inbox, or a link into the
 * list of those with deferred work, and `progress` handles both after UCX has returned. So UCX can
 * be polled from any operation, which closing a link needs. */
#ifndef OPAL_UCX_H
#define OPAL_UCX_H

#include "opal/util/list.h"
#include "opal/util/map.h"

#include <opal/transport_component.h>

#include <ucp/api/ucp.h>
#include <ucs/debug/debug.h>

/* ---- load.c: UCX's functions ---- */

#define UCX_FUNCTIONS(F)              \
    F(ucp_am_recv_data_nbx)           \
    F(ucp_am_send_nbx)                \
    F(ucp_cleanup)                    \
    F(ucp_config_modify)              \
    F(ucp_config_read)                \
    F(ucp_config_release)             \
    F(ucp_context_print_info)         \
    F(ucp_dt_create_generic)          \
    F(ucp_dt_destroy)                 \
    F(ucp_ep_close_nbx)               \
    F(ucp_ep_create)                  \
    F(ucp_ep_flush_nbx)               \
    F(ucp_ep_print_info)              \
    F(ucp_ep_rkey_unpack)             \
    F(ucp_get_nbx)                    \
    F(ucp_get_version_string)         \
    F(ucp_init_version)               \
    F(ucp_mem_map)                    \
    F(ucp_mem_unmap)                  \
    F(ucp_put_nbx)                    \
    F(ucp_request_check_status)       \
    F(ucp_request_free)               \
    F(ucp_rkey_buffer_release)        \
    F(ucp_rkey_destroy)               \
    F(ucp_rkey_pack)                  \
    F(ucp_worker_arm)                 \
    F(ucp_worker_create)              \
    F(ucp_worker_destroy)             \
    F(ucp_worker_flush_nbx)           \
    F(ucp_worker_get_efd)             \
    F(ucp_worker_progress)            \
    F(ucp_worker_query)               \
    F(ucp_worker_release_address)     \
    F(ucp_worker_set_am_recv_handler) \
    F(ucs_status_string)

#define UCX_MEMBER(name) __typeof__(name) *name;
typedef struct ucx_api {
    UCX_FUNCTIONS(UCX_MEMBER)
} ucx_api;

/* Loads UCX for the life of the process, and leaves the host's signal handlers as they were. */
opal_status opal__ucx_load(ucx_api *api);

/* Sets the error "UCX cannot WHAT", and returns our status for UCX's. */
opal_status opal__ucx_cannot(const ucx_api *api, ucs_status_t status, const char *what);

/* ---- The wire format; numbers are little-endian ---- */

/* An endpoint's address is this version byte, followed by a UCX worker's address. */
enum { UCX_WIRE_VERSION = 3 };

/* The ids of the two active messages. A bulk message has a header of kind UCX_BULK. */
enum { UCX_PACKET_ID, UCX_BULK_ID };

typedef enum ucx_kind {
    /* kind             value             body */
    UCX_HELLO,  /* `receive_room`    the sender's token and set, a greeting, the sender's address */
    UCX_ANSWER, /* `receive_room`    the sender's token and set, an answer */
    UCX_REFUSAL, /* -                 - */
    UCX_ACK,     /* position reached  the number of packets received, in 8 bytes */
    UCX_BULK,    /* transfer id       the data */
    /* The rest form a stream, which the receiver puts back in order by `position`. */
    UCX_FRAGMENT,    /* message's length  bytes of the next message */
    UCX_MESSAGE,     /* its header        its remaining bytes */
    UCX_FETCH,       /* transfer id       the length wanted, in 8 bytes */
    UCX_SENT,        /* transfer id       - */
    UCX_ACK_REQUEST, /* -                 - */
    UCX_TRAILER,     /* -                 - */
    UCX_CLOSE,       /* -                 - */
    UCX_KIND_COUNT
} ucx_kind;

/* A token says which link a packet belongs to: the link's slot in 4 bytes, then 10 random bytes. */
enum { UCX_SLOT_SIZE = 4, UCX_TOKEN_SIZE = 14 };

/* A hello and an answer start with a token and a 4-byte set number (see ucx_ep_role). */
enum { UCX_INTRODUCTION_SIZE = UCX_TOKEN_SIZE + 4 };

/* Offsets in a header, after the receiver's token. */
enum {
    UCX_AT_KIND = UCX_TOKEN_SIZE,
    UCX_AT_WANTS_ACK = 15, /* 1 if the sender wants a UCX_ACK */
    UCX_AT_POSITION = 16,
    UCX_AT_VALUE = 24,
    UCX_HEADER_SIZE = 32
};

/* A packet advances the stream's position by the length of its body plus this. */
enum { UCX_PACKET_COST = 64 };

/*
 * If UCX has to split an active message, and the sender exits before it is read, UCX drops it. So
 * we split messages ourselves, to fit the 8 KiB segments of UCX's shared memory, RC and DC. Over
 * TCP we do not: there the close arrives after the data, and 16 KiB in fragments would take four
 * times as long.
 */
enum { UCX_FRAGMENT_MAX = 8064, UCX_MESSAGE_MAX = 1 << 20 };

/* ---- State ---- */

typedef struct ucx_endpoint {
    opal_endpoint *front;
    const ucx_api *api;
    ucp_context_h context;
    ucp_worker_h worker;
    opal_watch watch;   /* UCX's descriptor */
    opal_watch edges;   /* an epoll set that watches the same descriptor, edge-triggered */
    size_t spurious;    /* consecutive wake-ups that found no work */
    opal_watch recheck; /* a timer; see schedule_recheck() */
    bool rechecked;     /* it has fired, and nothing has happened since */
    unsigned char *address;
    size_t window;
    size_t send_room, receive_room; /* the bytes that fit the buffers of a TCP socket here */
    bool keepalive;                 /* see start_ucx() */
    const char *no_put_get;         /* why UCX was started without put and get, or NULL */
    struct ucx_packet *spare;       /* for when memory has run out; or NULL */
    ucp_datatype_t copied;          /* a datatype that UCX can only copy; 0 until it is made */
    struct ucx_link **slots;
    size_t slot_count, slot_capacity;
    size_t first_free_slot; /* none below it is free */
    opal__map partners;
    opal__list inbox, hellos; /* of packets; a hello waits here while our own attempt goes first */
    bool retry_all_hellos;    /* the next `progress` retries every waiting hello, not just one */
    opal__list deferred;      /* of links with deferred work */
} ucx_endpoint;

/* A link has a UCX endpoint ("ep") for each direction. When a write fails, UCX drops what that ep
 * has not read yet, and a dead peer's last messages must survive our writing to it. Bulk data has a
 * third ep, so that it never blocks the other two. The three are a "set": see pairing.c. */
typedef enum ucx_ep_role { UCX_OUT, UCX_IN, UCX_DATA, UCX_EP_COUNT } ucx_ep_role;

/*
 * A remote UCX worker that we have had a link to. The record is kept until the endpoint closes,
 * since UCX numbers the eps for that worker and our count must agree with UCX's.
 */
typedef struct ucx_partner {
    opal__map_node by_address;
    opal__list links;
    uint32_t sets_made;
    bool is_lower; /* its address is lower than ours */
} ucx_partner;

/* The transports that UCX has chosen for a link. */
typedef struct ucx_lanes {
    bool tcp, shared_memory, kernel_copy, rdma; /* whether any is of that kind */
    bool packets_over_tcp, bulk_over_tcp;
    char devices[96]; /* their names and devices, with commas */
} ucx_lanes;

/* A link's puts and gets; see access.c. */
typedef struct ucx_accesses {
    opal__list queued;
    /* Lists of ucx_part. A get starts in `moving`; a put gets there once it is flushed. */
    opal__list unflushed, flushing, moving, finished;
    size_t part_count;
} ucx_accesses;

typedef struct ucx_link {
    ucx_endpoint *endpoint;
    const ucx_api *api;
    /* NULL for a spare link (see pairing.c), a refused one, or one that lingers. */
    opal_link *front;
    ucx_partner *partner;
    opal__list in_partner;
    ucp_ep_h eps[UCX_EP_COUNT];
    uint32_t set; /* the number of this set of eps */
    unsigned char token[UCX_TOKEN_SIZE], peer_token[UCX_TOKEN_SIZE];
    opal__list deferred;
    bool up;
    ucx_lanes lanes;

    /* Why the link has failed. It is reported once `ended` says that no more packets will come. */
    char error[160];
    bool ended, sent_close;
    bool rejected;     /* the incoming stream has a gap, so nothing more is delivered */
    bool must_drain;   /* an ep has failed, and UCX may still hold packets from the peer */
    bool lost_data_ep; /* the UCX_DATA ep has failed, or been closed */
    bool lost_message; /* UCX has failed to send a message */

    /* Positions in the outgoing stream. `asked` is the last that asked for a UCX_ACK. */
    uint64_t sent, asked, acked;
    /* The same in packets, without the hello. */
    uint64_t packets_sent, packets_asked, packets_acked;
    uint64_t window;      /* a send is complete only while `sent - acked` is at most this */
    int64_t last_sent_at; /* when UCX last finished sending a message */
    size_t unsent;        /* packets that UCX still holds */
    bool owes_drained;
    bool settling; /* a flush waits, so every packet asks for a UCX_ACK */

    uint64_t expected; /* the next position of the incoming stream */
    uint64_t packets_received;
    opal__list early;       /* packets, by position */
    unsigned char *partial; /* a message of which only fragments have come; or NULL */
    size_t partial_length, partial_filled;

    /* Lists of ucx_transfer. A fetch is `queued` until there is room for it in `fetches`, and
     * `progress` completes those in `finished`. */
    opal__list sends, queued, fetches, finished;
    size_t fetch_count; /* fetches that were requested and are not complete yet */

    opal__list mappings;
    ucx_accesses accesses;
    size_t moving; /* transfers, parts of accesses, and flushes that UCX still holds */

    size_t address_length;
    unsigned char peer_address[];
} ucx_link;

typedef struct ucx_packet {
    opal__list node;
    ucx_link *link; /* set only in an outgoing packet */
    size_t length;
    unsigned char header[UCX_HEADER_SIZE];
    unsigned char body[];
} ucx_packet;

/* A peer's exposed memory. */
typedef struct ucx_mapping {
    opal__list node;
    ucp_rkey_h key;
    uint64_t address;
} ucx_mapping;

/* ---- lanes.c ---- */

/* Fills in the link's `lanes`. Fails if the peer's exit could not be detected over them. */
opal_status opal__ucx_read_lanes(ucx_link *link);

/* ---- link.c: links as UCX sees them ---- */

/* Creates a link to a peer's endpoint address, on the next set of eps. */
opal_status opal__ucx_link_create(ucx_endpoint *endpoint, const unsigned char *address,
                                  size_t length, ucx_link **made);

/* Polls UCX until a request is complete or the deadline has passed, and frees the request. */
void opal__ucx_await(const ucx_endpoint *endpoint, void *request, int64_t deadline);

/* Polls UCX until it has no work, or a bounded number of times. */
void opal__ucx_drain(const ucx_endpoint *endpoint);

/* Closes the link's eps, and returns whether UCX has released all its buffers. */
bool opal__ucx_close_eps(ucx_link *link);

/* Closes the eps, and frees the link. */
void opal__ucx_link_destroy(ucx_link *link);

/* The link whose token is in the header, or NULL. */
ucx_link *opal__ucx_link_of(const ucx_endpoint *endpoint, const unsigned char *header);

/* Schedules the link's deferred work for the next `progress`. */
void opal__ucx_defer(ucx_link *link);

/* Records the link's first error. With `ended`, the link waits for no more packets. */
void opal__ucx_fail(ucx_link *link, bool ended, const char *format, ...) OPAL_PRINTF(3, 4);

void opal__ucx_write_header(const ucx_link *link, unsigned char *header, ucx_kind kind,
                            uint64_t value);

/* Sends a copy of a packet. If that fails, so does the link. */
void opal__ucx_post(ucx_link *link, ucx_kind kind, uint64_t value, const void *body, size_t length);

/* Like opal__ucx_post(), where the body is a range of a message that may be in pieces. */
void opal__ucx_post_part(ucx_link *link, ucx_kind kind, uint64_t value, opal_transfer *message,
                         size_t offset, size_t length);

/* Allocates the endpoint's spare packet if it has none. Returns false if there is no memory. */
bool opal__ucx_keep_spare(ucx_endpoint *endpoint);

/* UCX's handler for UCX_PACKET_ID; `arg` is the endpoint. */
ucs_status_t opal__ucx_on_packet(void *arg, const void *header, size_t header_length, void *data,
                                 size_t length, const ucp_am_recv_param_t *param);

/* ---- pairing.c ---- */

/* The partner with that address, made if need be. */
opal_status opal__ucx_partner(ucx_endpoint *endpoint, const unsigned char *address, size_t length,
                              ucx_partner **found);
void opal__ucx_partners_free(ucx_endpoint *endpoint);

/* Returns a link for a hello that names `set`. If that set is in use, the link gets a new one. */
opal_status opal__ucx_link_accept(ucx_endpoint *endpoint, const unsigned char *address,
                                  size_t length, uint32_t set, ucx_link **link);

/* Moves a link that is not up yet to the set that its peer uses, unless the peer has to move. */
void opal__ucx_link_move(ucx_link *link, uint32_t set);

/* ---- stream.c: making links, and keeping their order ---- */

opal_status opal__ucx_connect(opal_link *front, const void *address, size_t length);
void opal__ucx_disconnect(opal_link *front);
opal_status opal__ucx_send(opal_link *front, uint64_t header, const void *data, size_t length,
                           unsigned flags);
opal_status opal__ucx_send_pieces(opal_link *front, uint64_t header, const opal_piece *pieces,
                                  size_t count, size_t length, unsigned flags);
bool opal__ucx_settled(opal_link *front);

/* Handles the inbox and runs the deferred work. Returns whether there was any. */
bool opal__ucx_dispatch(ucx_endpoint *endpoint);

/* ---- copy.c: copying a message that may be in pieces ---- */

void opal__ucx_gather(void *to, opal_transfer *from, size_t offset, size_t length);

/* The "buffer" of the datatype `copied`: the first `length` bytes of a message. */
typedef struct ucx_copied {
    /* NULL once the host has its buffer back: UCX then sends zeros, and stores nothing. */
    opal_transfer *message;
    size_t length;
    bool is_sending; /* UCX has read some of it */
} ucx_copied;

extern const ucp_generic_dt_ops_t opal__ucx_copied_ops;

/* ---- bulk.c ---- */

void opal__ucx_fetch(opal_link *front, opal_transfer *transfer);
void opal__ucx_withdraw(opal_link *front, opal_transfer *transfer);
void opal__ucx_on_fetch(ucx_link *link, uint64_t id, uint64_t length);
void opal__ucx_on_sent(ucx_link *link, uint64_t id);
void opal__ucx_finish_transfers(ucx_link *link);

/*
 * Whether a disconnected link must keep its eps open until UCX finishes a send. If so, the link
 * stops using the host's buffers.
 */
bool opal__ucx_lingers(ucx_link *link);

/* UCX's handler for UCX_BULK_ID; `arg` is the endpoint. */
ucs_status_t opal__ucx_on_bulk(void *arg, const void *header, size_t header_length, void *data,
                               size_t length, const ucp_am_recv_param_t *param);

/* ---- memory.c ---- */

opal_status opal__ucx_expose(opal_endpoint *front, opal_exposure *exposure);
void opal__ucx_conceal(opal_endpoint *front, opal_exposure *exposure);
opal_status opal__ucx_map(opal_link *front, const void *key, size_t length, void **mapped,
                          bool *passive);
void opal__ucx_unmap(opal_link *front, void *mapping);
void opal__ucx_unmap_all(ucx_link *link);

/* ---- access.c ---- */

void opal__ucx_accesses_init(ucx_accesses *own);
void opal__ucx_accesses_free(ucx_accesses *own);
void opal__ucx_access(opal_link *front, void *mapping, uint64_t offset, bool put,
                      opal_transfer *transfer);

/* Reports the accesses that have ended, and starts more. */
void opal__ucx_finish_accesses(ucx_link *link);

#endif
