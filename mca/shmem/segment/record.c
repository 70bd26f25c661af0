#include "mca/shmem/segment/record.h"

#include "opal/util/bytes.h"
#include "opal/util/hash.h"
#include "opal/util/text.h"

#include <stdatomic.h>
#include <stdio.h>

#define DESCRIPTOR_MAGIC "OPSD"
#define LABEL_MAGIC "OPSL"
#define TEXT_PREFIX "opal-segment-"

enum { FORMAT = 1, MAGIC_SIZE = 4, LEAST_SHIFT = 12, MOST_SHIFT = 30 };

/* Where the fields start. The magic number and the version stay put in every version. */
enum {
    AT_VERSION = 4,
    AT_KIND = 6,
    AT_SHIFT = 7,
    AT_CHECKSUM = 8, /* of all the record, with zero here */
    AT_CREATOR = 12,
    AT_SIZE = 16,
    AT_ID = 24,
    AT_COMPONENT = 40,
    AT_TEXT = 64,
    RECORD_SIZE = 320,
    AT_UNLINKED = RECORD_SIZE /* in a label only */
};

_Static_assert(sizeof(opal_segment_descriptor) == RECORD_SIZE, "a descriptor is one record");
_Static_assert(AT_TEXT + OPAL_SHMEM_PLACE_SIZE == RECORD_SIZE, "the text ends the record");
_Static_assert(AT_COMPONENT + sizeof((opal__record *)0)->component == AT_TEXT, "no gap");
_Static_assert(AT_UNLINKED + sizeof(uint32_t) <= OPAL_SHMEM_LABEL_SIZE, "the mark is in the label");
_Static_assert(sizeof TEXT_PREFIX + 2 * (size_t)RECORD_SIZE <= OPAL_SEGMENT_TEXT_SIZE, "text fits");

static void encode(unsigned char *bytes, const char *magic, const opal__record *record,
                   const char *text) {
    memset(bytes, 0, RECORD_SIZE);
    memcpy(bytes, magic, MAGIC_SIZE);
    opal__put16(bytes + AT_VERSION, FORMAT);
    bytes[AT_KIND] = (unsigned char)record->kind;
    bytes[AT_SHIFT] = (unsigned char)__builtin_ctzll(record->offset);
    opal__put32(bytes + AT_CREATOR, record->creator);
    opal__put64(bytes + AT_SIZE, record->size);
    memcpy(bytes + AT_ID, record->id, sizeof record->id);
    memcpy(bytes + AT_COMPONENT, record->component, strlen(record->component) + 1);
    memcpy(bytes + AT_TEXT, text, strlen(text) + 1);
    opal__put32(bytes + AT_CHECKSUM, opal__hash32(bytes, RECORD_SIZE));
}

/* `what` is "descriptor" or "label". */
static opal_status decode(const unsigned char *bytes, const char *magic, const char *what,
                          opal__record *record) {
    if (memcmp(bytes, magic, MAGIC_SIZE) != 0)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the segment's %s is damaged, or is not libopal's",
                         what);
    unsigned version = opal__get16(bytes + AT_VERSION);
    if (version != FORMAT)
        return OPAL_FAIL(OPAL_ERR_VERSION,
                         "the segment's %s has format %u, and libopal " OPAL_LIBRARY_VERSION
                         " reads format %d; use the libopal that made it",
                         what, version, FORMAT);

    unsigned shift = bytes[AT_SHIFT];
    uint64_t size = opal__get64(bytes + AT_SIZE);
    if (bytes[AT_KIND] <= OPAL_SEGMENT_UNNAMED && shift >= LEAST_SHIFT && shift <= MOST_SHIFT &&
        size > 0 && size <= PTRDIFF_MAX) {
        *record = (opal__record){.kind = bytes[AT_KIND],
                                 .offset = (size_t)1 << shift,
                                 .size = (size_t)size,
                                 .creator = opal__get32(bytes + AT_CREATOR)};
        memcpy(record->id, bytes + AT_ID, sizeof record->id);
        memcpy(record->component, bytes + AT_COMPONENT, sizeof record->component - 1);
        memcpy(record->text, bytes + AT_TEXT, sizeof record->text - 1);

        /* Re-encoding and comparing checks the checksum, the strings' terminators and the padding
         * at once. */
        unsigned char again[RECORD_SIZE];
        encode(again, magic, record, record->text);
        if (memcmp(again, bytes, RECORD_SIZE) == 0)
            return OPAL_OK;
    }
    return OPAL_FAIL(OPAL_ERR_DAMAGED, "the segment's %s is damaged: bytes were changed or cut off",
                     what);
}

bool opal__record_same(const opal__record *one, const opal__record *other) {
    return memcmp(one->id, other->id, sizeof one->id) == 0 && one->kind == other->kind &&
           one->offset == other->offset && one->size == other->size;
}

/* ---- Descriptors ---- */

void opal__descriptor_write(opal_segment_descriptor *descriptor, const opal__record *record,
                            const char *place) {
    encode(descriptor->bytes, DESCRIPTOR_MAGIC, record, place);
}

opal_status opal__descriptor_read(const opal_segment_descriptor *descriptor, opal__record *record) {
    if (!descriptor)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the segment's descriptor is NULL");
    return decode(descriptor->bytes, DESCRIPTOR_MAGIC, "descriptor", record);
}

opal_status opal_segment_descriptor_format(const opal_segment_descriptor *descriptor,
                                           char text[OPAL_SEGMENT_TEXT_SIZE]) {
    if (!text)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the buffer for the descriptor's text is NULL");
    *text = '\0';
    opal__record record;
    opal_status status = opal__descriptor_read(descriptor, &record);
    if (status)
        return status;

    /* The zeros after the place are left out. */
    text += snprintf(text, sizeof TEXT_PREFIX, TEXT_PREFIX);
    opal__hex_write(text, descriptor->bytes, AT_TEXT + strlen(record.text));
    return OPAL_OK;
}

opal_status opal_segment_descriptor_parse(const char *text, opal_segment_descriptor *descriptor) {
    if (!text || !descriptor)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "the text or the descriptor to fill is NULL");
    opal_segment_descriptor read = {{0}};
    opal__span rest = opal__span_trim(opal__span_of(text));
    if (!opal__span_skip(&rest, TEXT_PREFIX) || rest.length / 2 < AT_TEXT ||
        rest.length / 2 > RECORD_SIZE || !opal__hex_read(rest, read.bytes))
        return OPAL_FAIL(OPAL_ERR_DAMAGED,
                         "the text that starts \"%.40s\" is no segment's descriptor, which is "
                         "\"" TEXT_PREFIX "\" and %d to %d pairs of hex digits; copy all of it",
                         text, AT_TEXT, RECORD_SIZE);

    opal__record record;
    opal_status status = opal__descriptor_read(&read, &record);
    if (!status)
        *descriptor = read;
    return status;
}

/* ---- Labels ---- */

static _Atomic uint32_t *word_at(const void *label, size_t offset) {
    return (_Atomic uint32_t *)((const char *)label + offset);
}

void opal__label_write(void *label, const opal__record *record) {
    unsigned char bytes[RECORD_SIZE];
    encode(bytes, LABEL_MAGIC, record, record->text);
    memcpy((char *)label + MAGIC_SIZE, bytes + MAGIC_SIZE, RECORD_SIZE - MAGIC_SIZE);

    uint32_t magic;
    memcpy(&magic, bytes, sizeof magic);
    /* Pairs with the acquire in opal__label_read(). */
    atomic_store_explicit(word_at(label, 0), magic, memory_order_release);
}

opal_status opal__label_read(const void *label, size_t length, opal__record *record) {
    if (length > 0 && length < OPAL_SHMEM_LABEL_SIZE)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the segment was cut short, to %zu bytes", length);
    /* Pairs with the release in opal__label_write(). */
    if (length == 0 || !atomic_load_explicit(word_at(label, 0), memory_order_acquire))
        return OPAL_FAIL(OPAL_AGAIN, "the segment's creator has not finished making it");

    unsigned char bytes[RECORD_SIZE];
    memcpy(bytes, label, RECORD_SIZE);
    opal_status status = decode(bytes, LABEL_MAGIC, "label", record);
    if (!status && length < record->offset + record->size)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the segment was cut short, from %zu bytes to %zu",
                         record->offset + record->size, length);
    return status;
}

/* The mark guards no other data, so it needs no ordering. */
void opal__label_mark_unlinked(void *label) {
    atomic_store_explicit(word_at(label, AT_UNLINKED), 1, memory_order_relaxed);
}

bool opal__label_is_unlinked(const void *label) {
    return atomic_load_explicit(word_at(label, AT_UNLINKED), memory_order_relaxed) != 0;
}
