/* Servers: clients that need no id, and peers that are disconnected and forgotten. */
#include "test/support/process.h"
#include "test/transport/conformance/operations.h"

#include <opal/snapshot.h>

#include <stdio.h>

/* Every rank has the id 0, and rank 0 is a server. Returns to the others the server's address. */
static const char *open_server(unsigned flags) {
    static char text[2 * OPAL_ADDRESS_MAX + 8];
    rank_open(NULL, &(opal_worker_options){.size = sizeof(opal_worker_options),
                                           .flags = me.id == 0 ? flags : 0});
    size_t size = strlen(opal_worker_address_text(me.worker)) + 1;
    for (int other = 1; me.id == 0 && other < me.count; other++) {
        rank_write(other, &size, sizeof size);
        rank_write(other, opal_worker_address_text(me.worker), size);
    }
    if (me.id != 0)
        CHECK(rank_read(0, &size, sizeof size) && rank_read(0, text, size));
    return text;
}

static int connect_to(const char *address) {
    int peer;
    CHECK_OK(opal_worker_connect(me.worker, address, &peer));
    CHECK(peer > OPAL_PEER_MAX);
    return peer;
}

/* Takes the next message with that tag, of SMALL bytes, and returns its sender. */
static int next_sender(int tag) {
    char bytes[SMALL];
    opal_received received;
    CHECK_OK(opal_recv(me.worker, at(OPAL_ANY_PEER, tag), bytes, sizeof bytes, &received));
    return received.envelope.peer;
}

static void await_gone(int peer) {
    CHECK_STATUS(opal_recv(me.worker, at(peer, 999), NULL, 0, NULL), OPAL_ERR_PEER_GONE);
}

static size_t count_peers(void) {
    opal_snapshot *snapshot;
    CHECK_OK(opal_worker_snapshot(me.worker, &snapshot));
    size_t count = snapshot->peer_count;
    opal_snapshot_destroy(snapshot);
    return count;
}

static void clients_need_no_id(void) {
    const char *address = open_server(OPAL_WORKER_SERVER);
    int peers[6] = {0};
    for (int i = 0; me.id != 0 && i < 2; i++) { /* two links of one worker are two clients */
        peers[i] = connect_to(address);
        PUT(at(peers[i], 1), SMALL, 0);
        PUT(at(peers[i], 2), LARGE, 0);
    }
    for (int i = 0; me.id != 0 && i < 2; i++) {
        int number;
        CHECK_OK(opal_recv(me.worker, at(peers[i], 3), &number, sizeof number, NULL));
        GET(at(peers[i], 4), LARGE, number);
    }
    for (int i = 0; me.id == 0 && i < 2 * (me.count - 1); i++) {
        CHECK((peers[i] = next_sender(1)) > OPAL_PEER_MAX);
        for (int earlier = 0; earlier < i; earlier++)
            CHECK(peers[earlier] != peers[i]);
        GET(at(peers[i], 2), LARGE, 0);
    }
    parcel *replies[OPAL_COUNT(peers)] = {0};
    for (int i = 0; me.id == 0 && i < 2 * (me.count - 1); i++) {
        CHECK_OK(opal_send(me.worker, at(peers[i], 3), &peers[i], sizeof *peers));
        replies[i] = parcel_send(STANDARD, at(peers[i], 4), LARGE, peers[i]);
    }
    for (int i = 0; me.id == 0 && i < 2 * (me.count - 1); i++)
        AT(parcel_end(replies[i], OPAL_OK));
    AT(rank_meet());
}

static opal_status take_letter(void *expected, const opal_am_message *message) {
    CHECK(message->peer > OPAL_PEER_MAX);
    letter_take(message, *(letter *)expected);
    return OPAL_OK;
}

static void clients_use_active_messages_and_regions(void) {
    const char *address = open_server(OPAL_WORKER_SERVER);
    exposed own = expose(REGISTERED, LARGE);
    letter sent = {.id = 3, .header_length = 8, .length = LARGE};
    int peer = me.id ? connect_to(address) : OPAL_NULL_PEER;
    if (me.id) {
        CHECK_OK(letter_send(peer, sent));
        PUT(at(peer, 1), SMALL, 0);
    } else {
        CHECK_OK(opal_am_register(me.worker, sent.id, take_letter, &sent));
        peer = next_sender(1);
    }
    key_give(me.next, &own, BOTH_RIGHTS);
    opal_remote *remote = open_from(me.next);
    CHECK_EQUAL(opal_remote_describe(remote)->peer, peer);
    CHECK_OK(opal_put(remote, 5, "abc", 3, OPAL_RMA_SIGNAL, NULL));
    CHECK_OK(opal_region_wait(own.region, peer, OPAL_FOREVER, &(uint64_t){0}));
    CHECK(memcmp(own.bytes + 5, "abc", 3) == 0);
    AT(rank_meet());

    CHECK_OK(opal_worker_forget(me.worker, peer)); /* the remote outlives it */
    linger();
    CHECK_STATUS(opal_put(remote, 0, "x", 1, 0, NULL), OPAL_ERR_PEER_GONE);
    CHECK_OK(opal_remote_close(remote));
    conceal(own);
}

static void address_text_is_one_word(void) {
    const char *text = opal_worker_address_text(me.worker);
    CHECK_EQUAL(strspn(text, "0123456789abcdefghijklmnopqrstuvwxyz:"), strlen(text));
    int peer;
    CHECK_STATUS(opal_worker_connect(me.worker, text, &peer), OPAL_ERR_ARGUMENT);
    CHECK_STATUS(opal_worker_connect(me.worker, NULL, &peer), OPAL_ERR_ARGUMENT);

    char *pasted;
    CHECK(asprintf(&pasted, " %s\r\n", text) > 0);
    for (char *each = pasted; *each; each++)
        *each = *each >= 'a' ? *each - 'a' + 'A' : *each;
    CHECK_OK(opal_worker_add_peer(me.worker, pasted, strlen(pasted) + 1, &peer));
    CHECK_EQUAL(peer, me.id);
    for (size_t length = strlen(text); length-- > 0;) {
        pasted[length + 1] = '\0';
        CHECK_STATUS(opal_worker_connect(me.worker, pasted, &peer), OPAL_ERR_DAMAGED);
    }
    memcpy(pasted, text, strlen(text) + 1);
    pasted[20] = 'g';
    CHECK_STATUS(opal_worker_connect(me.worker, pasted, &peer), OPAL_ERR_DAMAGED);
    CHECK_CONTAINS(opal_last_error(), "opal_worker_address_text()");
    free(pasted);
}

/* A server waits for its next client. Any other worker fails, and serves it when it tries again. */
static void next_client_is_served(void) {
    bool is_server = me.seed & 1;
    const char *address = open_server(is_server ? OPAL_WORKER_SERVER : 0);
    if (me.id != 0) {
        if (me.id == 2)
            AT(rank_hear_idle(0));
        CHECK_OK(opal_ssend(me.worker, at(connect_to(address), 1), "", 1));
        rank_leave();
    }
    await_gone(next_sender(1));
    CHECK_STATUS(opal_probe(me.worker, ANYTHING, MOMENT, NULL, NULL),
                 is_server ? OPAL_ERR_TIMEOUT : OPAL_ERR_PEER_GONE);
    rank_tell(2);
    opal_status status;
    while ((status = opal_recv(me.worker, ANYTHING, &(char){0}, 1, NULL)))
        CHECK(status == OPAL_ERR_PEER_GONE && !is_server);
}

static void note_gone(void *arg, int peer, const char *reason) {
    CHECK_CONTAINS(reason, "this worker has disconnected it");
    *(int *)arg = peer;
}

/* Rank 1 falls silent with all kinds of request pending, and rank 2 goes on. */
static void disconnect_frees_the_buffers(void) {
    const char *address = open_server(OPAL_WORKER_SERVER);
    if (me.id != 0) {
        int server = connect_to(address);
        PUT(at(server, me.id), SMALL, 0);
        parcel *announced = parcel_send(SYNCHRONOUS, at(server, 5), LARGE, 5);
        PUT(at(server, 6), SMALL, 6);
        CHECK_OK(opal_ssend(me.worker, at(server, 7), NULL, 0));
        rank_tell(0);
        AT(rank_hear_idle(0));
        AT(parcel_end(announced, me.id == 1 ? OPAL_ERR_PEER_GONE : OPAL_OK));
        if (me.id == 1) /* it can come back */
            CHECK_OK(opal_ssend(me.worker, at(connect_to(address), 8), NULL, 0));
        return;
    }
    int silent = next_sender(1), other = next_sender(2), gone = 0;
    for (int i = 1; i <= 2; i++)
        AT(next_sender(7));
    AT(rank_hear(1));
    AT(rank_hear(2));
    CHECK_OK(opal_worker_on_peer_gone(me.worker, note_gone, &gone));
    parcel *pending[] = {
        parcel_send(STANDARD, at(silent, 1), LARGE, 0), parcel_receive(at(silent, 9), SMALL),
        letter_start(silent, (letter){.length = LARGE}), fill_link(silent, MOMENT)};
    CHECK_OK(opal_worker_disconnect(me.worker, silent));
    for (size_t i = 0; i < OPAL_COUNT(pending); i++) {
        CHECK_STATUS(pending[i]->request.status, OPAL_ERR_PEER_GONE);
        AT(parcel_end(pending[i], OPAL_ERR_PEER_GONE));
        CHECK_CONTAINS(opal_last_error(), "this worker has disconnected it");
    }
    CHECK_EQUAL(gone, silent);
    CHECK_OK(opal_worker_on_peer_gone(me.worker, NULL, NULL));
    CHECK_OK(opal_worker_disconnect(me.worker, silent));
    CHECK_STATUS(opal_worker_disconnect(me.worker, 0), OPAL_ERR_ARGUMENT);
    GET(at(silent, 6), SMALL, 6);
    rank_tell(1);
    rank_tell(2);
    GET(at(other, 5), LARGE, 5);
    CHECK(next_sender(8) != silent);
}

static void forgotten_peer_leaves_nothing(void) {
    rank_join(NULL);
    if (me.id == 1) {
        PUT(at(0, 1), SMALL, 1);
        PUT(at(0, 2), MEDIUM, 2);
        CHECK_OK(letter_send(0, (letter){.id = 4, .length = SMALL}));
        parcel *announced = parcel_send(SYNCHRONOUS, at(0, 3), LARGE, 3);
        PUT(at(0, 4), SMALL, 4);
        AT(parcel_end(announced, OPAL_ERR_PEER_GONE));
        return;
    }
    opal_message *claimed;
    CHECK_OK(opal_probe(me.worker, at(1, 4), OPAL_FOREVER, NULL, &claimed));
    parcel *any = parcel_receive(at(OPAL_ANY_PEER, 9), 0);
    CHECK_OK(opal_worker_forget(me.worker, 1));
    AT(parcel_end(any, OPAL_ERR_PEER_GONE));
    CHECK_EQUAL(count_peers(), 0);
    CHECK_STATUS(opal_send(me.worker, at(1, 0), "", 1), OPAL_ERR_ARGUMENT);
    letters_expect((letter){.id = 4, .length = SMALL});
    linger();
    CHECK_STATUS(opal_probe(me.worker, ANYTHING, 0, NULL, NULL), OPAL_ERR_PEER_GONE);
    CHECK_EQUAL(letters_taken, 0);

    parcel *last = parcel_create(SMALL);
    CHECK_OK(opal_irecv_claimed(me.worker, claimed, last->data, SMALL, &last->request));
    AT(parcel_expect(last, at(1, 4), SMALL, 4));
}

/* A client that has gone stays for as long as a message of its waits, however many follow. */
static void departed_clients_are_forgotten(void) {
    enum { CLIENTS = 150, KEPT = 64 };
    const char *address = open_server(OPAL_WORKER_SERVER);
    int first = 0;
    for (int i = 0; i < CLIENTS; i++) {
        int peer = me.id ? connect_to(address) : next_sender(1);
        first = i ? first : peer;
        if (me.id && i % 3)
            PUT(at(peer, 2), MEDIUM, i);
        if (me.id) {
            CHECK_OK(opal_ssend(me.worker, at(peer, 1), "", 1));
            CHECK_OK(opal_worker_disconnect(me.worker, peer));
        } else {
            await_gone(peer);
        }
    }
    CHECK(count_peers() <= KEPT || (me.id == 0 && count_peers() >= CLIENTS * 2 / 3));
    for (int i = 0; me.id == 0 && i < CLIENTS; i++)
        if (i % 3)
            GET(at(first + i, 2), MEDIUM, i);
    while (count_peers() > KEPT)
        linger();
    CHECK_STATUS(opal_send(me.worker, at(first, 0), "", 1), OPAL_ERR_PEER_GONE);
    CHECK_CONTAINS(opal_last_error(), "has gone and been forgotten");
    CHECK_OK(opal_worker_forget(me.worker, first));
    CHECK_STATUS(opal_send(me.worker, at(first + 2 * CLIENTS, 0), "", 1), OPAL_ERR_ARGUMENT);
    AT(rank_meet());
}

static void large_id_costs_nothing(void) {
    rank_open(NULL, &(opal_worker_options){.size = sizeof(opal_worker_options),
                                           .id = me.id ? OPAL_PEER_MAX : 0});
    rank_swap_addresses();
    size_t before = allocated_bytes();
    int peer;
    CHECK_OK(opal_worker_add_peer(me.worker, me.address[me.next].bytes, me.address[me.next].length,
                                  &peer));
    CHECK(allocated_bytes() < before + 8192);
    int64_t start = opal__now();
    parcel *any = parcel_receive(ANYTHING, SMALL);
    check_soon(start, MOMENT / 2);
    PUT(at(peer, 1), SMALL, 1);
    AT(parcel_expect(any, at(peer, 1), SMALL, 1));
}

const scenario server_scenarios[] = {
    SCENARIO(clients_need_no_id, 4, MANUAL),
    SCENARIO(clients_use_active_messages_and_regions, 2, MANUAL | LEAVES),
    SCENARIO(address_text_is_one_word, 2, 0),
    SCENARIO(next_client_is_served, 3, MANUAL | LEAVES, .jobs = 2),
    SCENARIO(disconnect_frees_the_buffers, 3, MANUAL | LEAVES | WARNS),
    SCENARIO(forgotten_peer_leaves_nothing, 2, MANUAL | LEAVES),
    SCENARIO(departed_clients_are_forgotten, 2, MANUAL | LEAVES),
    SCENARIO(large_id_costs_nothing, 2, MANUAL),
    {0}};
