/* A segment's identity is stored in two places: the descriptor that processes pass around, and the
 * label at the start of the segment's first page. docs/reference/formats.md gives the layout. */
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
    /* In a descriptor, the segment's place: its path or id. In a label, its persistent name. A
     * label holds no place, because processes may see one directory under different paths. */
    char text[OPAL_SHMEM_PLACE_SIZE];
} opal__record;

/* Whether two records describe the same segment. */
bool opal__record_same(const opal__record *one, const opal__record *other);

void opal__descriptor_write(opal_segment_descriptor *descriptor, const opal__record *record,
                            const char *place);
opal_status opal__descriptor_read(const opal_segment_descriptor *descriptor, opal__record *record);

/* Fills in a blank label in shared memory. Readers never see a partly written label. */
void opal__label_write(void *label, const opal__record *record);

/* Reads the label of a segment of `length` bytes, and checks that the segment is not truncated.
 * Returns OPAL_AGAIN if the label is blank. `label` is aligned to 4 bytes, and other processes may
 * be writing to it. */
opal_status opal__label_read(const void *label, size_t length, opal__record *record);

/* The mark makes later attaches fail, even where the system has no name to remove. */
void opal__label_mark_unlinked(void *label);
bool opal__label_is_unlinked(const void *label);

#endif
