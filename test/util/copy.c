/* The copy of the message paths against memcpy(), at any length and alignment. */
#include "test/support/harness.h"

#include "opal/util/fast.h"

enum { LONGEST = 2 * OPAL_WIDE_MOST, SLACK = 256, COPIES = 2000 };

START_TEST(a_copy_changes_its_bytes_and_no_others) {
    static unsigned char from[LONGEST + SLACK], to[LONGEST + SLACK], model[LONGEST + SLACK];
    uint64_t seed = (uint64_t)_i;
    for (size_t i = 0; i < sizeof from; i++)
        from[i] = (unsigned char)test_random(&seed);
    for (size_t i = 0; i < COPIES; i++) {
        size_t length = i < COPIES / 2 ? i : test_random(&seed) % LONGEST;
        size_t source = test_random(&seed) % SLACK, target = test_random(&seed) % SLACK;
        target =
            i % 2 ? target : target / OPAL_CACHE_LINE * OPAL_CACHE_LINE + source % OPAL_CACHE_LINE;
        if (_i > OPAL__COPY_PAST_CACHE)
            opal__copy(to + target, from + source, length);
        else
            opal__copy_by(_i, to + target, from + source, length);
        memcpy(model + target, from + source, length);
        if (memcmp(to, model, sizeof to) != 0)
            ck_abort_msg("%zu bytes from offset %zu to offset %zu", length, source, target);
    }
}
END_TEST

START_TEST(aliasing_is_1_to_31_bytes_further_into_a_page) {
    static const uintptr_t pages[] = {0, 4096, 1 << 30, UINTPTR_MAX - 2 * 4096 + 1};
    for (uintptr_t from = 0; from < 4096; from += 4095 / 5)
        for (uintptr_t further = 0; further < 4096; further++)
            if (opal__aliases_4k(pages[_i / 4] + from + further, pages[_i % 4] + from) !=
                (further >= 1 && further <= 31))
                ck_abort_msg("%zu bytes further than %zu", (size_t)further, (size_t)from);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("copy");
    TCase *group = test_group(suite, "model");
    tcase_add_loop_test(group, a_copy_changes_its_bytes_and_no_others, 0,
                        OPAL__COPY_PAST_CACHE + 3);
    tcase_add_loop_test(group, aliasing_is_1_to_31_bytes_further_into_a_page, 0, 16);
    return suite;
}
