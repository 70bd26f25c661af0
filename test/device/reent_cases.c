#include "test/device/reent_cases.h"

#include <stdlib.h>

enum { ITEMS = 240 };

typedef struct rig {
    test_launcher *launcher;
    void *arg;
    opal_reent_header header;
    void *scratch; /* never cleared between launches */
    test_outcome results[ITEMS];
    opal_reent_fault fault;
} rig;

static const test_launch line = {.dimensions = 1, .grid = {240, 1, 1}},
                         sheet = {.dimensions = 2, .grid = {6, 10, 1}},
                         cube = {.dimensions = 3, .grid = {4, 6, 10}};

/* Launches over `launch.grid`, having declared `declared`. */
static opal_status run(rig *r, test_launch launch, const size_t *declared, uint64_t seed) {
    ASSERT_OK(opal_reent_begin(&r->header, launch.dimensions, declared, seed));
    memcpy(r->scratch, &r->header, sizeof r->header);
    memset(r->results, 0, sizeof r->results);
    launch.scratch = r->scratch;
    launch.scratch_size = r->header.buffer_size;
    launch.results = r->results;
    launch.results_size = sizeof r->results;
    r->launcher(r->arg, &launch);
    return opal_reent_report(r->scratch, sizeof r->header, &r->fault);
}

static void expect_well(const rig *r, size_t items, size_t except) {
    for (size_t i = 0; i < ITEMS; i++)
        if (i != except)
            ck_assert_uint_eq(r->results[i].findings, i < items ? ALL_WELL : 0);
}

static void expect_fault(const rig *r, unsigned kind, size_t x, size_t y, size_t z) {
    ck_assert_uint_eq(r->fault.kind, kind);
    ck_assert(r->fault.id[0] == x && r->fault.id[1] == y && r->fault.id[2] == z);
}

static void state_is_fresh_in_each_launch(rig *r) {
    const test_launch *launches[] = {&line, &line, &sheet, &cube};
    for (int i = 0; i < 4; i++) {
        const size_t *grid = launches[i]->grid;
        ASSERT_OK(run(r, *launches[i], grid, 0));
        ASSERT_OK(opal_reent_report(r->scratch, r->header.buffer_size, NULL));
        expect_well(r, grid[0] * grid[1] * grid[2], ITEMS);
    }
}

/* The expected numbers come from the tests' own SplitMix64. */
static uint64_t mix(uint64_t bits) {
    bits -= 0x9e3779b97f4a7c15;
    return test_random(&bits);
}

static void seeds_follow_the_launch_and_the_item(rig *r) {
    for (uint64_t seed = 0; seed < 2; seed++) {
        ASSERT_OK(run(r, cube, cube.grid, seed));
        for (size_t i = 0; i < ITEMS; i++) {
            uint64_t state = mix(mix(seed) + i);
            ck_assert_uint_eq(r->results[i].random, test_random(&state));
        }
    }
}

static void faults_name_their_work_item(rig *r) {
    static const struct {
        int deed;
        unsigned kind;
        opal_status status;
        bool loses_block;
    } faults[] = {{PUSH_TOO_MUCH, OPAL_REENT_OVERFLOW, OPAL_ERR_NO_SPACE, false},
                  {OVERRUN, OPAL_REENT_OVERWRITTEN, OPAL_ERR_DAMAGED, true},
                  {WIPE_THE_BLOCK, OPAL_REENT_OVERWRITTEN, OPAL_ERR_DAMAGED, true},
                  {POP_TWICE, OPAL_REENT_BAD_POP, OPAL_ERR_ARGUMENT, false}};
    test_launch launch = cube;
    launch.culprit = 3 + 4 * (2 + 6 * 7);
    for (size_t i = 0; i < sizeof faults / sizeof *faults; i++) {
        launch.deed = faults[i].deed;
        ASSERT_REFUSED(run(r, launch, launch.grid, 0), faults[i].status, "work-item (3, 2, 7)");
        expect_fault(r, faults[i].kind, 3, 2, 7);
        ck_assert_uint_eq(r->fault.count, 1);
        ck_assert_int_eq(!(r->results[launch.culprit].findings & STILL_SOUND),
                         faults[i].loses_block);
        expect_well(r, ITEMS, launch.culprit);
    }

    /* Damage that no work-item checked shows only when the whole buffer is checked. */
    launch.deed = OVERRUN_AT_THE_END;
    ASSERT_OK(run(r, launch, launch.grid, 0));
    ASSERT_STATUS(opal_reent_report(r->scratch, r->header.buffer_size, &r->fault),
                  OPAL_ERR_DAMAGED);
    expect_fault(r, OPAL_REENT_OVERWRITTEN, 3, 2, 7);

    launch.culprit = EVERYBODY;
    launch.deed = PUSH_TOO_MUCH;
    ASSERT_STATUS(run(r, launch, launch.grid, 0), OPAL_ERR_NO_SPACE);
    ck_assert_uint_eq(r->fault.count, ITEMS);
}

/* One dimension at a time is declared one too short, so the culprit is the last along that axis. */
static void a_launch_past_its_grid_is_reported(rig *r) {
    for (int axis = 0; axis < 3; axis++) {
        size_t declared[3] = {4, 6, 10};
        size_t outside = ITEMS / declared[axis]--;
        ASSERT_STATUS(run(r, cube, declared, 0), OPAL_ERR_ARGUMENT);
        ck_assert_uint_eq(r->fault.kind, OPAL_REENT_OUTSIDE);
        ck_assert_uint_eq(r->fault.id[axis], declared[axis]);
        ck_assert_uint_eq(r->fault.count, outside);
        expect_well(r, ITEMS - outside, ITEMS);
    }
}

void test_reent_cases(test_launcher *launcher, void *arg) {
    rig r = {.launcher = launcher, .arg = arg};
    opal_reent_options options = {
        .size = sizeof options, .items = ITEMS, .stack_size = TEST_STACK, .extra_size = TEST_EXTRA};
    ASSERT_OK(opal_reent_plan(&options, &r.header));
    r.scratch = malloc(r.header.buffer_size);
    ck_assert_ptr_nonnull(r.scratch);
    memset(r.scratch, 0xa5, r.header.buffer_size);

    state_is_fresh_in_each_launch(&r);
    seeds_follow_the_launch_and_the_item(&r);
    faults_name_their_work_item(&r);
    a_launch_past_its_grid_is_reported(&r);
    /* A new plan in the same buffer, which now holds damaged blocks as well. */
    ASSERT_OK(opal_reent_plan(&options, &r.header));
    state_is_fresh_in_each_launch(&r);
    free(r.scratch);
}
