/* The copy of the message paths against memcpy(), at any length and alignment. */
#include "test/support.h"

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
        if (_i % 2)
            opal__copy(to + target, from + source, length);
        else
            opal__copy_wide(to + target, from + source, length);
        memcpy(model + target, from + source, length);
        if (memcmp(to, model, sizeof to) != 0)
            ck_abort_msg("%zu bytes from offset %zu to offset %zu", length, source, target);
    }
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("copy");
    tcase_add_loop_test(test_group(suite, "model"), a_copy_changes_its_bytes_and_no_others, 0, 4);
    return suite;
}
