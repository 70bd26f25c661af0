/* Heap debugging: guard bytes around a block's contents, poison inside them, and a record of where
 * the block was allocated. */
#include "mca/shmem/heap/heap.h"

#include <stdio.h>
#include <string.h>

enum { GUARD_BYTE = 0xfd, NEW_BYTE = 0xcd, FREED_BYTE = 0xdd };

static uint64_t room(const opal_heap *heap, heap_span span) {
    return span.size - heap->prefix - heap->suffix;
}

void opal__heap_mark(const opal_heap *heap, heap_span span, size_t asked, const char *place) {
    heap_debug_block *block = heap_at(heap, span.at);
    if (!place)
        place = "an unknown place";
    size_t length = strlen(place);
    snprintf(block->place, HEAP_PLACE, "%s",
             length < HEAP_PLACE ? place : place + length - (HEAP_PLACE - 1));
    memset(block->guard, GUARD_BYTE, HEAP_GUARD);
    memset((char *)(block + 1) + asked, GUARD_BYTE, (size_t)span.size - sizeof *block - asked);
}

void opal__heap_poison(const opal_heap *heap, heap_span span, bool freed) {
    uint64_t size = freed ? room(heap, span) : opal__heap_origin_now(heap, span).asked;
    memset(heap_at(heap, span.at + heap->prefix), freed ? FREED_BYTE : NEW_BYTE, (size_t)size);
}

heap_origin opal__heap_origin(const opal_heap *heap, heap_span span, uint64_t asked,
                              uint64_t process) {
    const heap_debug_block *block = heap_at(heap, span.at);
    heap_origin origin = {.asked = asked < room(heap, span) ? asked : room(heap, span),
                          .process = (long)process};
    memcpy(origin.place, block->place, HEAP_PLACE - 1);
    return origin;
}

heap_origin opal__heap_origin_now(const opal_heap *heap, heap_span span) {
    const heap_debug_block *block = heap_at(heap, span.at);
    return opal__heap_origin(heap, span, heap_load(&block->asked), heap_load(&block->process));
}

static bool is_guard(const unsigned char *bytes, uint64_t size) {
    for (uint64_t i = 0; i < size; i++)
        if (bytes[i] != GUARD_BYTE)
            return false;
    return true;
}

opal_status opal__heap_check_guards(const opal_heap *heap, heap_span span,
                                    const heap_origin *origin) {
    const heap_debug_block *block = heap_at(heap, span.at);
    bool front = is_guard(block->guard, HEAP_GUARD);
    if (front && is_guard((const unsigned char *)(block + 1) + origin->asked,
                          span.size - sizeof *block - origin->asked))
        return OPAL_OK;
    return OPAL_FAIL(OPAL_ERR_DAMAGED,
                     "something wrote %s of the block of %" PRIu64 " bytes at %" PRIu64
                     ", which process %ld allocated at %s",
                     front ? "past the end" : "before the start", origin->asked,
                     span.at + heap->prefix, origin->process, origin->place);
}
