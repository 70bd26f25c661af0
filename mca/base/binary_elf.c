#include "mca/base/binary.h"

#include <opal/declare.h>

#include <link.h>
#include <stdlib.h>
#include <string.h>

/* The header of the binary that this code is in, which the linker provides. */
extern const ElfW(Ehdr) own_header __asm__("__ehdr_start") __attribute__((visibility("hidden")));

enum { SECTION_NAMES_MAX = 1 << 20 };

static const char *machine_name(const ElfW(Ehdr) * header) {
    static const char *const names[] = {
        [EM_386] = "i386",        [EM_X86_64] = "x86-64", [EM_ARM] = "arm",
        [EM_AARCH64] = "aarch64", [EM_PPC64] = "ppc64",   [EM_RISCV] = "riscv"};
    bool known = header->e_ident[EI_DATA] == own_header.e_ident[EI_DATA] &&
                 header->e_machine <= EM_RISCV && names[header->e_machine];
    return known ? names[header->e_machine] : "another processor";
}

static opal_status check_header(const ElfW(Ehdr) * header) {
    if (header->e_ident[EI_CLASS] != own_header.e_ident[EI_CLASS] ||
        header->e_ident[EI_DATA] != own_header.e_ident[EI_DATA] ||
        header->e_machine != own_header.e_machine)
        return OPAL_FAIL(
            OPAL_ERR_DAMAGED,
            "it is for another architecture (%d-bit %s, and this is %zu-bit %s); build "
            "it for this one",
            header->e_ident[EI_CLASS] == ELFCLASS32 ? 32 : 64, machine_name(header),
            8 * sizeof(void *), machine_name(&own_header));
    if ((header->e_phnum && header->e_phentsize != sizeof(ElfW(Phdr))) ||
        (header->e_shnum &&
         (header->e_shentsize != sizeof(ElfW(Shdr)) || header->e_shstrndx >= header->e_shnum)))
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "its ELF header is damaged; install it again");
    return OPAL_OK;
}

/* Reads part of the file into a NUL-terminated allocation. The caller frees `*part`, even after a
 * failure. */
static opal_status read_part(const opal__binary *file, uint64_t offset, size_t length,
                             void **part) {
    opal_status status = opal__binary_holds(file, offset, length);
    if (status)
        return status;
    *part = calloc(1, length + 1);
    return *part ? opal__binary_read(file, offset, *part, length) : OPAL_FAIL_MEMORY();
}

static opal_status check_segments(const opal__binary *file, const ElfW(Ehdr) * header) {
    void *table = NULL;
    opal_status status =
        read_part(file, header->e_phoff, header->e_phnum * sizeof(ElfW(Phdr)), &table);
    const ElfW(Phdr) *segments = table;
    for (size_t i = 0; !status && i < header->e_phnum; i++)
        status = opal__binary_holds(file, segments[i].p_offset, segments[i].p_filesz);
    free(table);
    return status;
}

static opal_status find_section(const opal__binary *file, const ElfW(Ehdr) * header,
                                uint64_t *offset, uint64_t *length) {
    void *table = NULL, *names = NULL;
    size_t names_size = 0;
    opal_status status =
        read_part(file, header->e_shoff, header->e_shnum * sizeof(ElfW(Shdr)), &table);
    const ElfW(Shdr) *sections = table;
    if (!status) {
        const ElfW(Shdr) *index = &sections[header->e_shstrndx];
        names_size = index->sh_size < SECTION_NAMES_MAX ? index->sh_size : SECTION_NAMES_MAX;
        status = read_part(file, index->sh_offset, names_size, &names);
    }
    for (size_t i = 0; !status && i < header->e_shnum; i++) {
        if (sections[i].sh_type == SHT_NOBITS)
            continue;
        status = opal__binary_holds(file, sections[i].sh_offset, sections[i].sh_size);
        if (sections[i].sh_name < names_size &&
            strcmp((char *)names + sections[i].sh_name, OPAL_MANIFEST_SECTION) == 0) {
            *offset = sections[i].sh_offset;
            *length = sections[i].sh_size;
        }
    }
    free(names);
    free(table);
    return status;
}

opal_status opal__binary_find_manifests(const opal__binary *file, uint64_t *offset,
                                        uint64_t *length) {
    ElfW(Ehdr) header;
    opal_status status;
    *offset = *length = 0;
    bool is_elf = opal__binary_read(file, 0, &header, sizeof header) == OPAL_OK &&
                  memcmp(header.e_ident, ELFMAG, SELFMAG) == 0;
    if (!is_elf && ((status = opal__binary_starts(file, ELFMAG, SELFMAG, "ELF")) ||
                    (status = opal__binary_read(file, 0, &header, sizeof header))))
        return status;
    if ((status = check_header(&header)) || (status = check_segments(file, &header)))
        return status;
    if (!header.e_shnum)
        return OPAL_FAIL(
            OPAL_ERR_DAMAGED,
            "its section headers were stripped, as by sstrip or --strip-sections, and "
            "libopal finds its manifest by them; install it again, and use plain strip");
    return find_section(file, &header, offset, length);
}
