/*
 * What the front end refuses: a caller's mistakes, a faulty transport, and a peer's invalid
 * messages. The only transport is a fake, which sends nowhere and delivers what the test tells it
 * to.
 */
#include "mca/transport/am/state.h"
#include "mca/transport/protocols.h"
#include "mca/transport/rma/messages.h"
#include "mca/transport/tag/tag.h"
#include "mca/transport/wire/credit.h"
#include "mca/transport/wire/rendezvous.h"
#include "opal/util/bytes.h"
#include "test/support/harness.h"

#define PATIENCE OPAL_MILLISECONDS(20000)
enum { WINDOW = 1 << 20 };

typedef struct frame {
    unsigned kind;
    size_t length;
    uint64_t number; /* its first eight bytes */
    int copies, tag;
} frame;

static struct {
    opal_transport_ops ops;
    size_t eager_limit, address_length;
    opal_link *link;
    frame due;
    bool unsettled;
} puppet;

static unsigned char bytes[WINDOW];
static opal_worker *worker, *other; /* ids 0 and 1 */
static const opal_envelope to_other = {1, 0, 0};

static opal_status puppet_open(opal_endpoint *endpoint) {
    endpoint->eager_limit = puppet.eager_limit;
    endpoint->address = bytes;
    endpoint->address_length = puppet.address_length;
    endpoint->links_at_once = true;
    return OPAL_OK;
}

static void puppet_close(opal_endpoint *endpoint) {
    (void)endpoint;
}

static opal_status puppet_connect(opal_link *link, const void *address, size_t length) {
    (void)address;
    (void)length;
    puppet.link = link;
    return OPAL_OK;
}

static void puppet_disconnect(opal_link *link) {
    (void)link;
    puppet.link = NULL;
}

static opal_status puppet_send(opal_link *link, uint64_t header, const void *data, size_t length,
                               unsigned flags) {
    (void)link;
    (void)header;
    (void)data;
    (void)length;
    (void)flags;
    return OPAL_OK;
}

static void puppet_fetch(opal_link *link, opal_transfer *transfer) {
    (void)link;
    (void)transfer;
    ck_abort_msg("nothing was to be fetched");
}

static bool puppet_arm(opal_endpoint *endpoint) {
    return !puppet.link || puppet.link->endpoint != endpoint || puppet.due.copies == 0;
}

static bool puppet_progress(opal_endpoint *endpoint) {
    if (puppet_arm(endpoint))
        return false;
    puppet.due.copies--;
    opal__put64(bytes, puppet.due.number);
    opal_link_deliver(puppet.link,
                      opal__header(puppet.due.kind, (opal_envelope){.tag = puppet.due.tag}), bytes,
                      puppet.due.length);
    return true;
}

static bool puppet_settled(opal_link *link) {
    (void)link;
    return !puppet.unsettled;
}

static opal_status init(opal_component *self) {
    return opal_module_add(self, NULL, &puppet.ops, sizeof puppet.ops, NULL);
}

OPAL_COMPONENT(transport, puppet, OPAL_TRANSPORT_ABI, "1.0.0", 1, 0, "A test's transport",
               OPAL_NO_PARAMS, .init = init);

static void set_up(void) {
    memset(&puppet, 0, sizeof puppet);
    puppet.eager_limit = OPAL_EAGER_LEAST;
    puppet.ops = (opal_transport_ops){.open = puppet_open,
                                      .close = puppet_close,
                                      .connect = puppet_connect,
                                      .disconnect = puppet_disconnect,
                                      .send = puppet_send,
                                      .fetch = puppet_fetch,
                                      .progress = puppet_progress,
                                      .arm = puppet_arm,
                                      .settled = puppet_settled};
    worker = other = NULL;
}

static void tear_down(void) {
    ASSERT_OK(opal_worker_destroy(worker));
    ASSERT_OK(opal_worker_destroy(other));
}

static opal_status create(opal_worker_options options, opal_worker **created) {
    opal_context *context =
        TEST_CONTEXT("transport", "puppet", "transport_base_unexpected_limit", "1m");
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(transport, puppet)));
    options.size = sizeof options;
    opal_status status = opal_worker_create(context, &options, created);
    opal_context_destroy(context);
    return status;
}

static void create_pair(void) {
    ASSERT_OK(create((opal_worker_options){.id = 0}, &worker));
    ASSERT_OK(create((opal_worker_options){.id = 1}, &other));
    size_t length;
    const void *address = opal_worker_address(other, &length);
    ASSERT_OK(opal_worker_add_peer(worker, address, length, NULL));
}

/* ---- A faulty transport ---- */

START_TEST(a_transport_that_lacks_an_operation) {
    puppet.ops.arm = NULL;
    ASSERT_REFUSED(create((opal_worker_options){0}, &worker), OPAL_ERR_NOT_FOUND,
                   "puppet: it lacks an operation");
}
END_TEST

START_TEST(an_eager_limit_too_low_for_an_offer) {
    puppet.eager_limit = OPAL_EAGER_LEAST - 1;
    ASSERT_REFUSED(create((opal_worker_options){0}, &worker), OPAL_ERR_NOT_FOUND,
                   "puppet: its eager limit is too low");
}
END_TEST

START_TEST(an_address_too_long) {
    puppet.address_length = OPAL_ADDRESS_MAX;
    ASSERT_REFUSED(create((opal_worker_options){0}, &worker), OPAL_ERR_NO_SPACE,
                   "use fewer transports");
}
END_TEST

START_TEST(threads_on_a_transport_that_bears_none) {
    ASSERT_REFUSED(create((opal_worker_options){.flags = OPAL_WORKER_THREAD_SAFE}, &worker),
                   OPAL_ERR_UNSUPPORTED, "not thread-safe");
}
END_TEST

START_TEST(a_link_that_never_settles) {
    create_pair();
    ASSERT_OK(opal_send(worker, to_other, "x", 1));
    puppet.unsettled = true;
    ASSERT_REFUSED(opal_worker_flush(worker, OPAL_MILLISECONDS(5)), OPAL_ERR_TIMEOUT,
                   "messages to rank 1 have not reached it");
    puppet.unsettled = false;
    ASSERT_OK(opal_worker_flush(worker, PATIENCE));
}
END_TEST

/* ---- A peer's invalid messages ---- */

enum { AM_EAGER = OPAL__EAGER + OPAL__AM_PROTOCOL, RMA_EAGER = OPAL__EAGER + OPAL__RMA_PROTOCOL };
#define HEADER_OF(length) ((length) << OPAL_AM_ID_BITS)
#define ASK(kind) ((kind) | OPAL_KEY_ALL << 12)

static const struct {
    frame sent;
    const char *cause;
} nonsense[] = {
    {{OPAL__EAGER, WINDOW / 2, 0, 2}, "more than its window"},
    {{OPAL__OFFER, OPAL_OFFER_SIZE, 1, WINDOW / OPAL_MESSAGE_COST + 1}, "more than its window"},
    {{OPAL__OFFER, OPAL_OFFER_SIZE - 1, 1, 1}, "a damaged offer"},
    {{OPAL__OFFER, OPAL_OFFER_SIZE, 0, 1}, "a damaged offer"},
    {{OPAL__ANSWER, 8, 77, 1}, "a damaged control message"},
    {{OPAL__GROUP_NOTICE, 8, 77, 1, 2}, "a damaged control message"},
    {{OPAL__CANCEL, 8, 0, 1}, "a damaged control message"},
    {{OPAL__CREDIT, 7, 0, 1}, "a damaged control message"},
    {{OPAL__CREDIT, 8, 1, 1}, "a damaged control message"},
    {{OPAL__STALLED, 8, WINDOW + 1, 1}, "a damaged control message"},
    {{OPAL__CANCEL, 9, 1, 1}, "a damaged control message"},
    {{OPAL__OFFER, OPAL_OFFER_SIZE + 1, 1, 1}, "a damaged offer"},
    {{AM_EAGER, OPAL_AM_SHORT_MAX, 0, WINDOW / (OPAL_AM_SHORT_MAX + OPAL_MESSAGE_COST) + 1},
     "more than its window"},
    {{AM_EAGER, OPAL_AM_SHORT_MAX + 1, 0, 1}, "a damaged active message"},
    {{AM_EAGER, 7, 0, 1, HEADER_OF(8)}, "a damaged active message"},
    {{AM_EAGER, 200, 0, 1, HEADER_OF(OPAL_AM_HEADER_MAX + 1)}, "a damaged active message"},
    {{OPAL__OFFER + OPAL__AM_PROTOCOL, OPAL_OFFER_SIZE, 1, 1}, "a damaged active message"},
    {{OPAL__AM_PAUSED, 8, 1000, 1}, "a damaged control message"},
    {{RMA_EAGER, OPAL_ASK_SIZE - 1, 1, 1, ASK(OPAL__GET)}, "a damaged access"},
    {{RMA_EAGER, OPAL_ASK_SIZE + 1, 1, 1, ASK(OPAL__PUT)}, "a damaged access"},
    {{RMA_EAGER, OPAL_ASK_SIZE, 1, 1, ASK(OPAL__ACCESS_KINDS)}, "a damaged access"},
    {{RMA_EAGER, OPAL_ASK_SIZE, 1, 1, OPAL__GET /* with no rights */}, "a damaged access"},
    {{OPAL__OFFER + OPAL__RMA_PROTOCOL, OPAL_OFFER_SIZE, 1, 1}, "a damaged access"},
    {{OPAL__RMA_REPLY, 8, 77, 1}, "a damaged reply"},
    {{OPAL__RMA_NOTICE, 8, 77, 1, OPAL__RELEASE}, "a damaged control message"}};

START_TEST(nonsense_ends_the_link) {
    create_pair();
    puppet.due = nonsense[_i].sent;
    ASSERT_REFUSED(opal_probe(worker, (opal_envelope){1, 5, 0}, PATIENCE, NULL, NULL),
                   OPAL_ERR_PEER_GONE, nonsense[_i].cause);
    ck_assert_int_eq(puppet.due.copies, 0); /* only the last was too much */
}
END_TEST

static const struct {
    size_t at;
    unsigned char value;
    opal_status status;
} damage[] = {{0, 'X', OPAL_ERR_DAMAGED},   /* the magic */
              {3, 1, OPAL_ERR_VERSION},     /* the format */
              {7, 0xff, OPAL_ERR_DAMAGED},  /* the id's highest byte */
              {23, 0xff, OPAL_ERR_DAMAGED}, /* the window's */
              {OPAL_LINK_SECRET_AT + OPAL_LINK_SECRET_SIZE, OPAL_ROUTES_MAX + 1, OPAL_ERR_DAMAGED}};

START_TEST(a_damaged_address) {
    create_pair();
    size_t length;
    const void *address = opal_worker_address(other, &length);
    memcpy(bytes, address, length);
    bytes[damage[_i].at] = damage[_i].value;
    ASSERT_STATUS(opal_worker_add_peer(worker, bytes, length, NULL), damage[_i].status);
}
END_TEST

/* ---- A caller's mistakes ---- */

static opal_status give_other(void *arg, int peer, const void **address, size_t *length) {
    (void)arg;
    (void)peer;
    *address = opal_worker_address(other, length);
    return OPAL_OK;
}

START_TEST(a_lookup_that_gives_another_worker) {
    ASSERT_OK(create((opal_worker_options){.id = 1}, &other));
    ASSERT_OK(create((opal_worker_options){.peers = 3, .lookup = give_other}, &worker));
    ASSERT_REFUSED(opal_send(worker, (opal_envelope){2, 0, 0}, "x", 1), OPAL_ERR_PEER_GONE,
                   "that of worker 1");
    ASSERT_OK(opal_send(worker, to_other, "x", 1));
}
END_TEST

START_TEST(options_that_do_not_fit) {
    ASSERT_REFUSED(create((opal_worker_options){.peers = 2}, &worker), OPAL_ERR_ARGUMENT,
                   "it goes with a `lookup`");
    ASSERT_REFUSED(
        create((opal_worker_options){.id = 2, .peers = 2, .lookup = give_other}, &worker),
        OPAL_ERR_ARGUMENT, "counts this worker (id 2) too");
    ASSERT_REFUSED(create((opal_worker_options){0}, NULL), OPAL_ERR_ARGUMENT, "a place");
}
END_TEST

START_TEST(a_barrier_with_ranks_missing) {
    ASSERT_OK(create((opal_worker_options){.id = 2}, &worker));
    ASSERT_REFUSED(opal_barrier(worker), OPAL_ERR_STATE, "needs the ids 0 to 2");
}
END_TEST

START_TEST(a_send_to_oneself_without_self) {
    create_pair();
    ASSERT_REFUSED(opal_send(worker, (opal_envelope){0}, "x", 1), OPAL_ERR_UNREACHABLE,
                   "add self to the parameter transport");
}
END_TEST

START_TEST(a_claim_belongs_to_its_worker) {
    create_pair();
    puppet.due = (frame){OPAL__EAGER, 8, 42, 1, 9};
    opal_message *claimed;
    opal_request request;
    unsigned char got[8];
    ASSERT_OK(opal_probe(worker, (opal_envelope){1, 9, 0}, PATIENCE, NULL, &claimed));
    ASSERT_REFUSED(opal_irecv_claimed(other, claimed, got, sizeof got, &request), OPAL_ERR_ARGUMENT,
                   "another worker");
    ASSERT_REFUSED(opal_irecv_claimed(worker, claimed, got, sizeof got, NULL), OPAL_ERR_ARGUMENT,
                   "needs a request");
    ASSERT_OK(opal_irecv_claimed(worker, claimed, got, sizeof got, &request));
    ASSERT_OK(opal_request_wait(&request, PATIENCE));
    ck_assert_uint_eq(opal__get64(got), 42);
}
END_TEST

START_TEST(requests_that_are_missing_or_unused) {
    opal_request unused = {0};
    size_t index;
    ASSERT_REFUSED(opal_request_wait(NULL, 0), OPAL_ERR_ARGUMENT, "NULL");
    ASSERT_REFUSED(opal_request_wait_all(NULL, 1, 0), OPAL_ERR_ARGUMENT, "NULL");
    ASSERT_REFUSED(opal_request_wait_any(NULL, 1, 0, &index), OPAL_ERR_ARGUMENT, "NULL");
    ASSERT_REFUSED(opal_request_wait_any(&unused, 1, 0, NULL), OPAL_ERR_ARGUMENT, "NULL");
    ASSERT_OK(opal_request_wait_all(NULL, 0, 0));
    opal_request_cancel(&unused);
    opal_request_on_done(&unused, NULL, NULL);
    ASSERT_OK(opal_request_wait(&unused, OPAL_FOREVER));
}
END_TEST

START_TEST(sm_settings_that_contradict_each_other) {
    opal_context *context = TEST_CONTEXT("transport", "sm", "transport_sm_bulk", "split",
                                         "transport_sm_process_vm", "false");
    ASSERT_STATUS(opal_context_check(context, OPAL_CHECK_STRICT), OPAL_ERR_SETTING);
    ASSERT_CONTAINS(test_log(), "split needs transport_sm_process_vm");
    ASSERT_REFUSED(opal_worker_create(context, NULL, &worker), OPAL_ERR_SETTING,
                   "split needs transport_sm_process_vm");
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_transport_has_no_instances) {
    opal_context *context = TEST_CONTEXT("transport_second_instance_of", "tcp");
    ASSERT_REFUSED(opal_worker_create(context, NULL, &worker), OPAL_ERR_SETTING, "instance");
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("refusals");
    TCase *group = test_group(suite, "refusals");
    tcase_add_checked_fixture(group, set_up, tear_down);
    tcase_add_test(group, a_transport_that_lacks_an_operation);
    tcase_add_test(group, an_eager_limit_too_low_for_an_offer);
    tcase_add_test(group, an_address_too_long);
    tcase_add_test(group, threads_on_a_transport_that_bears_none);
    tcase_add_test(group, a_link_that_never_settles);
    tcase_add_loop_test(group, nonsense_ends_the_link, 0, OPAL_COUNT(nonsense));
    tcase_add_loop_test(group, a_damaged_address, 0, OPAL_COUNT(damage));
    tcase_add_test(group, a_lookup_that_gives_another_worker);
    tcase_add_test(group, options_that_do_not_fit);
    tcase_add_test(group, a_barrier_with_ranks_missing);
    tcase_add_test(group, a_send_to_oneself_without_self);
    tcase_add_test(group, a_claim_belongs_to_its_worker);
    tcase_add_test(group, requests_that_are_missing_or_unused);
    tcase_add_test(group, sm_settings_that_contradict_each_other);
    tcase_add_test(group, a_transport_has_no_instances);
    return suite;
}
