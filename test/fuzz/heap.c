/* Mixes heap calls with stray writes into the heap. No call may crash or hang, and a heap that has
 * passed the check must not be found damaged before the next stray write. */
#include "mca/shmem/heap/format.h"
#include "opal/util/bytes.h"

#include <opal.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { SIZE = 16 * 1024, SLOTS = 8, STEP = 5 };

/* One for each setting of the debug aids. */
static struct subject {
    opal_context *context;
    opal_segment *segment, *read_only;
    opal_heap *heap;
    unsigned char *bytes, empty[SIZE];
} subjects[2];

static void require(bool condition) {
    if (!condition) {
        fprintf(stderr, "unexpected: %s\n", opal_last_error());
        abort();
    }
}

static void prepare(struct subject *s, bool debug) {
    require(!opal_context_create(NULL, &s->context) &&
            !opal_param_set(s->context, "shmem_base_heap_debug", debug ? "true" : "false") &&
            !opal_segment_create(s->context, NULL, SIZE, &s->segment) &&
            !opal_segment_attach(s->context, opal_segment_describe(s->segment),
                                 OPAL_SEGMENT_READ_ONLY, &s->read_only) &&
            !opal_segment_unlink(s->segment) &&
            !opal_heap_create(s->context, s->segment, NULL, &s->heap));
    s->bytes = opal_segment_address(s->segment);
    memcpy(s->empty, s->bytes, SIZE);
}

static bool stays_inside(void *arg, const opal_heap_block *block) {
    (void)arg;
    require(block->offset <= SIZE && block->size <= SIZE - block->offset);
    return true;
}

static opal_status inspect(const struct subject *s, opal_segment *segment) {
    opal_heap *heap;
    opal_status status = opal_heap_attach(s->context, segment, OPAL_HEAP_QUICK, &heap);
    if (status)
        return status;
    opal_status stats = opal_heap_stats(heap, &(opal_heap_usage){.size = sizeof(opal_heap_usage)});
    opal_status walk = opal_heap_walk(heap, stays_inside, NULL);
    status = opal_heap_check(heap);
    require(status || (!stats && !walk));
    opal_heap_detach(heap);
    return status;
}

static opal_status call(opal_heap *heap, unsigned kind, opal_offset *slot, size_t a, size_t b) {
    char name[] = {(char)('a' + a % 3), '\0'};
    opal_offset other;
    size_t size = 0;
    opal_status status;
    switch (kind) {
    case 0:
        size = a % 1024;
        status = opal_heap_alloc(heap, size, (size_t)1 << b % 10, slot);
        require(status || *slot + size <= SIZE);
        return status;
    case 1:
        return opal_heap_free(heap, *slot);
    case 2:
        return opal_heap_publish(heap, name, *slot, &other);
    case 3:
        return opal_heap_unpublish(heap, name, NULL);
    default:
        status = opal_heap_find(heap, name, &other, &size);
        require(other + size <= SIZE);
        return status;
    }
}

/* A byte, a small number, a likely link, or a copy of another word. */
static void stray_write(const struct subject *s, unsigned kind, size_t at, size_t b,
                        uint64_t link) {
    uint64_t word = kind == 0 ? link : b;
    if (kind == 1)
        memcpy(&word, s->bytes + b % SIZE / 8 * 8, sizeof word);
    size_t size = kind == 2 ? 1 : sizeof word;
    at -= at % size;
    /* Whoever forges a holder of the lock can make the others wait, by design. */
    if (at < offsetof(heap_header, lock) || at >= offsetof(heap_header, progress))
        memcpy(s->bytes + at, &word, size);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    bool debug = size % 2, sound = true;
    struct subject *s = &subjects[debug];
    if (!s->heap)
        prepare(s, debug);
    memcpy(s->bytes, s->empty, SIZE);

    opal_offset slots[SLOTS] = {0};
    size_t prefix = debug ? sizeof(heap_debug_block) : HEAP_BLOCK_HEAD;
    for (; size >= STEP; data += STEP, size -= STEP) {
        unsigned kind = data[0] % 10;
        opal_offset *slot = &slots[data[0] / 10 % SLOTS];
        size_t a = opal__get16(data + 1), b = opal__get16(data + 3);
        if (kind < 5) {
            require(call(s->heap, kind, slot, a, b) != OPAL_ERR_DAMAGED || !sound);
        } else if (kind == 5) {
            require(inspect(s, s->read_only) == OPAL_OK || !sound);
            sound = inspect(s, s->segment) == OPAL_OK;
        } else {
            /* Half of them land near a block's start, where most words that matter are. */
            size_t at = (a & 0x8000 ? *slot - 128 + a % 256 : a) % SIZE;
            stray_write(s, kind - 6, at, b, slots[b % SLOTS] - prefix);
            sound = false;
        }
    }
    return 0;
}
