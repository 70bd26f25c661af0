/* The counters in a worker's reply to opal_top. */
#include "opal/protocol/top.h"

#include "test/transport/rig.h"

#include <stdio.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#define ZIP_COUNTERS(C)          \
    C(bytes, packed, "Its work") \
    C(level, this_name_is_long_enough_that_no_reply_has_room_for_it_behind_its_prefix, "Unlisted")

typedef struct codec_ops {
    void (*unused)(void);
} codec_ops;

static opal_status init(opal_component *self) {
    OPAL_COUNTER_SET(ZIP_COUNTERS) *counters = self->counters;
    opal_count(&counters->packed, 42);
    return opal_module_add(self, NULL, &(codec_ops){0}, sizeof(codec_ops), NULL);
}

OPAL_FRAMEWORK(codec, OPAL_ABI(1, 0), codec_ops, OPAL_BEST_ONE, "A host's own", OPAL_NO_PARAMS,
               .open = NULL);
OPAL_COMPONENT(codec, zip, OPAL_ABI(1, 0), "1.0.0", 10, 0, "Counts" OPAL_COUNTERS(ZIP_COUNTERS),
               OPAL_NO_PARAMS, .init = init);

/* Of a worker that has no request, message or linked peer. */
static struct {
    opal__top_reply head;
    opal__top_counter counters[OPAL_TOP_COUNTERS_MOST];
} reply;

static void ask(opal_worker *worker) {
    struct sockaddr_un address;
    socklen_t size = sizeof address;
    ck_assert_int_eq(getsockname(worker->top.fd, (struct sockaddr *)&address, &size), 0);
    int fd = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    ck_assert_int_eq(connect(fd, (struct sockaddr *)&address, size), 0);
    ssize_t got;
    while ((got = recv(fd, &reply, sizeof reply, 0)) < 0)
        opal_worker_progress(worker, OPAL_MILLISECONDS(1));
    close(fd);
    ck_assert_uint_eq(got, sizeof reply.head + reply.head.counters * sizeof *reply.counters);
}

static const opal__top_counter *find(const char *name) {
    for (size_t i = 0; i < reply.head.counters; i++)
        if (strcmp(reply.counters[i].name, name) == 0)
            return &reply.counters[i];
    ck_abort_msg("the reply lacks %s", name);
    return NULL;
}

static void start_instances(int first, int end) {
    opal_framework *codec;
    ASSERT_OK(opal_framework_open(context, "codec", &codec));
    for (int i = first; i < end; i++) {
        char name[24], setting[64];
        snprintf(name, sizeof name, "table%d", i);
        snprintf(setting, sizeof setting, "codec_%s_instance_of", name);
        opal_module *module;
        ASSERT_OK(opal_param_set(context, setting, "zip"));
        ASSERT_OK(opal_framework_require(codec, name, &module));
    }
}

START_TEST(a_reply_has_the_hosts_counters_up_to_a_limit) {
    rig_open(1, "self", "mmap");
    ask(workers[0]);
    uint32_t own = reply.head.counters;
    ck_assert_uint_eq(reply.head.counter_count, own);
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(codec, base)));
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(codec, zip)));
    start_instances(0, 1);
    ask(workers[0]);
    ck_assert_int_eq(find("codec_table0_packed")->value, 42);
    ck_assert_str_eq(find("codec_table0_packed")->kind, "bytes");
    ck_assert_uint_eq(reply.head.counters, own + 1);
    ck_assert_uint_eq(reply.head.counter_count, own + 2);

    start_instances(1, OPAL_TOP_COUNTERS_MOST);
    ask(workers[0]);
    ck_assert_uint_eq(reply.head.counters, OPAL_TOP_COUNTERS_MOST);
    ck_assert_uint_eq(reply.head.counter_count, own + 2 * OPAL_TOP_COUNTERS_MOST);
    rig_close();
}
END_TEST

START_TEST(a_reply_tells_which_workers_share_a_context) {
    rig_open(2, "self", "mmap");
    opal_context *other = TEST_CONTEXT("transport", "self");
    opal_worker *stranger;
    ASSERT_OK(opal_worker_create(other, NULL, &stranger));
    ask(workers[0]);
    uint64_t shared = reply.head.context;
    ask(workers[1]);
    ck_assert_uint_eq(reply.head.context, shared);
    ck_assert_int_eq(find("transport_base_workers")->value, 2);
    ask(stranger);
    ck_assert_uint_ne(reply.head.context, shared);
    ck_assert_int_eq(find("transport_base_workers")->value, 1);
    opal_worker_destroy(stranger);
    opal_context_destroy(other);
    rig_close();
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("top");
    TCase *group = test_group(suite, "top");
    tcase_add_test(group, a_reply_has_the_hosts_counters_up_to_a_limit);
    tcase_add_test(group, a_reply_tells_which_workers_share_a_context);
    return suite;
}
