/* Reading manifests. <opal/declare.h> writes them; nothing in one is trusted. */
#include "mca/base/base.h"

#include "mca/base/binary.h"

#include <unistd.h>

enum { SECTION_MAX = 4 << 20, NAME_MAX_LENGTH = 32 };

opal_status opal__manifest_section(opal__arena *arena, const char *path, opal__span *section) {
    opal__binary file;
    opal_status status = opal__os_open_file(path, &file.fd, &file.size);
    if (status)
        return status;
    uint64_t offset = 0, length = 0;
    char *bytes = NULL;
    status = file.size ? opal__binary_find_manifests(&file, &offset, &length)
                       : OPAL_FAIL(OPAL_ERR_DAMAGED, "it is empty; install it again");
    if (!status && length == 0)
        status = OPAL_FAIL(OPAL_ERR_DAMAGED,
                           "it has no manifest, so it was not built with libopal's OPAL_COMPONENT");
    if (!status && length > SECTION_MAX)
        status = OPAL_FAIL(OPAL_ERR_DAMAGED, "its manifests are larger than the limit of %d MiB",
                           SECTION_MAX >> 20);
    if (!status)
        status = (bytes = opal__arena_alloc(arena, (size_t)length))
                     ? opal__binary_read(&file, offset, bytes, (size_t)length)
                     : OPAL_FAIL_MEMORY();
    close(file.fd);
    arena->exhausted |= status == OPAL_ERR_NO_MEMORY;
    *section = (opal__span){bytes, (size_t)length};
    return status;
}

bool opal__abi_fits(const char *interface, uint32_t theirs, uint32_t ours) {
    if (OPAL_ABI_MAJOR(theirs) == OPAL_ABI_MAJOR(ours) && theirs <= ours)
        return true;
    opal_last_error_set("it was built for %s ABI %u.%u, and this is %u.%u; build it again against "
                        "this version",
                        interface, OPAL_ABI_MAJOR(theirs), OPAL_ABI_MINOR(theirs),
                        OPAL_ABI_MAJOR(ours), OPAL_ABI_MINOR(ours));
    return false;
}

static bool is_name(const char *name, const char *more_characters, size_t longest) {
    size_t length = 0;
    for (char c; (c = name[length]); length++)
        if (!(c >= 'a' && c <= 'z') && !(c >= '0' && c <= '9') && !strchr(more_characters, c))
            return false;
    return length > 0 && length <= longest;
}

/* Where the field with that key is kept, or NULL for one that is not a text or not known. */
static const char **text_field(opal__manifest *manifest, opal__param *row, char key) {
    const struct {
        char key;
        const char **place;
    } fields[] = {{'F', &manifest->framework}, {'N', &manifest->name},    {'V', &manifest->version},
                  {'S', &manifest->summary},   {'P', &row->name},         {'t', &row->type},
                  {'d', &row->initial},        {'h', &row->help},         {'s', &row->synonyms},
                  {'o', &row->deprecated},     {'<', &row->domain.least}, {'>', &row->domain.most},
                  {'c', &row->domain.choices}};
    for (size_t i = 0; i < OPAL_COUNT(fields); i++)
        if (fields[i].key == key)
            return fields[i].place;
    return NULL;
}

static opal_status read_fields(opal__arena *arena, opal__manifest *manifest) {
    const char *at = manifest->bytes + sizeof(opal_manifest);
    const char *end = manifest->bytes + manifest->head.length;
    opal__param before_any_row, *row = &before_any_row, **tail = &manifest->params;
    for (; at < end; at += strlen(at) + 1) {
        if (*at == 'P') {
            if (!(row = *tail = opal__arena_alloc(arena, sizeof *row)))
                return OPAL_FAIL_MEMORY();
            *row = (opal__param){.type = "",
                                 .initial = "",
                                 .help = "",
                                 .synonyms = "",
                                 .deprecated = "",
                                 .domain = {.least = "", .most = "", .choices = ""},
                                 .in_config = true};
            tail = &row->next;
        }
        const char **place = text_field(manifest, row, *at);
        if (place)
            *place = at + 1;
        else if (*at == 'l')
            row->level = at[1] && !at[2] ? at[1] - '0' : 0;
        else if (*at == 'r')
            row->read_only = true;
        else if (*at == 'e')
            row->environment_only = true;
    }
    return OPAL_OK;
}

/* Checks a row, and gives it its full name. */
static opal_status finish_row(opal__arena *arena, const opal__manifest *manifest,
                              opal__param *row) {
    int type = opal__list_index(OPAL_TYPE_NAMES, opal__span_of(row->type));
    row->domain.type = type < 0 ? OPAL__STRING : (opal__type)type;
    row->domain.automatic = row->domain.type <= OPAL__DOUBLE && strcmp(row->initial, "auto") == 0;
    const char *reserved = strcmp(manifest->name, "base") == 0 ? "verbose,hint" : "priority";
    opal__value value;
    const char *fault = NULL;
    if (!is_name(row->name, "_", 128) || opal__list_index(reserved, opal__span_of(row->name)) >= 0)
        fault = "a name that is reserved, or not in lower case";
    else if (type < 0)
        fault = "an unknown type";
    else if (row->level < 1 || row->level > 9)
        fault = "a level that is not 1 to 9";
    else if (!opal__value_parse(&row->domain, row->initial, &value))
        fault = "a default that its own type, range or choices refuse";
    if (fault)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "its parameter '%s' has %s", row->name, fault);
    row->name =
        opal__arena_printf(arena, "%s_%s_%s", manifest->framework, manifest->name, row->name);
    return row->name ? OPAL_OK : OPAL_FAIL_MEMORY();
}

opal_status opal__manifest_next(opal__arena *arena, opal__span *rest, opal__manifest *manifest) {
    *manifest = (opal__manifest){.framework = "", .name = "", .version = "", .summary = ""};
    while (rest->length && *rest->at == '\0') /* the linker's padding */
        *rest = opal__span_after(*rest, 1);
    if (rest->length == 0)
        return OPAL_FAIL(OPAL_ERR_NOT_FOUND, "its manifest section is blank");

    opal_manifest head = {.length = 0};
    if (rest->length >= sizeof head)
        memcpy(&head, rest->at, sizeof head);
    if (memcmp(head.magic, OPAL_MANIFEST_MAGIC, sizeof head.magic) != 0 ||
        head.length <= sizeof head || head.length > rest->length || rest->at[head.length - 1])
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "its manifest is damaged; install it again");
    manifest->head = head;
    manifest->bytes = rest->at;
    *rest = opal__span_after(*rest, head.length);
    if (!opal__abi_fits("base", head.base_abi, OPAL_BASE_ABI))
        return OPAL_ERR_VERSION;

    opal_status status = read_fields(arena, manifest);
    if (!status && (!is_name(manifest->framework, "", NAME_MAX_LENGTH) ||
                    !is_name(manifest->name, "_", NAME_MAX_LENGTH)))
        status =
            OPAL_FAIL(OPAL_ERR_DAMAGED,
                      "it declares %s/%s, but names are up to %d lower-case letters and digits, "
                      "and only a component's may hold '_'",
                      manifest->framework, manifest->name, NAME_MAX_LENGTH);
    for (opal__param *row = manifest->params; row && !status; row = row->next)
        status = finish_row(arena, manifest, row);
    return status;
}
