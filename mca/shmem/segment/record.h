/* A segment's identity, and the two places that store it: its descriptor, and the label at the
 * start of its first page. docs/reference/segments.md gives the layout. */
#ifndef OPAL_SHMEM_RECORD_H
#define OPAL_SHMEM_RECORD_H

#include <opal/shmem_component.h>

typedef struct opal__record {
    opal_segment_kind kind;
    size_t offset; /* of the caller's memory, which is the creator's page size */
    size_t size;   /* offset + size does not overflow */
    unsigned char id[16];
    uint32_t creator;
    char component[24];
    /* In a descriptor the place, and in a label the persistent name. A label holds no place, since
     * processes may see one directory under different paths. */
    char text[OPAL_SHMEM_PLACE_SIZE];
} opal__record;

/* Whether both are of one segment. */
bool opal__record_same(const opal__record *one, const opal__record *other);

void opal__descriptor_write(opal_segment_descriptor *descriptor, const opal__record *record,
                            const char *place);
opal_status opal__descriptor_read(const opal_segment_descriptor *descriptor, opal__record *record);

/* Fills a blank label in shared memory. Nobody reads half of it. */
void opal__label_write(void *label, const opal__record *record);

/* Reads the label of a segment of `length` bytes, and checks that they hold all that it promises. A
 * blank one is OPAL_AGAIN. `label` is aligned to 4 bytes, and others may be writing to it. */
opal_status opal__label_read(const void *label, size_t length, opal__record *record);

/* The mark that refuses latecomers, where the system has no name to remove. */
void opal__label_mark_unlinked(void *label);
bool opal__label_is_unlinked(const void *label);

#endif
