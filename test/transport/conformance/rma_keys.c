/* What a key allows. Each access that it does not is an error, and changes nothing. */
#include "opal/util/bytes.h"
#include "opal/util/hash.h"
#include "test/support/process.h"
#include "test/transport/conformance/operations.h"

#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

enum { SIZE = 20000, UNTOUCHED = 0x5a };
static unsigned char buffer[SIZE + 8];

static exposed expose_pattern(region_kind kind) {
    exposed own = expose(kind, SIZE);
    pattern_fill(own.bytes, SIZE, 1);
    memset(buffer, UNTOUCHED, sizeof buffer);
    return own;
}

static void check_nothing_changed(exposed own) {
    rank_meet();
    pattern_check(own.bytes, SIZE, 1);
    check_filled(buffer, sizeof buffer, UNTOUCHED);
    uint64_t signals = 0;
    check_status("a wait for signals", opal_region_wait(own.region, me.previous, 0, &signals),
                 OPAL_ERR_TIMEOUT);
}

static void check_put(opal_remote *remote, size_t offset, size_t length, opal_status expected) {
    for (access_form form = 0; form < FORM_COUNT; form++)
        check_status("a put", put_as(form, remote, offset, buffer, length, OPAL_RMA_SIGNAL),
                     expected);
}

static void check_get(opal_remote *remote, size_t offset, size_t length, opal_status expected) {
    for (access_form form = 0; form < FORM_COUNT; form++)
        check_status("a get", get_as(form, remote, offset, buffer, length), expected);
}

static void check_atomic(opal_remote *remote, size_t offset, opal_status expected) {
    for (int turn = 0; turn < 2 * FORM_COUNT; turn++) {
        uint64_t before = 77;
        check_status("an atomic",
                     atomic_as(turn / 2, remote, offset, OPAL_ATOMIC_SWAP, 1, 0, &before,
                               OPAL_RMA_SIGNAL | (turn % 2 ? OPAL_RMA_32_BITS : 0)),
                     expected);
        REQUIRE(before == 77, "a refused atomic has given a value");
    }
}

/* ---- Rights and bounds ---- */

static void check_rights_lack(opal_remote *remote, unsigned rights) {
    for (size_t length = 8; length <= SIZE; length += SIZE - 8)
        (rights == OPAL_KEY_READ ? check_put : check_get)(remote, 0, length, OPAL_ERR_PERMISSION);
    check_atomic(remote, 0, OPAL_ERR_PERMISSION);
}

static void check_bounds(opal_remote *remote, opal_status expected) {
    static const size_t spans[][2] = {{0, SIZE + 1}, {1, SIZE},         {SIZE, 1},
                                      {SIZE + 1, 0}, {SIZE_MAX - 7, 9}, {SIZE_MAX, SIZE}};
    for (size_t i = 0; i < OPAL_COUNT(spans); i++) {
        if (expected == OPAL_ERR_PERMISSION && spans[i][0] > SIZE + 1)
            continue;
        check_put(remote, spans[i][0], spans[i][1], expected);
        check_get(remote, spans[i][0], spans[i][1], expected);
    }
    check_atomic(remote, SIZE, expected);
}

static void check_read_only(void *pointer) {
    int zeros = open("/dev/zero", O_RDONLY | O_CLOEXEC);
    CHECK(read(zeros, pointer, 1) < 0 && errno == EFAULT);
    close(zeros);
}

static void rma_key_gives_only_its_rights(void) {
    for (int turn = 0; turn < 2 * KIND_COUNT; turn++) {
        unsigned rights = turn / KIND_COUNT ? OPAL_KEY_WRITE : OPAL_KEY_READ;
        exposed own = expose_pattern(turn % KIND_COUNT);
        key_give(me.previous, &own, rights);
        opal_remote *remote = open_from(me.next);
        AT(check_rights_lack(remote, rights));
        if (rights == OPAL_KEY_READ && me.count > 1 && path_of(remote) == OPAL_REMOTE_MAPPED)
            check_read_only(opal_remote_describe(remote)->pointer);
        AT(check_nothing_changed(own));
        pattern_fill(buffer, SIZE, 1);
        AT(rank_meet());
        CHECK_OK(rights == OPAL_KEY_READ ? opal_get(remote, 0, buffer, SIZE, 0, NULL)
                                         : opal_put(remote, 0, buffer, SIZE, 0, NULL));
        AT(ring_close(own, remote));
    }
}

static void rma_key_gives_only_its_bytes(void) {
    for (region_kind kind = 0; kind < KIND_COUNT; kind++) {
        exposed own = expose_pattern(kind);
        key_give(me.previous, &own, BOTH_RIGHTS);
        opal_remote *remote = open_from(me.next);
        AT(check_bounds(remote, OPAL_ERR_ARGUMENT));
        AT(check_put(remote, 8, SIZE_MAX - 7, OPAL_ERR_ARGUMENT));
        AT(check_get(remote, 8, SIZE_MAX, OPAL_ERR_ARGUMENT));
        AT(check_atomic(remote, SIZE_MAX - 7, OPAL_ERR_ARGUMENT));
        AT(check_get(remote, SIZE, 0, OPAL_OK));
        AT(check_nothing_changed(own));
        AT(ring_close(own, remote));
    }
}

/* The caller's own checks are defeated, as a faulty peer's would be. */
static void rma_owner_checks_what_it_serves(void) {
    exposed own = expose_pattern(REGISTERED);
    for (unsigned rights = 1; rights <= BOTH_RIGHTS; rights++) {
        key_give(me.previous, &own, rights);
        opal_remote *remote = open_from(me.next);
        opal_remote_info *info = (opal_remote_info *)opal_remote_describe(remote);
        info->rights = BOTH_RIGHTS;
        info->size = 2 * SIZE;
        if (rights == BOTH_RIGHTS)
            AT(check_bounds(remote, OPAL_ERR_PERMISSION));
        else
            AT(check_rights_lack(remote, rights));
        CHECK_OK(opal_remote_close(remote));
    }
    AT(check_nothing_changed(own));
    AT(conceal(own));
}

static void check_bad_accesses(opal_remote *remote) {
    opal_request request;
    const opal_status statuses[] = {
        opal_put(NULL, 0, buffer, 1, 0, NULL),
        opal_get(NULL, 0, buffer, 1, 0, &request),
        opal_atomic(NULL, 0, OPAL_ATOMIC_ADD, 1, 0, NULL, 0, NULL),
        opal_put(remote, 0, NULL, 1, 0, NULL),
        opal_get(remote, 0, NULL, 1, 0, NULL),
        opal_put(remote, 0, buffer, 4, OPAL_RMA_32_BITS, NULL),
        opal_put(remote, 0, buffer, 1, 1 << 3, NULL),
        opal_get(remote, 0, buffer, 1, OPAL_RMA_SIGNAL, NULL),
        opal_put(remote, 0, buffer, 1, OPAL_RMA_UNTIL_FLUSH, &request),
        opal_atomic(remote, 0, OPAL_ATOMIC_XOR + 1, 1, 0, NULL, 0, NULL),
        opal_atomic(remote, 0, (opal_atomic_op)-1, 1, 0, NULL, 0, NULL),
        opal_remote_flush(NULL, 0)};
    for (size_t i = 0; i < OPAL_COUNT(statuses); i++)
        CHECK_THAT(statuses[i] == OPAL_ERR_ARGUMENT, "access %zu gave \"%s\"", i,
                   opal_status_text(statuses[i]));
}

static void rma_bad_arguments_are_errors(void) {
    exposed own = expose_pattern(CREATED);
    key_give(me.previous, &own, BOTH_RIGHTS);
    opal_remote *remote = open_from(me.next), *none = remote;
    opal_region *region = own.region;
    void *address = buffer;
    opal_key key = {0};
    check_bad_accesses(remote);
    const opal_status statuses[] = {opal_region_create(me.worker, 1, &address, NULL),
                                    opal_region_create(me.worker, SIZE_MAX, &address, &region),
                                    opal_region_register(me.worker, NULL, 1, &region),
                                    opal_region_register(me.worker, buffer, SIZE_MAX, &region),
                                    opal_region_key(NULL, BOTH_RIGHTS, &key),
                                    opal_region_key(own.region, 0, &key),
                                    opal_region_key(own.region, 4, &key),
                                    opal_region_key(own.region, BOTH_RIGHTS, NULL),
                                    opal_region_wait(NULL, 0, 0, &(uint64_t){0}),
                                    opal_region_wait(own.region, 0, 0, NULL),
                                    opal_region_wait(own.region, me.count, 0, &(uint64_t){0}),
                                    opal_remote_open(me.worker, NULL, 0, &none),
                                    opal_remote_open(me.worker, &key, 0, NULL)};
    for (size_t i = 0; i < OPAL_COUNT(statuses); i++)
        CHECK_THAT(statuses[i] == OPAL_ERR_ARGUMENT, "call %zu gave \"%s\"", i,
                   opal_status_text(statuses[i]));
    CHECK(!address && !region && !none && !opal_remote_describe(NULL));
    CHECK_OK(opal_region_destroy(NULL, 0));
    CHECK_OK(opal_remote_close(NULL));
    AT(check_nothing_changed(own));
    AT(ring_close(own, remote));
}

/* ---- Keys that were altered ---- */

/* As mca/transport/rma/key.h gives them. */
enum { AT_INSTANCE = 8, AT_SECRET = 24, AT_RIGHTS = 40, AT_FD = 44 };
enum { AT_CHECKSUM = sizeof(opal_key) - 8 };

static opal_status open_with_checksum(opal_key key, opal_remote **remote) {
    opal__put64(key.bytes + AT_CHECKSUM, opal__hash32(key.bytes, AT_CHECKSUM));
    return opal_remote_open(me.worker, &key, OPAL_FOREVER, remote);
}

/* What follows the rights only leads to the region faster, so such a key may still work. */
static void check_altered(opal_key key, size_t place, unsigned char mask) {
    opal_remote *remote;
    key.bytes[place] ^= mask;
    CHECK_STATUS(opal_remote_open(me.worker, &key, 0, &remote), OPAL_ERR_DAMAGED);
    opal_status status = open_with_checksum(key, &remote);
    if (place < AT_FD) {
        CHECK_THAT(place < AT_INSTANCE || place >= AT_RIGHTS
                       ? status != OPAL_OK
                       : status == OPAL_ERR_NOT_FOUND ||
                             (status == OPAL_ERR_DAMAGED && place == 16),
                   "altering byte %zu gave \"%s\"", place, opal_status_text(status));
        CHECK(!remote);
        return;
    }
    CHECK_OK(status);
    unsigned char found[SMALL];
    CHECK(opal_remote_describe(remote)->size == SIZE);
    CHECK_OK(opal_get(remote, 0, found, SMALL, 0, NULL));
    AT(pattern_check(found, SMALL, 1));
    CHECK_STATUS(opal_put(remote, 0, buffer, 1, 0, NULL), OPAL_ERR_PERMISSION);
    CHECK_OK(opal_remote_close(remote));
}

/* The region has neighbours, for an altered id, descriptor number or offset to hit. */
static void rma_altered_key_gains_nothing(void) {
    for (region_kind kind = 0; kind < KIND_COUNT; kind++) {
        exposed before = expose(kind, 8), own = expose_pattern(kind), after = expose(kind, 8);
        key_give(me.previous, &own, OPAL_KEY_READ);
        key_give(me.previous, &after, OPAL_KEY_READ);
        opal_key key = key_take(me.next), other = key_take(me.next);
        opal_remote *remote;
        for (size_t place = 0; place < sizeof key; place += place < 100 ? 1 : 7)
            for (unsigned mask = 1; mask <= 3; mask += place < 56 ? 1 : 3)
                check_altered(key, place, (unsigned char)mask);
        memcpy(other.bytes + AT_SECRET, key.bytes + AT_SECRET, AT_RIGHTS - AT_SECRET);
        CHECK_STATUS(open_with_checksum(other, &remote), OPAL_ERR_NOT_FOUND);
        key.bytes[AT_RIGHTS] = BOTH_RIGHTS;
        CHECK_STATUS(open_with_checksum(key, &remote), OPAL_ERR_NOT_FOUND);
        CHECK_STATUS(opal_remote_open(me.worker, &(opal_key){0}, 0, &remote), OPAL_ERR_DAMAGED);
        AT(check_nothing_changed(own));
        conceal(before);
        conceal(own);
        conceal(after);
    }
}

/* Each bit of the secret is sometimes set and sometimes clear. */
static void rma_secrets_are_random(void) {
    unsigned char any[AT_RIGHTS - AT_SECRET] = {0}, any_clear[sizeof any] = {0};
    for (int turn = 0; turn < 60; turn++) {
        exposed own = expose(REGISTERED, 1);
        opal_key key;
        CHECK_OK(opal_region_key(own.region, BOTH_RIGHTS, &key));
        for (size_t i = 0; i < sizeof any; i++) {
            any[i] |= key.bytes[AT_SECRET + i];
            any_clear[i] |= (unsigned char)~key.bytes[AT_SECRET + i];
        }
        conceal(own);
    }
    AT(check_filled(any, sizeof any, 0xff));
    AT(check_filled(any_clear, sizeof any, 0xff));
}

/* ---- Stale keys ---- */

/* The next region takes the first one's slot or descriptor number, and likely its address. */
static void rma_stale_key_changes_nothing(void) {
    for (int turn = 0; turn < KIND_COUNT * KIND_COUNT; turn++) {
        exposed own = expose_pattern(turn % KIND_COUNT);
        key_give(me.previous, &own, BOTH_RIGHTS);
        opal_key key = key_take(me.next);
        opal_remote *remotes[4], *late;
        for (size_t i = 0; i < OPAL_COUNT(remotes); i++) {
            CHECK_OK(opal_remote_open(me.worker, &key, OPAL_FOREVER, &remotes[i]));
            CHECK_OK(opal_get(remotes[i], 0, NULL, 0, 0, NULL));
        }
        AT(rank_meet());
        AT(conceal(own));
        own = expose_pattern(turn / KIND_COUNT);
        AT(rank_meet());
        AT(check_put(remotes[0], 0, 8, OPAL_ERR_NOT_FOUND));
        AT(check_put(remotes[1], 0, SIZE, OPAL_ERR_NOT_FOUND));
        AT(check_get(remotes[2], 0, SIZE, OPAL_ERR_NOT_FOUND));
        AT(check_atomic(remotes[3], 0, OPAL_ERR_NOT_FOUND));
        CHECK_CONTAINS(opal_last_error(), "destroyed");
        CHECK_STATUS(opal_remote_open(me.worker, &key, OPAL_FOREVER, &late), OPAL_ERR_NOT_FOUND);
        for (size_t i = 0; i < OPAL_COUNT(remotes); i++)
            CHECK_OK(opal_remote_close(remotes[i]));
        AT(check_nothing_changed(own));
        AT(conceal(own));
    }
}

/* The worker's successor has its id, and a region with the same number. */
static void rma_key_ends_with_its_worker(void) {
    rank_join(NULL);
    static char memory[8];
    exposed own = {0};
    opal_remote *remote;
    CHECK_OK(opal_region_register(me.worker, memory, sizeof memory, &own.region));
    key_give(me.previous, &own, BOTH_RIGHTS);
    opal_key key = key_take(me.next);
    CHECK_OK(rank_close());
    rank_join(NULL);
    CHECK_OK(opal_region_register(me.worker, memory, sizeof memory, &own.region));
    CHECK_STATUS(opal_remote_open(me.worker, &key, OPAL_FOREVER, &remote), OPAL_ERR_NOT_FOUND);
}

/* ---- Many regions ---- */

static void rma_thousands_of_regions_take_few_descriptors(void) {
    enum { COUNT = 2100 };
    static uint64_t words[COUNT];
    static opal_region *regions[COUNT];
    static opal_key keys[COUNT];
    static opal_remote *remotes[COUNT];
    AT(link_with(me.next));
    int descriptors = count_entries("/proc/self/fd", NULL);
    for (int i = 0; i < COUNT; i++) {
        CHECK_OK(opal_region_register(me.worker, &words[i], 8, &regions[i]));
        CHECK_OK(opal_region_key(regions[i], BOTH_RIGHTS, &keys[i]));
    }
    rank_write(me.previous, keys, sizeof keys);
    CHECK(rank_read(me.next, keys, sizeof keys));
    for (uint64_t i = 0; i < COUNT; i++) {
        CHECK_OK(opal_remote_open(me.worker, &keys[i], OPAL_FOREVER, &remotes[i]));
        CHECK_OK(opal_put(remotes[i], 0, &i, 8, 0, NULL));
    }
    CHECK(count_entries("/proc/self/fd", NULL) <= descriptors + 16);
    AT(rank_meet());
    for (int i = 0; i < COUNT; i++) {
        CHECK_EQUAL(words[i], i);
        CHECK_OK(opal_remote_close(remotes[i]));
    }
    for (int i = 0; i < COUNT; i++)
        CHECK_OK(opal_region_destroy(regions[i], OPAL_FOREVER));
}

const scenario rma_key_scenarios[] = {
    SCENARIO(rma_key_gives_only_its_rights, 2, ALONE | DATA_PATH),
    SCENARIO(rma_key_gives_only_its_bytes, 2, ALONE),
    SCENARIO(rma_owner_checks_what_it_serves, 2, 0, .only = "tcp"),
    SCENARIO(rma_owner_checks_what_it_serves, 2, 0, {"transport_sm_process_vm", "false"},
             .only = "sm"),
    SCENARIO(rma_bad_arguments_are_errors, 2, ALONE),
    SCENARIO(rma_altered_key_gains_nothing, 2, ALONE | DATA_PATH),
    SCENARIO(rma_secrets_are_random, 1, ALONE, .only = "self"),
    SCENARIO(rma_stale_key_changes_nothing, 2, ALONE | DATA_PATH),
    SCENARIO(rma_key_ends_with_its_worker, 2, ALONE | MANUAL),
    SCENARIO(rma_thousands_of_regions_take_few_descriptors, 2, ALONE),
    {0}};
