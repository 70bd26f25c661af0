/* A transport over Unix sockets, which test/abi/compatibility.sh builds with the frozen headers.
 *
 * A connection opens with the greeting, and then carries packets both ways. Each side sends on the
 * first connection of a link, and also reads a second if both sides connected at once. The receiver
 * of a large message asks for one chunk at a time. Sends block, which only a test can afford. */
#include <opal/transport_component.h>

#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

typedef struct packet {
    enum { ANSWER, MESSAGE, ASK, CHUNK } kind;
    uint64_t word; /* a message's header, or a transfer's id */
    size_t offset, length;
    char bytes[OPAL_SEND_LEAST];
} packet;

typedef struct connection {
    opal_watch watch;
    opal_endpoint *endpoint;
    opal_link *link; /* NULL until its greeting has come */
    struct connection *next;
    opal_transfer *fetching; /* a list through scratch[0], on a link's first connection */
} connection;

typedef struct listener {
    opal_watch watch;
    opal_endpoint *endpoint;
    struct sockaddr_un address;
    connection *all;
} listener;

static void put(const opal_link *link, packet out, const void *bytes, size_t length) {
    const connection *first = link->state;
    if (length)
        memcpy(out.bytes, bytes, length);
    send(first->watch.fd, &out, offsetof(packet, bytes) + length, MSG_NOSIGNAL);
}

static void ask(const opal_link *link, const opal_transfer *transfer, size_t offset) {
    size_t left = transfer->length - offset;
    put(link, (packet){ASK, transfer->id, offset, left < OPAL_SEND_LEAST ? left : OPAL_SEND_LEAST},
        NULL, 0);
}

static void fetch(opal_link *link, opal_transfer *transfer) {
    connection *first = link->state;
    transfer->scratch[0] = (uintptr_t)first->fetching;
    first->fetching = transfer;
    if (!transfer->scratch[0])
        ask(link, transfer, 0);
}

static void take_chunk(opal_link *link, const packet *in, size_t length) {
    connection *first = link->state;
    opal_transfer *transfer = first->fetching, *newer = NULL;
    for (; transfer->id != in->word; transfer = (opal_transfer *)(uintptr_t)transfer->scratch[0])
        newer = transfer;
    memcpy(opal_transfer_at(transfer, in->offset).data, in->bytes, length);
    if (in->offset + length < transfer->length) {
        ask(link, transfer, in->offset + length);
        return;
    }
    if (newer) {
        newer->scratch[0] = 0;
        ask(link, newer, 0);
    } else {
        first->fetching = NULL;
    }
    opal_transfer_done(link, transfer, OPAL_TRANSFER_WHOLE);
}

static void admit(connection *self) {
    unsigned char greeting[OPAL_GREETING_SIZE], answer[OPAL_ANSWER_SIZE];
    opal_status status = recv(self->watch.fd, greeting, sizeof greeting, 0) == sizeof greeting
                             ? opal_endpoint_admit(self->endpoint, greeting, answer, &self->link)
                             : OPAL_ERR_DAMAGED;
    if (status != OPAL_OK) {
        self->link = NULL;
        opal_watch_set(self->endpoint, &self->watch, 0);
        return;
    }
    if (!self->link->state)
        self->link->state = self;
    put(self->link, (packet){ANSWER}, answer, sizeof answer);
}

/* The link ends when all its connections have been read to their ends. */
static void end(connection *self) {
    opal_watch_set(self->endpoint, &self->watch, 0);
    for (connection *each = ((listener *)self->endpoint->state)->all; each; each = each->next)
        if (each->link == self->link && each->watch.events)
            return;
    opal_last_error_set("it has closed its socket");
    opal_link_down(self->link);
}

static void on_packet(opal_watch *watch, unsigned events) {
    (void)events;
    connection *self = (connection *)watch;
    if (!self->link) {
        admit(self);
        return;
    }
    packet in;
    ssize_t length = recv(watch->fd, &in, sizeof in, 0);
    if (length < 0 && errno == ECONNRESET) /* reported once, ahead of what is left to read */
        return;
    if ((length -= (ssize_t)offsetof(packet, bytes)) < 0 ||
        (in.kind == ANSWER && !opal_link_answered(self->link, (unsigned char *)in.bytes)))
        end(self);
    else if (in.kind == MESSAGE)
        opal_link_deliver(self->link, in.word, in.bytes, (size_t)length);
    else if (in.kind == ASK)
        put(self->link, (packet){CHUNK, in.word, in.offset},
            opal_transfer_at(opal_link_offered(self->link, in.word), in.offset).data, in.length);
    else if (in.kind == CHUNK)
        take_chunk(self->link, &in, (size_t)length);
}

static connection *add(opal_endpoint *endpoint, int fd, opal_link *link) {
    listener *own = endpoint->state;
    connection *made = malloc(sizeof *made);
    if (!made || fd < 0)
        abort();
    *made = (connection){{.fd = fd, .ready = on_packet}, endpoint, link, own->all};
    if (opal_watch_set(endpoint, &made->watch, OPAL_READABLE) != OPAL_OK)
        abort();
    return own->all = made;
}

static void on_connection(opal_watch *watch, unsigned events) {
    (void)events;
    add(((listener *)watch)->endpoint, accept(watch->fd, NULL, NULL), NULL);
}

static opal_status connect_link(opal_link *link, const void *address, size_t length) {
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    unsigned char greeting[OPAL_GREETING_SIZE];
    opal_link_greet(link, greeting);
    if (connect(fd, address, (socklen_t)length) != 0 ||
        send(fd, greeting, sizeof greeting, MSG_NOSIGNAL) < 0) {
        close(fd);
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "nothing listens at its address");
    }
    link->state = add(link->endpoint, fd, link);
    return OPAL_OK;
}

static void drop_connections(opal_endpoint *endpoint, const opal_link *link) {
    for (connection **place = &((listener *)endpoint->state)->all, *each; (each = *place);) {
        if (each->link != link) {
            place = &each->next;
            continue;
        }
        *place = each->next;
        opal_watch_set(endpoint, &each->watch, 0);
        close(each->watch.fd);
        free(each);
    }
}

static void disconnect(opal_link *link) {
    drop_connections(link->endpoint, link);
}

static opal_status send_message(opal_link *link, uint64_t header, const void *data, size_t length,
                                unsigned flags) {
    (void)flags;
    put(link, (packet){MESSAGE, header}, data, length);
    return OPAL_OK;
}

static bool progress(opal_endpoint *endpoint) {
    (void)endpoint;
    return false;
}

static bool arm(opal_endpoint *endpoint) {
    (void)endpoint;
    return true;
}

static opal_status open_endpoint(opal_endpoint *endpoint) {
    listener *own = endpoint->state = malloc(sizeof *own);
    if (!own)
        return OPAL_FAIL_MEMORY();
    int fd = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    *own = (listener){{.fd = fd, .ready = on_connection}, endpoint, {.sun_family = AF_UNIX}};
    struct sockaddr *address = (struct sockaddr *)&own->address;
    socklen_t length = sizeof own->address;
    /* Binding with no name makes the kernel choose an abstract one. */
    if (bind(fd, address, sizeof(sa_family_t)) != 0 || listen(fd, SOMAXCONN) != 0 ||
        getsockname(fd, address, &length) != 0)
        abort();
    endpoint->address = address;
    endpoint->address_length = length;
    endpoint->eager_limit = OPAL_SEND_LEAST;
    endpoint->spin_on_watches = endpoint->links_at_once = true;
    return opal_watch_set(endpoint, &own->watch, OPAL_READABLE);
}

static void close_endpoint(opal_endpoint *endpoint) {
    listener *own = endpoint->state;
    drop_connections(endpoint, NULL);
    opal_watch_set(endpoint, &own->watch, 0);
    close(own->watch.fd);
    free(own);
}

static opal_status init(opal_component *self) {
    static const opal_transport_ops ops = {.open = open_endpoint,
                                           .close = close_endpoint,
                                           .connect = connect_link,
                                           .disconnect = disconnect,
                                           .send = send_message,
                                           .fetch = fetch,
                                           .progress = progress,
                                           .arm = arm};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(transport, frozen, OPAL_TRANSPORT_ABI, "1.0.0", 90, OPAL_THREAD_SAFE, "Unix sockets",
               OPAL_NO_PARAMS, .init = init);
