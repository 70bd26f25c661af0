/* The host's side of <opal/reent.h>: laying out a scratch buffer, and reading a launch's report. */
#include "opal/util/options.h"
#include "opal/util/os.h"

#include <opal/reent.h>

#include <inttypes.h>
#include <stdbool.h>
#include <string.h>

enum { ALIGNMENT = 16, STAMP_SIZE = sizeof(uint64_t) };
#define MAX_PART (UINT32_MAX - ALIGNMENT + 1)

_Static_assert(sizeof(opal_reent_block) % ALIGNMENT == 0, "the extra bytes follow the block");

static uint64_t round_up(uint64_t size) {
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static uint64_t first_slice(uint64_t items) {
    return round_up(sizeof(opal_reent_header) + items * STAMP_SIZE);
}

static uint64_t items_that_fit(uint64_t bytes, uint64_t slice_size) {
    /* Slices are multiples of the alignment, so the padding before them takes no more than this. */
    bytes -= bytes % ALIGNMENT;
    if (bytes < sizeof(opal_reent_header))
        return 0;
    return (bytes - sizeof(opal_reent_header)) / (slice_size + STAMP_SIZE);
}

/* 0 stands for no limit. */
static uint64_t lower_limit(uint64_t one, uint64_t other) {
    return !one || (other && other < one) ? other : one;
}

/* Lowers `*bytes` to what the device can allocate. Returns how many work-items occupy the whole
 * device, or 0 if that is unknown. */
static uint64_t apply_limits(const opal_device *device, uint64_t *bytes) {
    uint64_t memory = 0, units = 0, group = 0, items;
    if (!opal_device_number(device, "max_allocation_bytes", &memory))
        opal_device_number(device, "memory_bytes", &memory);
    *bytes = lower_limit(*bytes, memory);
    opal_device_number(device, "compute_units", &units);
    opal_device_number(device, "max_work_group_size", &group);
    return __builtin_mul_overflow(units, group, &items) ? 0 : items;
}

opal_status opal_reent_plan(const opal_reent_options *options, opal_reent_header *header) {
    opal_reent_options wanted;
    opal_status status = OPAL_OPTIONS_COPY(&wanted, options, opal_reent_options);
    if (status)
        return status;
    uint64_t full = wanted.device ? apply_limits(wanted.device, &wanted.max_bytes) : 0;
    if (!header || (!wanted.items && !wanted.max_bytes && !full))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "opal_reent_plan needs a header to fill, and options that set `items`, "
                         "`max_bytes` or a `device` whose limits are known");
    if (wanted.stack_size > MAX_PART || wanted.extra_size > MAX_PART)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "a work-item's stack and its extra bytes must each be under 4 GiB");

    uint64_t stack_size = round_up(wanted.stack_size);
    uint64_t slice_size = stack_size + sizeof(opal_reent_block) + round_up(wanted.extra_size);
    uint64_t limit = lower_limit(wanted.max_bytes, SIZE_MAX);
    uint64_t fit = items_that_fit(limit, slice_size);
    if (!fit || wanted.items > fit)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                         "a buffer of at most %" PRIu64 " bytes has room for %" PRIu64
                         " work-items with slices of %" PRIu64 " bytes, not for %" PRIu64
                         "; launch fewer at a time, or make their stacks smaller",
                         limit, fit, slice_size, wanted.items ? wanted.items : 1);

    /* Launch numbers start at a random value, so that a stale stamp in a reused buffer does not
     * match the current launch. */
    uint64_t launch;
    status = opal__os_random(&launch, sizeof launch);
    if (status)
        return status;
    uint64_t items = wanted.items ? wanted.items : lower_limit(full, fit);
    *header = (opal_reent_header){.magic = OPAL_REENT_MAGIC,
                                  .buffer_size = first_slice(items) + items * slice_size,
                                  .items = items,
                                  .stack_size = stack_size,
                                  .slice_size = slice_size,
                                  .slices = first_slice(items),
                                  .launch = launch};
    return OPAL_OK;
}

static bool is_planned(const opal_reent_header *header) {
    return header->magic == OPAL_REENT_MAGIC && header->stack_size <= MAX_PART &&
           header->slice_size >= header->stack_size + sizeof(opal_reent_block) &&
           header->slice_size <= header->buffer_size &&
           header->slice_size <= 2 * (uint64_t)MAX_PART + sizeof(opal_reent_block) &&
           header->items == items_that_fit(header->buffer_size, header->slice_size) &&
           header->slices == first_slice(header->items);
}

/* The work-items of a grid; UINT64_MAX if they cannot be counted. */
static uint64_t count_items(const uint64_t grid[3]) {
    uint64_t items;
    if (__builtin_mul_overflow(grid[0], grid[1], &items) ||
        __builtin_mul_overflow(items, grid[2], &items))
        return UINT64_MAX;
    return items;
}

opal_status opal_reent_begin(opal_reent_header *header, unsigned dimensions, const size_t *grid,
                             uint64_t seed) {
    if (!header || !is_planned(header))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_reent_begin needs a header from opal_reent_plan");
    if (!grid || dimensions < 1 || dimensions > 3)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a launch needs a grid of 1, 2 or 3 dimensions");

    uint64_t full[3] = {1, 1, 1};
    for (unsigned i = 0; i < dimensions; i++)
        full[i] = grid[i];
    uint64_t items = count_items(full);
    if (!items || items > header->items)
        return OPAL_FAIL(items ? OPAL_ERR_NO_SPACE : OPAL_ERR_ARGUMENT,
                         "the scratch buffer was planned for 1 to %" PRIu64
                         " work-items, not for %" PRIu64 " x %" PRIu64 " x %" PRIu64
                         "; change the grid or the plan",
                         header->items, full[0], full[1], full[2]);

    header->launch++;
    header->seed = seed;
    memcpy(header->grid, full, sizeof full);
    header->fault = (opal_reent_fault){0};
    return OPAL_OK;
}

static uint64_t word_at(const void *buffer, uint64_t offset) {
    uint64_t word;
    memcpy(&word, (const char *)buffer + offset, sizeof word);
    return word;
}

/* Reports, as the device would have, the markers that were overwritten after their last check. */
static void check_markers(opal_reent_header *header, const void *buffer, size_t size) {
    uint64_t items = count_items(header->grid);
    for (uint64_t item = 0; item < items; item++) {
        uint64_t marker = header->slices + item * header->slice_size + header->stack_size;
        if (marker + sizeof marker > size)
            return;
        if (word_at(buffer, sizeof *header + item * STAMP_SIZE) == header->launch &&
            word_at(buffer, marker) != OPAL_REENT_MARKER_(header, item))
            opal_reent_blame_((opal_reent){.header = header, .item = item}, OPAL_REENT_OVERWRITTEN);
    }
}

static opal_status explain(const opal_reent_header *header) {
    static const struct {
        opal_status status;
        const char *text;
    } kinds[] = {
        [OPAL_REENT_OVERFLOW] = {OPAL_ERR_NO_SPACE,
                                 "ran out of scratch stack; plan a larger stack_size"},
        [OPAL_REENT_OVERWRITTEN] = {OPAL_ERR_DAMAGED,
                                    "had the marker of its block overwritten; look for a write "
                                    "past the end of what was pushed"},
        [OPAL_REENT_OUTSIDE] = {OPAL_ERR_ARGUMENT, "lies outside the grid; give opal_reent_begin "
                                                   "the launch's whole size"},
        [OPAL_REENT_BAD_POP] = {OPAL_ERR_ARGUMENT,
                                "popped something that is not on its stack; pop only what a push "
                                "returned, and the latest first"},
    };
    const opal_reent_fault *fault = &header->fault;
    return OPAL_FAIL(
        kinds[fault->kind].status,
        "work-item (%" PRIu64 ", %" PRIu64 ", %" PRIu64 ") %s (grid %" PRIu64 " x %" PRIu64
        " x %" PRIu64 ", stacks of %" PRIu64 " bytes, faults in all: %" PRIu32 ")",
        fault->id[0], fault->id[1], fault->id[2], kinds[fault->kind].text, header->grid[0],
        header->grid[1], header->grid[2], header->stack_size, fault->count);
}

opal_status opal_reent_report(const void *buffer, size_t size, opal_reent_fault *fault) {
    opal_reent_header header;
    if (fault)
        *fault = (opal_reent_fault){0};
    if (!buffer || size < sizeof header)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "opal_reent_report needs at least the first %zu bytes of the buffer",
                         sizeof header);

    memcpy(&header, buffer, sizeof header);
    uint64_t items = count_items(header.grid);
    if (!is_planned(&header) || !items || items > header.items ||
        header.fault.kind > OPAL_REENT_BAD_POP || (header.fault.count && !header.fault.kind))
        return OPAL_FAIL(OPAL_ERR_DAMAGED,
                         "the scratch buffer has no sound header; copy the one from "
                         "opal_reent_begin to its start before each launch, and let no kernel "
                         "write there");

    if (!header.fault.kind)
        check_markers(&header, buffer, size);
    if (fault)
        *fault = header.fault;
    return header.fault.kind ? explain(&header) : OPAL_OK;
}
