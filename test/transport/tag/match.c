/* The matching queues against a model that searches an array from its start. */
#include "test/support/harness.h"

#include "mca/transport/tag/match.h"

#include <stdlib.h>

enum { ENTRIES = 3000, STEPS = 40000 };

typedef struct model {
    opal__match_queue queue;
    opal__matchable *live[ENTRIES]; /* oldest first */
    size_t count;
    uint64_t seed;
    unsigned variety; /* how many tags there are: few make long rings, many make long chains */
} model;

static opal_envelope random_envelope(model *of, bool wildcards) {
    uint64_t bits = test_random(&of->seed);
    opal_envelope made = {.peer = (int)(bits % 3),
                          .tag = (int)((bits >> 8) % of->variety) << (bits >> 40 & 1 ? 10 : 0),
                          .channel = (int)(bits >> 32 & 1)};
    if (wildcards && (bits >> 48) % 8 == 0)
        made.peer = OPAL_ANY_PEER;
    if (wildcards && (bits >> 56) % 8 == 0)
        made.tag = OPAL_ANY_TAG;
    return made;
}

static bool fits(opal_envelope pattern, opal_envelope message) {
    if (pattern.peer != OPAL_ANY_PEER && pattern.peer != message.peer)
        return false;
    if (pattern.tag != OPAL_ANY_TAG && pattern.tag != message.tag)
        return false;
    return pattern.channel == message.channel;
}

static void forget(model *of, size_t place) {
    free(of->live[place]);
    of->count--;
    memmove(of->live + place, of->live + place + 1, (of->count - place) * sizeof(of->live[0]));
}

static void drop(model *of, size_t place) {
    opal__match_remove(&of->queue, &of->live[place]->entry);
    forget(of, place);
}

/* Returns whether anything fitted. */
static bool search(model *of, bool holds_patterns) {
    opal_envelope wanted = random_envelope(of, !holds_patterns);
    size_t place = 0;
    while (place < of->count && !(holds_patterns ? fits(of->live[place]->entry.key, wanted)
                                                 : fits(wanted, of->live[place]->entry.key)))
        place++;
    bool probes = test_random(&of->seed) % 4 == 0;
    opal__match_entry *found = holds_patterns ? opal__match_pattern(&of->queue, wanted)
                               : probes       ? opal__match_message(&of->queue, wanted)
                                              : opal__match_take(&of->queue, wanted);
    if (found != (place < of->count ? &of->live[place]->entry : NULL))
        ck_abort_msg("the queue did not give entry %zu of %zu", place, of->count);
    if (found && !probes)
        (holds_patterns ? drop : forget)(of, place);
    return found != NULL;
}

static void search_by_peer(model *of) {
    int peer = random_envelope(of, true).peer;
    size_t place = 0;
    while (place < of->count && of->live[place]->entry.key.peer != peer)
        place++;
    ck_assert_ptr_eq(opal__match_naming(&of->queue, peer),
                     place < of->count ? &of->live[place]->entry : NULL);
}

static void run(bool holds_patterns, int round) {
    static model of;
    of = (model){.seed = (uint64_t)round, .variety = 1U << (3 * round)};
    opal__match_init(&of.queue, holds_patterns);
    size_t hits = 0;
    for (int step = 0; step < STEPS; step++) {
        uint64_t choice = test_random(&of.seed) % 16, adds = step / 5000 % 2 ? 4 : 11;
        if (choice < adds && of.count < ENTRIES) {
            of.live[of.count] = malloc(sizeof(opal__matchable));
            opal__match_add(&of.queue, &of.live[of.count++]->entry,
                            random_envelope(&of, holds_patterns));
        } else if (choice == 15 && of.count) {
            drop(&of, test_random(&of.seed) % of.count); /* cancelled */
        } else if (choice == 14 && holds_patterns) {
            search_by_peer(&of);
        } else {
            hits += search(&of, holds_patterns);
        }
    }
    ck_assert_uint_gt(hits, 1000);
    while (of.count)
        drop(&of, of.count - 1);
    for (int index = 0; index < OPAL_SHAPES; index++)
        ck_assert_uint_eq(of.queue.indexes[index].keys, 0);
    opal__match_free(&of.queue);
}

START_TEST(a_message_finds_the_oldest_pattern) {
    run(true, _i);
}
END_TEST

START_TEST(a_pattern_finds_the_oldest_message) {
    run(false, _i);
}
END_TEST

/* Tags in steps of a power of two, as programs pack fields into them, must not share buckets. */
START_TEST(chains_stay_short) {
    enum { COUNT = 20000 };
    opal__match_queue queue;
    opal__match_init(&queue, false);
    opal__matchable *messages = calloc(COUNT, sizeof *messages);
    for (int i = 0; i < COUNT; i++)
        opal__match_add(&queue, &messages[i].entry, (opal_envelope){.tag = i << _i});
    ck_assert_ptr_eq(opal__match_message(&queue, (opal_envelope){.tag = 1 << _i}),
                     &messages[1].entry);
    size_t longest = 0;
    for (size_t bucket = 0; bucket <= queue.indexes[0].mask; bucket++) {
        size_t length = 0;
        for (const opal__match_node *node = queue.indexes[0].buckets[bucket]; node;
             node = node->chain)
            length++;
        longest = length > longest ? length : longest;
    }
    ck_assert_uint_le(longest, 8);
    opal__match_free(&queue);
    free(messages);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("match");
    TCase *group = test_group(suite, "model");
    tcase_add_loop_test(group, a_message_finds_the_oldest_pattern, 0, 5);
    tcase_add_loop_test(group, a_pattern_finds_the_oldest_message, 0, 5);
    tcase_add_loop_test(group, chains_stay_short, 0, 17);
    return suite;
}
