/* tcp's ranges, its choice of interfaces and its ranking of addresses, on made-up machines. */
#include "test/support/harness.h"

#include "components/transport/tcp/network.h"
#include "opal/util/list.h"

#include <stdio.h>

static tcp_range range_of(const char *text) {
    tcp_range range;
    ck_assert_msg(opal__tcp_range_parse(opal__span_of(text), &range), "%s is refused", text);
    return range;
}

START_TEST(malformed_ranges_are_refused) {
    static const char *const texts[] = {
        "",           "/",           "/8",          "10.0.0.0/",   "10.0.0.0/33",
        "10.0.0/8",   "10.0.0.256",  "10.0.0.0/-1", "10.0.0.0/+8", "10.0.0.0/8/8",
        "fd00::/129", "fd00:::1/64", "10.0.0.0/8x", "eth0",        "10.0.0.0/18446744073709551624"};
    tcp_range range;
    for (size_t i = 0; i < OPAL_COUNT(texts); i++)
        ck_assert_msg(!opal__tcp_range_parse(opal__span_of(texts[i]), &range), "%s", texts[i]);
}
END_TEST

/* The model: an address with one bit flipped stays in the range unless the prefix covers it. */
START_TEST(a_range_holds_what_shares_its_prefix) {
    uint64_t seed = 1;
    for (int round = 0; round < 20000; round++) {
        tcp_ip ip = {.family = round % 2 ? 4 : 6};
        unsigned bits = ip.family == 4 ? 32 : 128;
        for (unsigned i = 0; i < bits / 8; i++)
            ip.bytes[i] = test_random(&seed);
        unsigned prefix = test_random(&seed) % (bits + 1), flipped = test_random(&seed) % bits;
        tcp_text bare = opal__tcp_text((tcp_addr){.ip = ip});
        char text[80];
        snprintf(text, sizeof text, "%s/%u", bare.text, prefix);
        tcp_range range = range_of(text);

        ip.bytes[flipped / 8] ^= 0x80 >> flipped % 8;
        if (opal__tcp_range_holds(&range, &ip) != (flipped >= prefix))
            ck_abort_msg("%s with bit %u flipped", text, flipped);
    }
    tcp_range all = range_of("0.0.0.0/0"), v6 = range_of("::");
    ck_assert(!opal__tcp_range_holds(&all, &v6.ip));
}
END_TEST

static char unmatched[256];

static opal_status choose(tcp_network *network, const char *include, const char *exclude) {
    static const char *const machine[][2] = {
        {"lo", "127.0.0.1/8"},        {"eth0", "10.1.0.5/16"},      {"eth0:1", "10.9.0.5/24"},
        {"ib0", "192.168.7.5/24"},    {"docker0", "172.17.0.1/16"}, {"eth0", "fd00::5/64"},
        {"unplugged0", "10.0.0.5/24"}};
    static tcp_local locals[OPAL_COUNT(machine)];
    for (size_t i = 0; i < OPAL_COUNT(machine); i++) {
        snprintf(locals[i].interface, sizeof locals[i].interface, "%s", machine[i][0]);
        locals[i].subnet = range_of(machine[i][1]);
        locals[i].has_carrier = strcmp(machine[i][0], "unplugged0") != 0;
    }
    *network = (tcp_network){.locals = locals, .count = OPAL_COUNT(machine)};
    *unmatched = '\0';
    return opal__tcp_network_choose(network, include, exclude, unmatched, sizeof unmatched);
}

static const char *const choices[][4] = {
    /* include, exclude, what is usable, what matched nothing */
    {"", "", "127.0.0.1 10.1.0.5 10.9.0.5 192.168.7.5 172.17.0.1 fd00::5 ", ""},
    {"ib0, eth0", "", "192.168.7.5 10.1.0.5 10.9.0.5 fd00::5 ", ""},
    {"eth0:1", "", "10.9.0.5 ", ""},
    {"fd00::/8,10.1.0.0/16,10.0.0.0/8", "", "fd00::5 10.1.0.5 10.9.0.5 10.0.0.5 ", ""},
    {"unplugged0,ib0", "", "192.168.7.5 10.0.0.5 ", ""},
    {"192.168.7.5", "", "192.168.7.5 ", ""},
    {"", "lo,docker0,::/0", "10.1.0.5 10.9.0.5 192.168.7.5 ", ""},
    {"eth0", "10.9.0.0/24", "10.1.0.5 fd00::5 ", ""},
    {"eth,ib0,ib1", "absent0,10.200.0.0/16", "192.168.7.5 ", "\"eth\", \"ib1\""},
};

START_TEST(settings_choose_and_order_the_addresses) {
    tcp_network network;
    ASSERT_OK(choose(&network, choices[_i][0], choices[_i][1]));
    char usable[256] = "";
    for (size_t i = 0; i < network.usable; i++) {
        tcp_text ip = opal__tcp_text((tcp_addr){.ip = network.locals[i].subnet.ip});
        opal__append(usable, sizeof usable, "%s ", ip.text);
    }
    ck_assert_str_eq(usable, choices[_i][2]);
    ck_assert_str_eq(unmatched, choices[_i][3]);
}
END_TEST

START_TEST(bad_settings_are_explained) {
    tcp_network network;
    ASSERT_REFUSED(opal__tcp_list_validate("ours", "eth0,10.1.0.0/40"), OPAL_ERR_SETTING,
                   "\"10.1.0.0/40\" in ours");
    ASSERT_REFUSED(opal__tcp_list_validate("ours", "10.1.0,lo"), OPAL_ERR_SETTING,
                   "\"10.1.0\" in ours");
    ASSERT_STATUS(choose(&network, "ib0", "192.168.0.0/16"), OPAL_ERR_SETTING);
    ASSERT_CONTAINS(opal_last_error(), "leave no interface; this machine has lo 127.0.0.1/8, eth0");
}
END_TEST

static const struct {
    const char *include, *peer[5];
    tcp_rank ranks[5];
} rankings[] = {
    {"", {"127.0.0.1", "10.1.0.5", "172.17.0.1"}, {TCP_LOOPBACK, TCP_SAME_SUBNET, TCP_SAME_SUBNET}},
    {"",
     {"127.0.0.1", "172.17.0.1", "10.2.0.6", "10.1.0.6", "fd00::6"},
     {TCP_ALSO_LOCAL, TCP_ALSO_LOCAL, TCP_ROUTED, TCP_SAME_SUBNET, TCP_SAME_SUBNET}},
    {"ib0",
     {"172.17.0.1", "fd00::6", "192.168.8.6"},
     {TCP_ALSO_LOCAL, TCP_NO_INTERFACE, TCP_ROUTED}},
    {"ib0", {"127.0.0.1"}, {TCP_NO_INTERFACE}},
    {"lo", {"10.1.0.6", "127.0.0.1"}, {TCP_NO_INTERFACE, TCP_ALSO_LOCAL}},
};

START_TEST(a_peers_addresses_are_ranked) {
    tcp_network network;
    ASSERT_OK(choose(&network, rankings[_i].include, ""));
    tcp_addr addrs[5] = {0};
    tcp_rank ranks[5];
    size_t count = 0;
    for (; count < OPAL_COUNT(addrs) && rankings[_i].peer[count]; count++)
        addrs[count].ip = range_of(rankings[_i].peer[count]).ip;
    opal__tcp_rank(&network, addrs, count, ranks);
    for (size_t i = 0; i < count; i++)
        ck_assert_msg(ranks[i] == rankings[_i].ranks[i], "%s ranks %d", rankings[_i].peer[i],
                      ranks[i]);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("tcp_network");
    TCase *group = test_group(suite, "network");
    tcase_add_test(group, malformed_ranges_are_refused);
    tcase_add_test(group, a_range_holds_what_shares_its_prefix);
    tcase_add_loop_test(group, settings_choose_and_order_the_addresses, 0, OPAL_COUNT(choices));
    tcase_add_test(group, bad_settings_are_explained);
    tcase_add_loop_test(group, a_peers_addresses_are_ranked, 0, OPAL_COUNT(rankings));
    return suite;
}
