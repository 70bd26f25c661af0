/* The hash table against a model that marks an array. */
#include "opal/util/map.h"

#include "test/support/harness.h"

enum { KEYS = 5000, STEPS = 100000 };

static opal__map_node nodes[KEYS];
static bool present[KEYS];

static void release(opal__map_node *node) {
    ck_assert(present[node - nodes]);
    present[node - nodes] = false;
}

static size_t longest_chain(const opal__map *map) {
    size_t longest = 0;
    for (size_t bucket = 0; bucket <= map->mask; bucket++) {
        size_t length = 0;
        for (const opal__map_node *node = map->buckets[bucket]; node; node = node->next)
            length++;
        longest = length > longest ? length : longest;
    }
    return longest;
}

/* The keys go in steps of a power of two. */
START_TEST(it_agrees_with_the_model) {
    opal__map map = {0};
    uint64_t seed = (uint64_t)_i;
    for (int step = 0; step < STEPS; step++) {
        size_t i = test_random(&seed) % KEYS;
        uint64_t key = (uint64_t)i << 6 * _i;
        if (opal__map_find(&map, key) != (present[i] ? &nodes[i] : NULL))
            ck_abort_msg("step %d gave the wrong node", step);
        if (present[i])
            opal__map_remove(&map, &nodes[i]);
        else
            opal__map_add(&map, &nodes[i], key);
        present[i] = !present[i];
    }
    ck_assert_uint_le(longest_chain(&map), 10);
    opal__map_clear(&map, release);
    ck_assert_ptr_null(memchr(present, true, sizeof present));
    ck_assert_ptr_null(opal__map_find(&map, 0));
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("map");
    tcase_add_loop_test(test_group(suite, "model"), it_agrees_with_the_model, 0, 9);
    return suite;
}
