/* sm's pool lends its slots in the order of a simple model. */
#include "components/transport/sm/pool.h"
#include "test/support/harness.h"

enum { SLOTS_MOST = 16, LOANS = 3 };

typedef struct queue {
    int count;
    struct lent {
        uint32_t place;
        uint64_t position;
    } slots[SLOTS_MOST];
} queue;

static void insert(queue *into, int at, struct lent slot) {
    memmove(into->slots + at + 1, into->slots + at, (into->count++ - at) * sizeof slot);
    into->slots[at] = slot;
}

static struct lent take_first(queue *from) {
    struct lent first = from->slots[0];
    memmove(from->slots, from->slots + 1, --from->count * sizeof first);
    return first;
}

START_TEST(slots_are_lent_in_order_and_never_twice) {
    opal_context *context = test_context(NULL);
    sm_pool pool;
    sm_loan loans[LOANS];
    queue unused = {0}, lent[LOANS] = {0};
    opal__sm_pool_init(&pool);
    ck_assert(opal__sm_pool_open(&pool, context, SLOTS_MOST * SM_CHUNK_SIZE));
    for (int i = 0; i < pool.count; i++)
        insert(&unused, i, (struct lent){.place = pool.first_slot + i * SM_CHUNK_SIZE});
    for (int i = 0; i < LOANS; i++)
        opal__sm_loan_init(&loans[i]);

    uint64_t seed = _i;
    for (uint64_t position = 1; position < 2000; position++) {
        uint64_t i = test_random(&seed) % LOANS, step = test_random(&seed) % 8;
        uint64_t consumed = test_random(&seed) % 2 ? position : position * 99 / 100;
        if (step > 1 && unused.count) {
            struct lent slot = {take_first(&unused).place, position};
            ck_assert_uint_eq(sm_pool_next(&pool), slot.place);
            opal__sm_loan_take(&pool, &loans[i], position);
            insert(&lent[i], lent[i].count, slot);
        } else {
            (step ? opal__sm_loan_recycle : opal__sm_loan_repay)(&pool, &loans[i], consumed);
            for (int at = step ? 0 : unused.count;
                 lent[i].count && lent[i].slots[0].position <= consumed;)
                insert(&unused, at++, take_first(&lent[i]));
        }
        ck_assert(pool.free.count == unused.count && loans[i].slots.count == lent[i].count);
    }
    opal__sm_pool_close(&pool);
    opal_context_destroy(context);
}
END_TEST

Suite *test_suite(void) {
    Suite *suite = suite_create("pool");
    tcase_add_loop_test(test_group(suite, "model"), slots_are_lent_in_order_and_never_twice, 0, 5);
    return suite;
}
