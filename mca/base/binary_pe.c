#include "mca/base/binary.h"

#include "opal/util/bytes.h"

#include <opal/declare.h>

#include <string.h>

#if defined(__aarch64__)
enum { OWN_MACHINE = 0xaa64 };
#elif defined(__i386__)
enum { OWN_MACHINE = 0x14c };
#else
enum { OWN_MACHINE = 0x8664 };
#endif

/* Sizes and offsets in the PE format. The file header's offsets count its 4-byte signature. */
enum { DOS_HEADER_SIZE = 64, DOS_NEXT_HEADER = 60, SYMBOL_SIZE = 18 };
enum { FILE_HEADER_SIZE = 24, SECTION_SIZE = 40 };
enum { MACHINE = 4, SECTIONS = 6, SYMBOLS_AT = 12, SYMBOLS = 16, OPTIONAL_SIZE = 20 };
enum { VIRTUAL_SIZE = 8, RAW_SIZE = 16, RAW_AT = 20 };

/* An unstripped file ends with its symbol table and then its string table, whose first four bytes
 * hold its length. Checks that neither is truncated. */
static opal_status check_symbols(const opal__binary *file, const unsigned char *header) {
    if (opal__get32(header + SYMBOLS_AT) == 0)
        return OPAL_OK;
    uint64_t names =
        opal__get32(header + SYMBOLS_AT) + (uint64_t)opal__get32(header + SYMBOLS) * SYMBOL_SIZE;
    unsigned char length[4];
    opal_status status = opal__binary_read(file, names, length, sizeof length);
    return status ? status : opal__binary_holds(file, names, opal__get32(length));
}

opal_status opal__binary_find_manifests(const opal__binary *file, uint64_t *offset,
                                        uint64_t *length) {
    unsigned char dos[DOS_HEADER_SIZE], header[FILE_HEADER_SIZE], section[SECTION_SIZE];
    opal_status status;
    *offset = *length = 0;
    if ((status = opal__binary_starts(file, "MZ", 2, "PE")) ||
        (status = opal__binary_read(file, 0, dos, sizeof dos)))
        return status;
    uint64_t at = opal__get32(dos + DOS_NEXT_HEADER);
    if ((status = opal__binary_read(file, at, header, sizeof header)))
        return status;
    if (memcmp(header, "PE\0", 4) != 0)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "it is not a shared library (no PE header)");
    if (opal__get16(header + MACHINE) != OWN_MACHINE)
        return OPAL_FAIL(
            OPAL_ERR_DAMAGED,
            "it is for another architecture (machine 0x%x, and this is 0x%x); build it "
            "for this one",
            opal__get16(header + MACHINE), (unsigned)OWN_MACHINE);

    at += sizeof header + opal__get16(header + OPTIONAL_SIZE);
    for (unsigned left = opal__get16(header + SECTIONS); left; left--, at += sizeof section) {
        if ((status = opal__binary_read(file, at, section, sizeof section)))
            return status;
        uint32_t stored = opal__get32(section + RAW_SIZE),
                 used = opal__get32(section + VIRTUAL_SIZE);
        if ((status = opal__binary_holds(file, opal__get32(section + RAW_AT), stored)))
            return status;
        if (memcmp(section, OPAL_MANIFEST_SECTION, sizeof OPAL_MANIFEST_SECTION) == 0) {
            *offset = opal__get32(section + RAW_AT);
            *length = used < stored ? used : stored;
        }
    }
    return check_symbols(file, header);
}
