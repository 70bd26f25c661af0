/* Named roots. Writers hold the lock. Readers use `target` as a seqlock: they read it before and
 * after the other fields, and it changes whenever those may have changed. */
#include "mca/shmem/heap/heap.h"

#include <string.h>

typedef union packed_name {
    heap_name name;
    uint64_t words[HEAP_NAME_WORDS];
} packed_name;

static uint64_t checksum(const packed_name *name) {
    uint64_t sum = HEAP_MAGIC;
    for (size_t i = 0; i < HEAP_NAME_WORDS; i++)
        sum = heap_fold(sum, name->words[i]);
    return sum;
}

static opal_offset block_of(uint64_t target) {
    return target & HEAP_VALUE_MASK;
}

static void set_target(heap_root *root, opal_offset block) {
    heap_store(&root->target, (heap_load(&root->target) | HEAP_VALUE_MASK) + 1 + block);
}

static bool read_name(const heap_root *root, packed_name *name) {
    for (size_t i = 0; i < HEAP_NAME_WORDS; i++)
        name->words[i] = heap_load(&root->name[i]);
    bool sound = checksum(name) == heap_load(&root->checksum);
    name->name.text[OPAL_HEAP_MAX_NAME] = '\0';
    return sound;
}

bool opal__heap_read_root(const heap_root *root, opal_offset *block, heap_name *name) {
    for (;;) {
        packed_name read = {0};
        uint64_t target = heap_load(&root->target);
        bool sound = !block_of(target) || read_name(root, &read);
        if (target == heap_load(&root->target)) {
            *block = block_of(target);
            *name = read.name;
            return sound;
        }
    }
}

bool opal__heap_name_of(const opal_heap *heap, opal_offset block, heap_name *name) {
    for (size_t i = 0; i < heap->max_roots; i++) {
        const heap_root *root = &heap->header->roots[i];
        opal_offset now;
        if (block_of(heap_load(&root->target)) != block)
            continue;
        opal__heap_read_root(root, &now, name);
        if (now == block)
            return true;
    }
    return false;
}

/* Returns the root of that name, or NULL. Without the lock, the result is valid only while the
 * root's `target` equals `*target`. */
static heap_root *look_up(const opal_heap *heap, const packed_name *name, uint64_t *target) {
    uint64_t sum = checksum(name);
    for (size_t i = 0; i < heap->max_roots; i++) {
        heap_root *root = &heap->header->roots[i];
        packed_name read;
        *target = heap_load(&root->target);
        if (block_of(*target) && heap_load(&root->checksum) == sum && read_name(root, &read) &&
            strcmp(read.name.text, name->name.text) == 0)
            return root;
    }
    return NULL;
}

static opal_status pack(const opal_heap *heap, const char *text, packed_name *name) {
    if (!heap || !text)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "a root needs a heap and a name, not NULL");
    size_t length = strnlen(text, OPAL_HEAP_MAX_NAME + 1);
    if (length == 0 || length > OPAL_HEAP_MAX_NAME)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "a root's name has 1 to %d bytes, and \"%.80s\" does not",
                         OPAL_HEAP_MAX_NAME, text);
    *name = (packed_name){0};
    memcpy(name->name.text, text, length);
    return OPAL_OK;
}

static opal_status not_found(const char *name) {
    return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "the heap has no root \"%s\", or none yet", name);
}

/* ---- Publishing ---- */

/* Writes the name into a vacant root, which stays vacant. NULL if there is none. */
static heap_root *name_a_root(const opal_heap *heap, const packed_name *name) {
    for (size_t i = 0; i < heap->max_roots; i++) {
        heap_root *root = &heap->header->roots[i];
        if (block_of(heap_load(&root->target)))
            continue;
        for (size_t word = 0; word < HEAP_NAME_WORDS; word++)
            heap_store(&root->name[word], name->words[word]);
        heap_store(&root->checksum, checksum(name));
        return root;
    }
    return NULL;
}

static opal_status publish(heap_call *call, const packed_name *name, opal_offset block,
                           opal_offset *replaced) {
    const opal_heap *heap = call->heap;
    heap_span span;
    opal_status status = opal__heap_used_block(heap, block, "publish", &span);
    if (status)
        return status;

    uint64_t target;
    heap_root *root = look_up(heap, name, &target);
    if (root && !replaced)
        return OPAL_FAIL(OPAL_ERR_EXISTS,
                         "the heap has a root \"%s\" already; find that one, or replace it",
                         name->name.text);
    if (root)
        *replaced = block_of(target);
    else
        root = name_a_root(heap, name);
    if (!root)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                         "all %zu roots of the heap are taken; unpublish one, or make the heap "
                         "with a larger max_roots",
                         heap->max_roots);

    /* Commit the flag before setting the root. A crash in between leaves only a harmless flag. */
    heap_put(call, &heap_block_at(heap, span.at)->tag,
             heap_tag(heap, span.at, span.size | HEAP_USED | HEAP_PUBLISHED));
    heap_commit(call);
    set_target(root, block);
    return OPAL_OK;
}

opal_status opal_heap_publish(opal_heap *heap, const char *name, opal_offset block,
                              opal_offset *replaced) {
    packed_name packed;
    heap_call call;
    if (replaced)
        *replaced = 0;
    opal_status status = pack(heap, name, &packed);
    if (!status)
        status = heap_enter(heap, true, &call);
    return status ? status : heap_leave(&call, publish(&call, &packed, block, replaced));
}

opal_status opal_heap_unpublish(opal_heap *heap, const char *name, opal_offset *block) {
    packed_name packed;
    heap_call call;
    if (block)
        *block = 0;
    opal_status status = pack(heap, name, &packed);
    if (!status)
        status = heap_enter(heap, true, &call);
    if (status)
        return status;

    uint64_t target;
    heap_root *root = look_up(heap, &packed, &target);
    if (!root)
        return heap_leave(&call, not_found(name));
    set_target(root, 0);
    if (block)
        *block = block_of(target);
    return heap_leave(&call, OPAL_OK);
}

/* ---- Finding ---- */

/* Gets the size of a root's block. That block cannot be freed, so its header is stable while the
 * root's `target` is unchanged. */
static bool measure(const opal_heap *heap, opal_offset block, uint64_t *size) {
    heap_span span;
    if (!heap_read_span(heap, block - heap->prefix, &span) ||
        span.flags != (HEAP_USED | HEAP_PUBLISHED))
        return false;
    *size = heap->debug ? opal__heap_origin_now(heap, span).asked : span.size - heap->prefix;
    return true;
}

opal_status opal_heap_find(opal_heap *heap, const char *name, opal_offset *block, size_t *size) {
    if (!block)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_heap_find needs a place for the block's offset");
    *block = 0;
    packed_name packed;
    opal_status status = pack(heap, name, &packed);
    if (status)
        return status;

    uint64_t target, room = 0;
    const heap_root *root;
    bool sound;
    do {
        root = look_up(heap, &packed, &target);
        if (!root)
            return not_found(name);
        sound = measure(heap, block_of(target), &room);
    } while (target != heap_load(&root->target));

    if (!sound)
        return HEAP_DAMAGED("the root \"%s\" names no block", name);
    *block = block_of(target);
    if (size)
        *size = (size_t)room;
    return OPAL_OK;
}
