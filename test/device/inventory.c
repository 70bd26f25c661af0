/* Merging, queries and the stored form of an inventory, from drivers that each test makes up. */
#include "mca/device/block.h"
#include "opal/util/list.h"
#include "test/support/harness.h"

#include <opal/device_component.h>

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

enum { DRIVERS = 3 };

/* What the made-up driver of that number reports. */
typedef void script_fn(opal_device_report *report, int driver);
static script_fn *script;

static opal_status probe(opal_module *module, const opal_device_request *request,
                         opal_device_report *report) {
    ck_assert(request->kinds);
    script(report, *module->name - '0');
    return OPAL_OK;
}

static opal_status init(opal_component *self) {
    static const opal_device_ops ops = {.probe = probe};
    for (char name[] = "0"; *name < '0' + DRIVERS; ++*name)
        ASSERT_OK(opal_module_add(self, name, &ops, sizeof ops, NULL));
    return OPAL_OK;
}

OPAL_COMPONENT(device, scripted, OPAL_DEVICE_ABI, "1.0.0", 50, 0, "Made-up drivers", OPAL_NO_PARAMS,
               .init = init);

static opal_status try_script(script_fn *drivers, unsigned kinds, opal_inventory **inventory) {
    script = drivers;
    opal_context *context = TEST_CONTEXT("device", "scripted", "device_base_isolate", "false");
    ASSERT_OK(opal_context_declare(context, OPAL_DECLARATION(device, scripted)));
    opal_inventory_options options = {.size = sizeof options, .kinds = kinds};
    opal_status status = opal_inventory_discover(context, &options, inventory);
    opal_context_destroy(context);
    return status;
}

static opal_inventory *run_script(script_fn *drivers, unsigned kinds) {
    opal_inventory *inventory;
    ASSERT_OK(try_script(drivers, kinds, &inventory));
    return inventory;
}

static void add_gpu(opal_device_report *report, const char *label, const char *uuid,
                    const char *address) {
    opal_device_report_add(report, OPAL_DEVICE_GPU, OPAL_DEVICE_NO_PARENT);
    opal_device_report_text(report, "name", "all have this name");
    opal_device_report_text(report, "label", label);
    opal_device_report_text(report, "uuid", uuid);
    opal_device_report_text(report, "pci_address", address);
}

/* The labels of each entry's views, with a blank between entries. */
static void assert_groups(script_fn *drivers, const char *expected) {
    opal_inventory *inventory = run_script(drivers, 0);
    char groups[64] = "", *end = groups;
    const opal_device *entry, *view;
    for (size_t i = 0; (entry = opal_inventory_at(inventory, i)); i++)
        for (size_t j = 0; (view = opal_device_view(entry, j)); j++)
            end += sprintf(end, "%s%s", i && !j ? " " : "", opal_device_text(view, "label"));
    ck_assert_str_eq(groups, expected);
    opal_inventory_destroy(inventory);
}

static uint64_t number_of(const opal_device *device, const char *name) {
    uint64_t number = 0;
    ck_assert_msg(opal_device_number(device, name, &number), "%s is unknown", name);
    return number;
}

/* ---- Merging ---- */

static void bridged(opal_device_report *report, int driver) {
    const char *labels[] = {"a", "b", "c"}, *uuids[] = {"AB", NULL, "ab"};
    add_gpu(report, labels[driver], uuids[driver], driver ? "0000:3b:00.0" : NULL);
}

START_TEST(a_view_with_both_ids_joins_two_with_one) {
    assert_groups(bridged, "abc");
}
END_TEST

static void anonymous(opal_device_report *report, int driver) {
    add_gpu(report, (const char *[]){"a", "b", "c"}[driver], "0000-0000", "3b:00.0");
}

START_TEST(names_zeros_and_partial_addresses_join_nothing) {
    assert_groups(anonymous, "a b c");
}
END_TEST

static void partitioned(opal_device_report *report, int driver) {
    if (driver == 0) {
        add_gpu(report, "a", "1", "0000:3b:00.0");
        add_gpu(report, "b", "2", "0000:3b:00.0");
    } else if (driver == 1) {
        add_gpu(report, "B", "2", "0000:3b:00.0");
    } else {
        add_gpu(report, "p", NULL, "0000:3b:00.0");
        opal_device_report_text(report, "cpus", "0-3");
    }
}

START_TEST(partitions_stay_apart_and_share_their_place) {
    assert_groups(partitioned, "ap bBp");
}
END_TEST

static void scattered(opal_device_report *report, int driver) {
    if (driver)
        return;
    add_gpu(report, "e", NULL, NULL);
    add_gpu(report, "d", NULL, "10000:01:00.0");
    add_gpu(report, "f", NULL, NULL);
    add_gpu(report, "c", NULL, "2000:01:00.0");
    add_gpu(report, "b", NULL, "0000:B0:00.0");
    add_gpu(report, "a", NULL, "0000:a0:00.0");
}

START_TEST(devices_are_in_the_order_of_their_addresses) {
    assert_groups(scattered, "a b c d e f");
}
END_TEST

/*
 * The model: each driver sees some of the real devices, in any order, and reports some of their
 * ids. Two views are of one entry if and only if a chain of equal ids links them.
 */
enum { REAL = 6, BY_UUID = 1, BY_ADDRESS = 2, UNSEEN = 4 };
static unsigned told[DRIVERS][REAL], rotation[DRIVERS];

static void modelled(opal_device_report *report, int driver) {
    for (unsigned i = 0; i < REAL; i++) {
        unsigned real = (i + rotation[driver]) % REAL, ids = told[driver][real];
        if (ids == UNSEEN)
            continue;
        char uuid[16], address[16];
        snprintf(uuid, sizeof uuid, "f%u", real);
        snprintf(address, sizeof address, "%04x:3b:00.0", real);
        add_gpu(report, "", ids & BY_UUID ? uuid : NULL, ids & BY_ADDRESS ? address : NULL);
        opal_device_report_number(report, "real", true, real);
        opal_device_report_number(report, "driver", true, (uint64_t)driver);
    }
}

static bool model_joins(unsigned real, int a, int b) {
    bool bridge = false;
    for (int driver = 0; driver < DRIVERS; driver++)
        bridge |= told[driver][real] == (BY_UUID | BY_ADDRESS);
    return a == b || told[a][real] & told[b][real] || (bridge && told[a][real] && told[b][real]);
}

static void compare_with_model(const opal_inventory *inventory) {
    const opal_device *found[DRIVERS][REAL] = {{NULL}}, *entry = NULL, *view;
    while ((entry = opal_inventory_next(inventory, entry, 0, NULL)))
        for (size_t i = 0; (view = opal_device_view(entry, i)); i++) {
            uint64_t real = number_of(view, "real"), driver = number_of(view, "driver");
            ck_assert_uint_eq(real, number_of(entry, "real"));
            ck_assert(!i || driver > number_of(opal_device_view(entry, i - 1), "driver"));
            ck_assert_ptr_null(found[driver][real]);
            found[driver][real] = entry;
        }
    for (unsigned real = 0; real < REAL; real++)
        for (int a = 0; a < DRIVERS; a++) {
            ck_assert((found[a][real] == NULL) == (told[a][real] == UNSEEN));
            for (int b = 0; found[a][real] && b < DRIVERS; b++)
                ck_assert(!found[b][real] ||
                          (found[a][real] == found[b][real]) == model_joins(real, a, b));
        }
}

START_TEST(merging_agrees_with_a_model) {
    uint64_t seed = 7;
    for (int round = 0; round < 200; round++) {
        for (int driver = 0; driver < DRIVERS; driver++) {
            rotation[driver] = test_random(&seed) % REAL;
            for (int real = 0; real < REAL; real++)
                told[driver][real] = test_random(&seed) % (real ? UNSEEN + 1 : UNSEEN);
        }
        opal_inventory *inventory = run_script(modelled, 0);
        compare_with_model(inventory);
        opal_inventory_destroy(inventory);
    }
}
END_TEST

/* The model for AMD's locations. Each of two domains may have a GPU at 3b:00.0, with some visible
 * partitions. Driver 0 tells the domain and driver 1 does not; driver 2 sees the bus. */
enum { DOMAINS = 2, PARTITIONS = 3, ABSENT = 1 << PARTITIONS };
static unsigned visible[DOMAINS];

static void located(opal_device_report *report, int driver) {
    for (unsigned domain = 0; domain < DOMAINS; domain++)
        for (unsigned partition = 0; visible[domain] != ABSENT && partition < PARTITIONS;
             partition++) {
            char text[16];
            snprintf(text, sizeof text, "%04x:3b:00.%u", domain, partition);
            if (driver == 2 ? partition : !(visible[domain] >> partition & 1))
                continue;
            add_gpu(report, "", NULL, driver == 2 ? text : NULL);
            if (driver == 2) {
                opal_device_report_number(report, "numa_node", true, domain);
                continue;
            }
            opal_device_report_text(report, "pci_location", text + (driver ? 5 : 0));
            opal_device_report_number(report, driver ? "vague" : "exact", true,
                                      domain * PARTITIONS + partition);
        }
}

START_TEST(a_location_joins_only_what_it_must_be) {
    visible[0] = (unsigned)_i / (ABSENT + 1);
    visible[1] = (unsigned)_i % (ABSENT + 1);
    bool ambiguous = visible[0] != ABSENT && visible[1] != ABSENT;
    opal_inventory *inventory = run_script(located, 0);
    unsigned found[DOMAINS] = {0};
    for (const opal_device *gpu = NULL; (gpu = opal_inventory_next(inventory, gpu, 0, NULL));) {
        uint64_t exact = 0, vague = 0, partition = 0;
        bool has_vague = opal_device_number(gpu, "vague", &vague);
        if (!opal_device_number(gpu, "exact", &exact)) {
            ck_assert(!has_vague || (ambiguous && !opal_device_text(gpu, "pci_address")));
            continue;
        }
        ck_assert(ambiguous ? !has_vague : has_vague && vague == exact);
        ck_assert_uint_eq(number_of(gpu, "numa_node"), exact / PARTITIONS);
        ck_assert_str_eq(opal_device_text(gpu, "pci_address"),
                         exact / PARTITIONS ? "0001:3b:00.0" : "0000:3b:00.0");
        opal_device_number(gpu, "partition", &partition);
        ck_assert_uint_eq(partition, exact % PARTITIONS);
        found[exact / PARTITIONS] |= 1U << partition;
    }
    ck_assert(found[0] == visible[0] % ABSENT && found[1] == visible[1] % ABSENT);
    opal_inventory_destroy(inventory);
}
END_TEST

/* ---- Attributes ---- */

static void reticent(opal_device_report *report, int driver) {
    add_gpu(report, "", "1", NULL);
    opal_device_report_number(report, "memory_bytes", driver > 0, UINT64_MAX - driver);
    opal_device_report_number(report, "clock_mhz", false, 5);
    opal_device_report_flag(report, "ecc", true, false);
}

START_TEST(unknown_is_not_zero_and_the_next_view_answers) {
    opal_inventory *inventory = run_script(reticent, 0);
    const opal_device *gpu = opal_inventory_at(inventory, 0);
    uint64_t number = 42;
    ck_assert(!opal_device_number(gpu, "clock_mhz", &number));
    ck_assert(!opal_device_number(gpu, "name", &number));
    ck_assert(!opal_device_number(opal_device_view(gpu, 0), "memory_bytes", &number));
    ck_assert_uint_eq(number, 42);
    ck_assert_uint_eq(number_of(gpu, "memory_bytes"), UINT64_MAX - 1);
    ck_assert_uint_eq(number_of(gpu, "ecc"), 0);
    ck_assert_ptr_null(opal_device_text(gpu, "ecc"));
    ck_assert_str_eq(opal_device_text(gpu, "api"), "scripted");
    ck_assert_ptr_null(opal_device_view(opal_device_view(gpu, 2), 0));
    opal_inventory_destroy(inventory);
}
END_TEST

static int mistake;
static const char *const complaints[] = {"before adding", "a-z, 0-9", "no kind",
                                         "not earlier",   "no value", "16 MiB"};

static void mistaken(opal_device_report *report, int driver) {
    static char huge[OPAL_INVENTORY_LIMIT];
    if (driver == 1 && mistake == 0)
        opal_device_report_text(report, "name", "early");
    add_gpu(report, driver == 1 ? "bad" : "good", NULL, NULL);
    if (driver != 1)
        return;
    if (mistake == 1)
        opal_device_report_text(report, "a:b", "");
    if (mistake == 2)
        opal_device_report_add(report, OPAL_DEVICE_COMPUTE, OPAL_DEVICE_NO_PARENT);
    if (mistake == 3)
        opal_device_report_add(report, OPAL_DEVICE_CORE, 1);
    if (mistake == 4)
        opal_device_report_set(report, &(opal_attribute){"name", OPAL_ATTRIBUTE_TEXT, NULL, 0});
    if (mistake == 5)
        opal_device_report_text(report, "name", memset(huge, 'x', sizeof huge - 1));
}

START_TEST(a_components_mistake_costs_only_its_report) {
    mistake = _i;
    assert_groups(mistaken, "good good");
    const char *log = test_log();
    ASSERT_CONTAINS(log, complaints[_i]);
}
END_TEST

static void silent(opal_device_report *report, int driver) {
    (void)report;
    (void)driver;
}

START_TEST(bad_calls_and_no_survivor_are_errors) {
    opal_inventory *inventory;
    ASSERT_REFUSED(try_script(silent, 0, &inventory), OPAL_ERR_NOT_FOUND,
                   "scripted declined (no device: ");
    ck_assert_ptr_null(inventory);
    ck_assert_str_eq(test_log(), "");
    ASSERT_STATUS(try_script(silent, 1U << 20, &inventory), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_inventory_discover(NULL, NULL, &inventory), OPAL_ERR_ARGUMENT);
}
END_TEST

/* ---- A stored inventory: the mock drivers on the machine of two_packages.xml ---- */

static uint64_t sample[4096];
static size_t sample_size;

static const opal_inventory *read_sample(void) {
    sample_size = test_read(sample, sizeof sample, "%s/test/device/samples/inventory-v1.bin",
                            getenv("SOURCE"));
    const opal_inventory *inventory;
    ASSERT_OK(opal_inventory_attach(sample, sample_size, &inventory));
    return inventory;
}

static const char *address_of(const opal_device *device) {
    return device ? opal_device_text(device, "pci_address") : "none";
}

START_TEST(the_first_format_still_opens) {
    const opal_inventory *inventory = read_sample();
    ck_assert_uint_eq(opal_inventory_size(inventory), sample_size);
    ck_assert_str_eq(opal_device_text(opal_inventory_at(inventory, 0), "allowed_cpus"), "0-6");
    const opal_device *gpu = opal_inventory_next(inventory, NULL, OPAL_DEVICE_GPU, "cl_khr_fp64");
    ck_assert_str_eq(address_of(gpu), "0001:3b:00.0");
    ck_assert_str_eq(opal_device_text(gpu, "uuid"), "10111213-1415-1617-1819-1a1b1c1d1e1f");
    ck_assert_uint_eq(number_of(gpu, "memory_bytes"), UINT64_C(80) << 30);
    ck_assert_uint_eq(number_of(opal_device_view(gpu, 1), "compute_units"), 7);
    ck_assert_str_eq(opal_device_text(opal_device_view(gpu, 2), "api"), "hwloc");
    ck_assert_uint_eq(opal_device_kind(opal_device_parent(gpu)), OPAL_DEVICE_NUMA);
    ck_assert_uint_eq(number_of(opal_device_parent(gpu), "numa_node"), 3);
    ck_assert_ptr_eq(opal_inventory_at(inventory, opal_device_index(gpu)), gpu);

    ck_assert_str_eq(address_of(opal_inventory_next(inventory, NULL, OPAL_DEVICE_GPU, "hsa")),
                     "0000:c1:02.1");
    ck_assert_ptr_null(opal_inventory_next(inventory, gpu, 0, "cl_khr_fp64"));
    ck_assert_ptr_null(opal_inventory_next(inventory, NULL, 0, "cl_khr_fp"));
    ck_assert_ptr_null(opal_inventory_next(inventory, NULL, 0, ""));
}
END_TEST

START_TEST(the_nearest_device_is_local_or_fewest_hops_away) {
    const opal_inventory *inventory = read_sample();
    static const char *const nearest[] = {"0000:3b:00.0", "0000:3b:00.0", "0000:c1:02.1",
                                          "0001:3b:00.0"};
    for (unsigned cpu = 0; cpu < 8; cpu++) {
        /* The HSA mock's CPU comes first, but its place is unknown. */
        ck_assert_str_eq(
            address_of(opal_inventory_nearest(inventory, cpu, OPAL_DEVICE_COMPUTE, NULL)),
            nearest[cpu / 2]);
        const opal_device *part = opal_inventory_nearest(inventory, cpu, 0, NULL);
        ck_assert_uint_eq(opal_device_kind(part), OPAL_DEVICE_THREAD);
        ck_assert_uint_eq(number_of(part, "os_index"), cpu);
    }
    ck_assert_str_eq(address_of(opal_inventory_nearest(inventory, 0, 0, "cl_khr_fp64")),
                     "0001:3b:00.0");
    ck_assert_ptr_nonnull(opal_inventory_nearest(inventory, 999, OPAL_DEVICE_NETWORK, NULL));
    ck_assert_ptr_null(opal_inventory_nearest(inventory, 0, OPAL_DEVICE_ACCELERATOR, NULL));
}
END_TEST

static void distant(opal_device_report *report, int driver) {
    if (driver)
        return;
    size_t machine = opal_device_report_add(report, OPAL_DEVICE_MACHINE, OPAL_DEVICE_NO_PARENT);
    size_t package = opal_device_report_add(report, OPAL_DEVICE_PACKAGE, machine);
    opal_device_report_add(report, OPAL_DEVICE_NUMA, package);
    opal_device_report_text(report, "cpus", "0,4-5");
    opal_device_report_number(report, "distance_1", true, 30);
    opal_device_report_number(report, "distance_2", true, 20);
    for (uint64_t node = 1; node <= 3; node++) {
        add_gpu(report, "", NULL, NULL);
        opal_device_report_text(report, "cpus", "1-3");
        opal_device_report_number(report, "numa_node", true, node);
    }
}

START_TEST(distance_decides_between_remote_devices) {
    opal_inventory *inventory = run_script(distant, 0);
    const opal_device *gpu = opal_inventory_nearest(inventory, 5, OPAL_DEVICE_GPU, NULL);
    ck_assert_uint_eq(number_of(gpu, "numa_node"), 2);
    opal_inventory_destroy(inventory);
}
END_TEST

START_TEST(kinds_left_out_pass_their_children_up) {
    opal_inventory *inventory = run_script(distant, OPAL_DEVICE_MACHINE | OPAL_DEVICE_NUMA);
    ck_assert_ptr_eq(opal_device_parent(opal_inventory_at(inventory, 1)),
                     opal_inventory_at(inventory, 0));
    ck_assert_ptr_null(opal_inventory_at(inventory, 2));
    opal_inventory_destroy(inventory);

    inventory = run_script(distant, OPAL_DEVICE_NETWORK);
    const opal_inventory *empty;
    ASSERT_OK(opal_inventory_attach(inventory, opal_inventory_size(inventory), &empty));
    ck_assert_ptr_null(opal_inventory_at(empty, 0));
    opal_inventory_destroy(inventory);
}
END_TEST

START_TEST(every_changed_byte_and_every_cut_is_refused) {
    const opal_inventory *inventory = read_sample();
    unsigned char *bytes = (unsigned char *)sample;
    size_t accepted = 0;
    for (size_t at = 0; at < sample_size; at++) {
        accepted += opal_inventory_attach(sample, at, &inventory) != OPAL_ERR_DAMAGED;
        bytes[at] ^= 1 << at % 8;
        accepted += opal_inventory_attach(sample, sample_size, &inventory) !=
                    (at / 4 == 1 ? OPAL_ERR_VERSION : OPAL_ERR_DAMAGED);
        bytes[at] ^= 1 << at % 8;
    }
    ck_assert_uint_eq(accepted, 0);
    ck_assert_ptr_null(inventory);
    ASSERT_STATUS(opal_inventory_attach(bytes + 1, 100, &inventory), OPAL_ERR_ARGUMENT);
}
END_TEST

START_TEST(a_wild_number_is_refused_even_under_a_good_checksum) {
    opal_inventory *block = (opal_inventory *)read_sample();
    size_t records = opal__get32(block->entries) + opal__get32(block->views), accepted = 0;
    const opal_inventory *inventory;
    /* Each word of the header and the records, and the first attribute, which is a text. */
    size_t end = sizeof *block + records * sizeof(opal_device) + sizeof(opal__stored_attribute);
    for (size_t at = offsetof(opal_inventory, size); at < end; at += 4) {
        char *word = (char *)sample + at;
        uint32_t kept = opal__get32(word);
        opal__put32(word, UINT32_MAX - 1);
        opal__put64(block->checksum, opal__block_checksum(block, sample_size));
        accepted += opal_inventory_attach(sample, sample_size, &inventory) != OPAL_ERR_DAMAGED;
        opal__put32(word, kept);
    }
    ck_assert_uint_eq(accepted, 0);
}
END_TEST

/* ---- Publishing ---- */

enum { SLOTS = 200 };
static uint64_t slots[SLOTS][OPAL_COUNT(sample)];
static _Atomic int awaited = -1;

static void *publish_each(void *inventory) {
    for (int i = 0; i < SLOTS; i++) {
        while (awaited < i)
            sched_yield();
        ASSERT_OK(opal_inventory_publish(inventory, slots[i], sizeof slots[i]));
    }
    return NULL;
}

START_TEST(a_reader_sees_all_or_nothing) {
    pthread_t writer;
    ck_assert(!pthread_create(&writer, NULL, publish_each, (void *)read_sample()));
    for (int i = 0; i < SLOTS; i++) {
        const opal_inventory *seen;
        ASSERT_STATUS(opal_inventory_attach(slots[i], sizeof slots[i], &seen), OPAL_AGAIN);
        awaited = i;
        opal_status status;
        for (unsigned tries = 1;
             (status = opal_inventory_attach(slots[i], sizeof slots[i], &seen)) == OPAL_AGAIN;)
            if (tries++ % 64 == 0)
                sched_yield();
        ASSERT_OK(status);
    }
    pthread_join(writer, NULL);
}
END_TEST

START_TEST(publishing_overwrites_nothing) {
    const opal_inventory *inventory = read_sample();
    static uint64_t memory[OPAL_COUNT(sample)];
    ASSERT_STATUS(opal_inventory_publish(inventory, memory, sample_size - 1), OPAL_ERR_NO_SPACE);
    ASSERT_OK(opal_inventory_publish(inventory, memory, sample_size));
    ASSERT_STATUS(opal_inventory_publish(inventory, memory, sample_size), OPAL_ERR_EXISTS);
    ck_assert_mem_eq(memory, sample, sizeof sample);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("inventory");
    TCase *group = test_group(suite, "inventory");
    tcase_add_test(group, a_view_with_both_ids_joins_two_with_one);
    tcase_add_test(group, names_zeros_and_partial_addresses_join_nothing);
    tcase_add_test(group, partitions_stay_apart_and_share_their_place);
    tcase_add_test(group, devices_are_in_the_order_of_their_addresses);
    tcase_add_test(group, merging_agrees_with_a_model);
    /* Every machine but the last, which has no GPU. */
    tcase_add_loop_test(group, a_location_joins_only_what_it_must_be, 0,
                        (ABSENT + 1) * (ABSENT + 1) - 1);
    tcase_add_test(group, unknown_is_not_zero_and_the_next_view_answers);
    tcase_add_loop_test(group, a_components_mistake_costs_only_its_report, 0,
                        OPAL_COUNT(complaints));
    tcase_add_test(group, bad_calls_and_no_survivor_are_errors);
    tcase_add_test(group, the_first_format_still_opens);
    tcase_add_test(group, the_nearest_device_is_local_or_fewest_hops_away);
    tcase_add_test(group, distance_decides_between_remote_devices);
    tcase_add_test(group, kinds_left_out_pass_their_children_up);
    tcase_add_test(group, every_changed_byte_and_every_cut_is_refused);
    tcase_add_test(group, a_wild_number_is_refused_even_under_a_good_checksum);
    tcase_add_test(group, a_reader_sees_all_or_nothing);
    tcase_add_test(group, publishing_overwrites_nothing);
    return suite;
}
