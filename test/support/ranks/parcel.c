#include "test/support/ranks/parcel.h"

#include <limits.h>

enum { GUARD_SIZE = 32, GUARD_BYTE = 0xa5, LINK_TAG = INT_MAX - 1 };

static uint64_t pattern_word(uint64_t base, size_t offset) {
    return base + offset * 0x9e3779b97f4a7c15;
}

void pattern_fill(void *bytes, size_t length, uint64_t key) {
    uint64_t base = test_random(&key), word;
    size_t offset = 0;
    for (; word = pattern_word(base, offset), length - offset >= sizeof word; offset += sizeof word)
        memcpy((char *)bytes + offset, &word, sizeof word);
    memcpy((char *)bytes + offset, &word, length - offset);
}

void pattern_check(const void *bytes, size_t length, uint64_t key) {
    uint64_t seed = key, base = test_random(&seed), word, found;
    size_t offset = 0;
    for (; word = pattern_word(base, offset), length - offset >= sizeof word;
         offset += sizeof word) {
        memcpy(&found, (const char *)bytes + offset, sizeof found);
        if (found != word)
            break;
    }
    REQUIRE(length - offset < sizeof word &&
                memcmp((const char *)bytes + offset, &word, length - offset) == 0,
            "the message of key %llu is wrong near byte %zu of %zu", (unsigned long long)key,
            offset, length);
}

void check_received(const opal_received *received, opal_envelope from, size_t length) {
    opal_envelope found = received->envelope;
    REQUIRE(
        found.peer == from.peer && found.tag == from.tag && found.channel == from.channel &&
            received->length == length,
        "got peer %d, tag %d, channel %d, %zu bytes; not peer %d, tag %d, channel %d, %zu bytes",
        found.peer, found.tag, found.channel, received->length, from.peer, from.tag, from.channel,
        length);
}

parcel *parcel_create(size_t size) {
    static _Thread_local unsigned turn;
    size_t before = GUARD_SIZE + turn++ % 17;
    parcel *made = malloc(sizeof *made + before + size + GUARD_SIZE);
    REQUIRE(made, "no memory for a parcel of %zu bytes", size);
    /* A request needs no initialising, so it starts as junk. */
    memset(made, GUARD_BYTE, sizeof *made + before + size + GUARD_SIZE);
    made->data = made->room + before;
    made->size = size;
    return made;
}

parcel *parcel_send(send_mode mode, opal_envelope to, size_t length, uint64_t key) {
    parcel *made = parcel_create(length);
    pattern_fill(made->data, length, key);
    if (mode != BUFFERED) {
        /* A failure to start shows in the request. */
        (mode == STANDARD ? opal_isend : opal_issend)(me.worker, to, made->data, length,
                                                      &made->request);
        return made;
    }
    opal_status status;
    while ((status = opal_bsend(me.worker, to, made->data, length)) == OPAL_AGAIN)
        opal_worker_progress(me.worker, MOMENT);
    check_status("opal_bsend()", status, OPAL_OK);
    memset(made->data, 0, length);
    REQUIRE_OK(opal_isend(me.worker, at(OPAL_NULL_PEER, 0), NULL, 0, &made->request));
    return made;
}

parcel *parcel_receive(opal_envelope from, size_t capacity) {
    parcel *made = parcel_create(capacity);
    opal_irecv(me.worker, from, made->data, capacity, &made->request);
    return made;
}

static void check_untouched(const unsigned char *bytes, size_t count) {
    for (size_t i = 0; i < count; i++)
        REQUIRE(bytes[i] == GUARD_BYTE, "a byte outside the message was written");
}

static void await(parcel *done, opal_status expected) {
    check_status("opal_request_wait()", opal_request_wait(&done->request, OPAL_FOREVER), expected);
    check_status("the request", done->request.status, expected);
    check_untouched(done->data - GUARD_SIZE, GUARD_SIZE);
    check_untouched(done->data + done->size, GUARD_SIZE);
}

void parcel_end(parcel *done, opal_status expected) {
    await(done, expected);
    free(done);
}

void parcel_expect(parcel *done, opal_envelope from, size_t length, uint64_t key) {
    size_t stored = length < done->size ? length : done->size;
    await(done, length > done->size ? OPAL_ERR_TRUNCATED : OPAL_OK);
    check_received(&done->request.received, from, length);
    pattern_check(done->data, stored, key);
    check_untouched(done->data + stored, done->size - stored);
    free(done);
}

void link_with(int peer) {
    parcel *sent = parcel_send(SYNCHRONOUS, at(peer, LINK_TAG), 0, 0);
    parcel_expect(parcel_receive(at(peer, LINK_TAG), 0), at(peer, LINK_TAG), 0, 0);
    parcel_end(sent, OPAL_OK);
    rank_tell(peer);
    rank_hear(peer);
}

parcel *fill_link(int peer, int64_t time) {
    for (;;) {
        parcel *sent = parcel_send(STANDARD, at(peer, LINK_TAG), 1000, 0);
        if (opal_request_wait(&sent->request, time) != OPAL_OK)
            return sent;
        free(sent);
    }
}

void check_nothing_comes(opal_envelope from) {
    check_status("a probe for what must not come", opal_probe(me.worker, from, MOMENT, NULL, NULL),
                 OPAL_ERR_TIMEOUT);
}

opal_peer_info info_on(int peer) {
    opal_peer_info info = {.size = sizeof info};
    REQUIRE_OK(opal_worker_peer_info(me.worker, peer, &info));
    return info;
}
