/* The conformance suite of the shmem framework, which runs over every installed component, on
 * Windows too. What takes several processes or a staged fault is in the other segment* tests. */
#include "test/support/harness.h"

#include "opal/util/os.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MOST_COMPONENTS = 16, SIZE = 10000 };

static char components[MOST_COMPONENTS][64];

static opal_context *context_for(int component) {
    return TEST_CONTEXT("shmem", components[component]);
}

static void fill(const opal_segment *segment, uint64_t seed) {
    unsigned char *bytes = opal_segment_address(segment);
    for (size_t i = 0; i < opal_segment_size(segment); i++)
        bytes[i] = (unsigned char)test_random(&seed);
}

static bool holds(const opal_segment *segment, uint64_t seed) {
    const unsigned char *bytes = opal_segment_address(segment);
    for (size_t i = 0; i < opal_segment_size(segment); i++)
        if (bytes[i] != (unsigned char)test_random(&seed))
            return false;
    return true;
}

/* A name that no other run of this program is using. It has the greatest length allowed. */
static const char *own_name(char letter) {
    static char name[OPAL_SEGMENT_NAME_MAX + 1];
    snprintf(name, sizeof name, "Test_%c.-%056ld", letter, opal__os_process_id());
    return name;
}

/* ---- Every component ---- */

START_TEST(a_new_segment_is_aligned_zeros_of_its_size) {
    static const size_t sizes[] = {1, 4095, 4096, 4097, 65536, (1 << 20) + 1};
    opal_context *context = context_for(_i);
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        opal_segment *segment;
        ASSERT_OK(opal_segment_create(context, NULL, sizes[i], &segment));
        ck_assert_str_eq(opal_segment_component(segment), components[_i]);
        ck_assert_uint_eq(opal_segment_size(segment), sizes[i]);
        ck_assert_uint_eq(opal_segment_flags(segment), 0);
        const char *bytes = opal_segment_address(segment);
        ck_assert_uint_eq((uintptr_t)bytes % 4096, 0);
        ck_assert(bytes[0] == 0 && memcmp(bytes, bytes + 1, sizes[i] - 1) == 0);
        fill(segment, i);
        opal_segment_detach(segment);
    }
    opal_context_destroy(context);
    ck_assert_str_eq(test_log(), "");
}
END_TEST

START_TEST(a_reader_sees_writes_and_cannot_unlink) {
    opal_context *context = context_for(_i);
    opal_segment *writer, *reader;
    ASSERT_OK(opal_segment_create(context, NULL, SIZE, &writer));
    const opal_segment_descriptor *descriptor = opal_segment_describe(writer);
    ASSERT_OK(opal_segment_attach(context, descriptor, OPAL_SEGMENT_READ_ONLY, &reader));
    ck_assert_uint_eq(opal_segment_flags(reader), OPAL_SEGMENT_READ_ONLY);
    ck_assert(opal_segment_address(reader) != opal_segment_address(writer));
    ck_assert(memcmp(opal_segment_describe(reader), descriptor, sizeof *descriptor) == 0);
    fill(writer, 3);
    ck_assert(holds(reader, 3));
    ASSERT_STATUS(opal_segment_unlink(reader), OPAL_ERR_PERMISSION);
    opal_segment_detach(writer);
    opal_segment_detach(reader);
    opal_context_destroy(context);
}
END_TEST

START_TEST(segments_are_counted) {
    opal_context *context = context_for(_i);
    opal_segment *first, *second, *attached, *none;
    ASSERT_OK(opal_segment_create(context, NULL, SIZE, &first));
    ASSERT_OK(opal_segment_create(context, NULL, 7, &second));
    ASSERT_OK(opal_segment_attach(context, opal_segment_describe(first), 0, &attached));
    ck_assert_int_eq(test_counter(context, "shmem_base_segments"), 3);
    ck_assert_int_eq(test_counter(context, "shmem_base_mapped_bytes"), 2 * SIZE + 7);

    opal_segment_descriptor stale = *opal_segment_describe(first);
    opal_segment_detach(first);
    opal_segment_detach(attached);
    ASSERT_STATUS(opal_segment_attach(context, &stale, 0, &none), OPAL_ERR_NOT_FOUND);
    ASSERT_STATUS(opal_segment_open(context, own_name('n'), 0, &none), OPAL_ERR_NOT_FOUND);
    ASSERT_STATUS(opal_segment_create(context, NULL, 0, &none), OPAL_ERR_ARGUMENT);
    ck_assert_int_eq(test_counter(context, "shmem_base_segments"), 1);
    ck_assert_int_eq(test_counter(context, "shmem_base_mapped_bytes"), 7);
    ck_assert_int_eq(test_counter(context, "shmem_base_creates"), 2);
    ck_assert_int_eq(test_counter(context, "shmem_base_create_failures"), 1);
    ck_assert_int_eq(test_counter(context, "shmem_base_attaches"), 1);
    ck_assert_int_eq(test_counter(context, "shmem_base_attach_failures"), 2);
    opal_segment_detach(second);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_handle_outlives_its_context) {
    opal_context *context = context_for(_i);
    opal_segment *segment;
    ASSERT_OK(opal_segment_create(context, NULL, SIZE, &segment));
    opal_context_destroy(context);
    ck_assert_str_eq(opal_segment_component(segment), components[_i]);
    ASSERT_OK(opal_segment_unlink(segment));
    opal_segment_detach(segment);
}
END_TEST

START_TEST(an_unnamed_segment_is_shared_and_verified) {
    opal_context *context = context_for(_i);
    opal_segment *made, *other, *attached;
    int fd, other_fd;
    ASSERT_OK(opal_segment_create_unnamed(context, SIZE, &made, &fd));
    ASSERT_OK(opal_segment_create_unnamed(context, SIZE, &other, &other_fd));
    opal_segment_descriptor descriptor = *opal_segment_describe(made);
    ASSERT_REFUSED(opal_segment_attach(context, &descriptor, 0, &attached), OPAL_ERR_ARGUMENT,
                   "opal_segment_attach_unnamed");
    if (fd >= 0) {
        ASSERT_STATUS(opal_segment_attach_unnamed(context, &descriptor, other_fd, 0, &attached),
                      OPAL_ERR_NOT_FOUND);
        ASSERT_STATUS(opal_segment_attach_unnamed(context, &descriptor, -1, 0, &attached),
                      OPAL_ERR_ARGUMENT);
    }

    ASSERT_OK(opal_segment_unlink(made));
    ASSERT_OK(opal_segment_attach_unnamed(context, &descriptor, fd, 0, &attached));
    if (fd >= 0)
        ck_assert(close(fd) == 0 && close(other_fd) == 0);
    fill(made, 4);
    opal_segment_detach(made);
    ck_assert(holds(attached, 4));
    opal_segment_detach(attached);
    opal_segment_detach(other);
    opal_context_destroy(context);
}
END_TEST

/* The model: a transient segment can be attached exactly while it has a handle and was not
 * unlinked, and every handle sees what was last written. */
START_TEST(lifetimes_follow_the_model) {
    enum { SEGMENTS = 4, HANDLES = 3 };
    struct {
        opal_segment_descriptor descriptor;
        opal_segment *handles[HANDLES];
        int count;
        bool made, unlinked;
        uint64_t pattern;
    } model[SEGMENTS] = {0}, *one;
    opal_context *context = context_for(_i);
    uint64_t seed = 2026;
    for (int step = 0; step < 1500; step++) {
        one = &model[test_random(&seed) % SEGMENTS];
        unsigned action = test_random(&seed) % 8;
        opal_segment **next = &one->handles[one->count];
        if (!one->made || (action < 3 && one->count == 0)) {
            ASSERT_OK(opal_segment_create(context, NULL, 1 + test_random(&seed) % SIZE, next));
            one->descriptor = *opal_segment_describe(*next);
            one->made = true;
            one->unlinked = false;
            one->count = 1;
            fill(*next, one->pattern = seed);
        } else if (action < 4 && one->count < HANDLES) {
            bool there = one->count > 0 && !one->unlinked;
            ASSERT_STATUS(opal_segment_attach(context, &one->descriptor, 0, next),
                          there ? OPAL_OK : OPAL_ERR_NOT_FOUND);
            if (there) {
                one->count++;
                fill(*next, one->pattern = seed);
            } else {
                ASSERT_CONTAINS(opal_last_error(), "stale");
                ck_assert(*next == NULL);
            }
        } else if (one->count > 0) {
            opal_segment **chosen = &one->handles[test_random(&seed) % one->count];
            ck_assert(holds(*chosen, one->pattern));
            if (action == 4) {
                ASSERT_OK(opal_segment_unlink(*chosen));
                one->unlinked = true;
            } else {
                opal_segment_detach(*chosen);
                *chosen = one->handles[--one->count];
            }
        }
    }
    for (one = model; one < model + SEGMENTS; one++)
        while (one->count > 0)
            opal_segment_detach(one->handles[--one->count]);
    opal_context_destroy(context);
}
END_TEST

static opal_status create_persistent(opal_context *context, opal_segment **segment) {
    opal_status status = opal_segment_create(context, own_name('p'), SIZE, segment);
    if (status == OPAL_ERR_UNSUPPORTED) {
        test_skip("persistent segments", opal_last_error());
        ASSERT_STATUS(opal_segment_open(context, own_name('p'), 0, segment), OPAL_ERR_NOT_FOUND);
        opal_context_destroy(context);
    } else {
        ASSERT_OK(status);
    }
    return status;
}

START_TEST(a_persistent_segment_lasts_until_it_is_unlinked) {
    opal_context *context = context_for(_i);
    opal_segment *segment, *again;
    if (create_persistent(context, &segment))
        return;
    opal_segment_descriptor descriptor = *opal_segment_describe(segment);
    fill(segment, 5);
    opal_segment_detach(segment);
    opal_context_destroy(context);

    context = test_context(NULL); /* whichever component is best here, the name is one name */
    ASSERT_REFUSED(opal_segment_create(context, own_name('p'), 1, &again), OPAL_ERR_EXISTS,
                   own_name('p'));
    ASSERT_STATUS(opal_segment_open(context, own_name('P'), 0, &again), OPAL_ERR_NOT_FOUND);
    ASSERT_OK(opal_segment_attach(context, &descriptor, OPAL_SEGMENT_READ_ONLY, &again));
    ASSERT_OK(opal_segment_open(context, own_name('p'), 0, &segment));
    ck_assert(memcmp(opal_segment_describe(segment), &descriptor, sizeof descriptor) == 0);
    ck_assert_uint_eq(opal_segment_size(segment), SIZE);
    ASSERT_OK(opal_segment_unlink(segment));
    opal_segment_detach(segment);

    ASSERT_STATUS(opal_segment_open(context, own_name('p'), 0, &segment), OPAL_ERR_NOT_FOUND);
    ASSERT_STATUS(opal_segment_attach(context, &descriptor, 0, &segment), OPAL_ERR_NOT_FOUND);
    ck_assert(holds(again, 5));
    opal_segment_detach(again);
    opal_context_destroy(context);
}
END_TEST

START_TEST(a_name_that_is_used_again_is_another_segment) {
    opal_context *context = context_for(_i);
    opal_segment *old, *young, *attached;
    if (create_persistent(context, &old))
        return;
    ASSERT_OK(opal_segment_remove(context, own_name('p')));
    ASSERT_STATUS(opal_segment_remove(context, own_name('p')), OPAL_ERR_NOT_FOUND);
    ASSERT_OK(create_persistent(context, &young));
    ASSERT_STATUS(opal_segment_attach(context, opal_segment_describe(old), 0, &attached),
                  OPAL_ERR_NOT_FOUND);
    ASSERT_OK(opal_segment_unlink(old));
    ASSERT_OK(opal_segment_remove(context, own_name('p')));
    opal_segment_detach(old);
    opal_segment_detach(young);
    opal_context_destroy(context);
}
END_TEST

START_TEST(any_changed_bit_of_a_descriptor_is_refused) {
    opal_context *context = context_for(_i);
    opal_segment *segment, *attached;
    ASSERT_OK(opal_segment_create(context, NULL, SIZE, &segment));
    for (size_t bit = 0; bit < 8 * sizeof(opal_segment_descriptor); bit++) {
        opal_segment_descriptor changed = *opal_segment_describe(segment);
        changed.bytes[bit / 8] ^= 1 << bit % 8;
        bool in_version = bit / 8 == 4 || bit / 8 == 5;
        ASSERT_STATUS(opal_segment_attach(context, &changed, 0, &attached),
                      in_version ? OPAL_ERR_VERSION : OPAL_ERR_DAMAGED);
    }
    opal_segment_detach(segment);
    opal_context_destroy(context);
}
END_TEST

START_TEST(text_comes_back_whole_or_not_at_all) {
    opal_context *context = context_for(_i);
    opal_segment *segment;
    opal_segment_descriptor read;
    char text[OPAL_SEGMENT_TEXT_SIZE], typed[OPAL_SEGMENT_TEXT_SIZE + 8];
    ASSERT_OK(opal_segment_create(context, NULL, SIZE, &segment));
    ASSERT_OK(opal_segment_descriptor_format(opal_segment_describe(segment), text));
    ck_assert_uint_eq(strspn(text, "abcdefghijklmnopqrstuvwxyz0123456789-"), strlen(text));

    snprintf(typed, sizeof typed, " \t%s\r\n", text);
    for (char *c = typed; *c; c++)
        *c = (char)(*c >= 'a' ? *c - 'a' + 'A' : *c);
    ASSERT_OK(opal_segment_descriptor_parse(typed, &read));
    ck_assert(memcmp(&read, opal_segment_describe(segment), sizeof read) == 0);

    for (size_t i = strlen(text); i-- > 0;) {
        snprintf(typed, sizeof typed, "%s", text);
        typed[i] = 'z';
        ASSERT_STATUS(opal_segment_descriptor_parse(typed, &read), OPAL_ERR_DAMAGED);
        typed[i] = '\0';
        ASSERT_STATUS(opal_segment_descriptor_parse(typed, &read), OPAL_ERR_DAMAGED);
    }
    ck_assert(memcmp(&read, opal_segment_describe(segment), sizeof read) == 0);
    opal_segment_detach(segment);
    opal_context_destroy(context);
}
END_TEST

START_TEST(too_much_is_refused_with_its_size) {
    opal_context *context = context_for(_i);
    opal_segment *segment;
    ASSERT_STATUS(opal_segment_create(context, NULL, (size_t)1 << 50, &segment), OPAL_ERR_NO_SPACE);
    ASSERT_CONTAINS(opal_last_error(), "1125899906842624 bytes");
    ASSERT_CONTAINS(opal_last_error(), components[_i]);
    ck_assert(segment == NULL);
    opal_context_destroy(context);
}
END_TEST

static void *churn(void *context) {
    for (uint64_t i = 0; i < 100; i++) {
        opal_segment *made, *attached = NULL;
        if (opal_segment_create(context, NULL, 100, &made))
            return context;
        fill(made, i);
        bool right = !opal_segment_attach(context, opal_segment_describe(made), 0, &attached) &&
                     holds(attached, i);
        opal_segment_detach(made);
        opal_segment_detach(attached);
        if (!right)
            return context;
    }
    return NULL;
}

START_TEST(threads_share_a_context) {
    opal_context *context = context_for(_i);
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        ck_assert_int_eq(pthread_create(&threads[i], NULL, churn, context), 0);
    for (int i = 0; i < 4; i++) {
        void *failed;
        ck_assert_int_eq(pthread_join(threads[i], &failed), 0);
        ck_assert(!failed);
    }
    opal_context_destroy(context);
}
END_TEST

/* ---- The front end alone ---- */

START_TEST(bad_arguments_are_errors) {
    opal_context *context = test_context(NULL);
    opal_segment *segment;
    opal_segment_descriptor zeros = {{0}};
    char text[OPAL_SEGMENT_TEXT_SIZE], too_long[OPAL_SEGMENT_NAME_MAX + 2];
    snprintf(too_long, sizeof too_long, "%sx", own_name('a'));
    const char *const names[] = {"", "a/b", "../a", "a b", "a\n", "\xc3\xa9", too_long};
    for (size_t i = 0; i < sizeof names / sizeof *names; i++) {
        ASSERT_STATUS(opal_segment_create(context, names[i], 1, &segment), OPAL_ERR_ARGUMENT);
        ASSERT_STATUS(opal_segment_open(context, names[i], 0, &segment), OPAL_ERR_ARGUMENT);
        ASSERT_STATUS(opal_segment_remove(context, names[i]), OPAL_ERR_ARGUMENT);
    }
    ASSERT_STATUS(opal_segment_open(context, NULL, 0, &segment), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_segment_create(context, NULL, 0, &segment), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_segment_create(context, NULL, SIZE_MAX, &segment), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_segment_create(NULL, NULL, 1, &segment), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_segment_create(context, NULL, 1, NULL), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_segment_create_unnamed(context, 1, &segment, NULL), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_segment_attach(context, NULL, 0, &segment), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_segment_attach(context, &zeros, 2, &segment), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_segment_attach(context, &zeros, 0, &segment), OPAL_ERR_DAMAGED);
    ASSERT_STATUS(opal_segment_descriptor_format(&zeros, text), OPAL_ERR_DAMAGED);
    ASSERT_STATUS(opal_segment_descriptor_parse(NULL, &zeros), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_segment_unlink(NULL), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_segment_list(context, NULL, NULL), OPAL_ERR_ARGUMENT);
    ASSERT_STATUS(opal_segment_reclaim(NULL, NULL), OPAL_ERR_ARGUMENT);
    opal_segment_detach(NULL);
    opal_context_destroy(context);
}
END_TEST

static int find_components(void) {
    opal_description *description = test_installation("shmem");
    int count = 0;
    for (const opal_framework_info *at = description->frameworks; at; at = at->next)
        for (const opal_component_info *one = at->components; one; one = one->next)
            if (!one->shadowed_by && count < MOST_COMPONENTS)
                snprintf(components[count++], sizeof *components, "%s", one->name);
    opal_description_destroy(description);
    return count;
}

Suite *test_suite(void) {
    int count = find_components();
    if (count == 0) {
        fprintf(stderr, "no shmem component was found: %s\n", opal_last_error());
        exit(EXIT_FAILURE);
    }

    Suite *suite = suite_create("segment");
    TCase *group = test_group(suite, "conformance");
    tcase_add_loop_test(group, a_new_segment_is_aligned_zeros_of_its_size, 0, count);
    tcase_add_loop_test(group, a_reader_sees_writes_and_cannot_unlink, 0, count);
    tcase_add_loop_test(group, segments_are_counted, 0, count);
    tcase_add_loop_test(group, a_handle_outlives_its_context, 0, count);
    tcase_add_loop_test(group, an_unnamed_segment_is_shared_and_verified, 0, count);
    tcase_add_loop_test(group, lifetimes_follow_the_model, 0, count);
    tcase_add_loop_test(group, a_persistent_segment_lasts_until_it_is_unlinked, 0, count);
    tcase_add_loop_test(group, a_name_that_is_used_again_is_another_segment, 0, count);
    tcase_add_loop_test(group, any_changed_bit_of_a_descriptor_is_refused, 0, count);
    tcase_add_loop_test(group, text_comes_back_whole_or_not_at_all, 0, count);
    tcase_add_loop_test(group, too_much_is_refused_with_its_size, 0, count);
    tcase_add_loop_test(group, threads_share_a_context, 0, count);
    tcase_add_test(group, bad_arguments_are_errors);
    return suite;
}
