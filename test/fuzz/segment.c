/* Fuzzes a segment's descriptor, its text, and its label. An input is used three ways: as text; as
 * a descriptor followed by the file of an unnamed segment; and the same with right checksums, which
 * the fuzzer would not find. No path or id from the input is ever opened. */
#include "opal/util/bytes.h"
#include "opal/util/hash.h"

#include <opal.h>

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum { RECORD = sizeof(opal_segment_descriptor), AT_CHECKSUM = 8 };

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void require(bool truth) {
    if (!truth)
        abort();
}

static void check_round_trip(const opal_segment_descriptor *descriptor) {
    char text[OPAL_SEGMENT_TEXT_SIZE];
    opal_segment_descriptor again;
    if (opal_segment_descriptor_format(descriptor, text) == OPAL_OK)
        require(opal_segment_descriptor_parse(text, &again) == OPAL_OK &&
                memcmp(&again, descriptor, sizeof again) == 0);
}

static void attach(const unsigned char *bytes, size_t size) {
    static opal_context *context;
    if (!context)
        require(!opal_context_create(NULL, &context) && !opal_param_set(context, "shmem", "posix"));
    opal_segment_descriptor descriptor;
    memcpy(&descriptor, bytes, RECORD);
    check_round_trip(&descriptor);

    int fd = memfd_create("fuzz", MFD_CLOEXEC);
    require(write(fd, bytes + RECORD, size - RECORD) == (ssize_t)(size - RECORD));
    opal_segment *segment;
    if (opal_segment_attach_unnamed(context, &descriptor, fd, 0, &segment) == OPAL_OK) {
        require(opal_segment_size(segment) < size);
        memset(opal_segment_address(segment), 1, opal_segment_size(segment));
        opal_segment_detach(segment);
    }
    close(fd);
}

static void mend_checksum(unsigned char *record) {
    opal__put32(record + AT_CHECKSUM, 0);
    opal__put32(record + AT_CHECKSUM, opal__hash32(record, RECORD));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    /* Zeros make a short input up to a descriptor and a page and a half. */
    size_t padded = size > RECORD + 6144 ? size : RECORD + 6144;
    unsigned char *bytes = calloc(padded + 1, 1);
    require(bytes != NULL);
    memcpy(bytes, data, size);

    opal_segment_descriptor descriptor;
    if (opal_segment_descriptor_parse((const char *)bytes, &descriptor) == OPAL_OK)
        check_round_trip(&descriptor);
    attach(bytes, size > RECORD ? size : RECORD);
    mend_checksum(bytes);
    mend_checksum(bytes + RECORD);
    attach(bytes, padded);
    free(bytes);
    return 0;
}
