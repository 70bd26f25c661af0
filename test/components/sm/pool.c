/* sm's pool against a simple model: which slots are in use, and until when. */
#include "components/transport/sm/pool.h"
#include "test/support/harness.h"

enum { SLOTS = 16, LOANS = 3, STEPS = 2000 };

static struct lent {
    sm_place place;
    uint64_t position; /* 0 once it has come back */
    int loan;          /* -1 once that has ended, if it is kept for ever */
    bool eager;
} lent[STEPS];

static sm_pool pool;
static sm_loan loans[LOANS];

static void lend(int loan, uint64_t position, uint64_t *seed) {
    uintptr_t source = test_random(seed);
    size_t length = 1 + test_random(seed) % (SM_CHUNK_SIZE >> test_random(seed) % 4);
    sm_place place = opal__sm_loan_place(&pool, &loans[loan], source, length);
    ck_assert(place.length == length && place.start + length <= opal_segment_size(pool.segment));
    ck_assert_uint_eq(place.start % OPAL_CACHE_LINE, source % OPAL_CACHE_LINE);
    for (const struct lent *other = lent; other < lent + position; other++)
        if (other->position && place.start < other->place.start + other->place.length &&
            other->place.start < place.start + length)
            ck_abort_msg("step %d takes the bytes of step %d", (int)position, (int)(other - lent));
    lent[position] = (struct lent){place, position, loan, test_random(seed) % 2};
    opal__sm_loan_take(&pool, &loans[loan], place, position, lent[position].eager);
}

static void give_back(int loan, uint64_t consumed, bool keeps_eager) {
    for (struct lent *each = lent; each < lent + STEPS; each++)
        if (each->loan == loan && keeps_eager && each->eager)
            each->loan = -1;
        else if (each->loan == loan && each->position <= consumed)
            each->position = 0;
}

/* A slot is free unless it holds something. One that is kept for ever may have been given up for a
 * message that had been read, as long as a later one in it had not. */
static void check_free_count(bool exactly) {
    bool in_use[SLOTS] = {false};
    int count = pool.count;
    for (const struct lent *each = lent; each < lent + STEPS; each++)
        if (each->position && !in_use[each->place.start / SM_SLOT_SIZE]) {
            in_use[each->place.start / SM_SLOT_SIZE] = true;
            count--;
        }
    ck_assert(exactly ? pool.free.count == count : pool.free.count <= count);
}

START_TEST(no_byte_is_lent_twice_and_none_is_lost) {
    opal_context *context = test_context(NULL);
    opal__sm_pool_init(&pool);
    ck_assert(opal__sm_pool_open(&pool, context, (size_t)SLOTS * SM_SLOT_SIZE));
    memset(lent, 0, sizeof lent);
    for (int i = 0; i < LOANS; i++)
        opal__sm_loan_init(&loans[i]);
    uint64_t seed = _i;
    bool has_kept = false;
    for (uint64_t position = 1; position < STEPS; position++) {
        int loan = (int)(test_random(&seed) % LOANS), step = (int)(test_random(&seed) % 200);
        uint64_t consumed = test_random(&seed) % 2 ? position : position * 99 / 100;
        if (step >= 50 && pool.free.count) {
            lend(loan, position, &seed);
        } else if (step) {
            (step % 2 ? opal__sm_loan_recycle : opal__sm_loan_repay)(&pool, &loans[loan], consumed);
            give_back(loan, consumed, false);
        } else {
            opal__sm_loan_end(&pool, &loans[loan], _i % 2);
            give_back(loan, position, _i % 2);
            has_kept |= _i % 2;
        }
        check_free_count(!has_kept);
    }
    opal__sm_pool_close(&pool);
    opal_context_destroy(context);
}
END_TEST

/* Slots go round, unless they are recycled. An end keeps just those with eager messages. */
START_TEST(slots_come_back_in_their_order) {
    opal_context *context = test_context(NULL);
    opal__sm_pool_init(&pool);
    ck_assert(opal__sm_pool_open(&pool, context, (size_t)SLOTS * SM_SLOT_SIZE));
    opal__sm_loan_init(loans);
    for (uint32_t i = 0; i < 2 * SLOTS; i++) {
        sm_place place = opal__sm_loan_place(&pool, loans, 0, SM_CHUNK_SIZE);
        ck_assert_uint_eq(place.start / SM_SLOT_SIZE, _i ? 0 : i % SLOTS);
        opal__sm_loan_take(&pool, loans, place, i, false);
        (_i ? opal__sm_loan_recycle : opal__sm_loan_repay)(&pool, loans, i);
    }
    for (uint32_t i = 0; i < 6; i++)
        opal__sm_loan_take(&pool, loans, opal__sm_loan_place(&pool, loans, 0, SM_CHUNK_SIZE), i,
                           i < 2);
    opal__sm_loan_end(&pool, loans, true);
    ck_assert_uint_eq(pool.free.count, SLOTS - 2);
    opal__sm_pool_close(&pool);
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("pool");
    TCase *group = test_group(suite, "model");
    tcase_add_loop_test(group, no_byte_is_lent_twice_and_none_is_lost, 0, 6);
    tcase_add_loop_test(group, slots_come_back_in_their_order, 0, 2);
    return suite;
}
