#include "mca/base/manifest.h"

#include "mca/base/binary.h"

#include <unistd.h>

enum { SECTION_MAX = 4 << 20, ROW_NAME_MOST = 128 };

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

bool opal__is_component_name(const char *name) {
    return is_name(name, "_", OPAL_NAME_MOST);
}

/* Where parsed fields are stored: the manifest, and its current parameter and counter. */
typedef struct target {
    opal__manifest *manifest;
    opal__param *row;
    opal_counter_info *counter;
} target;

/* Stores one field. A field with an unknown key is ignored. */
static void take_field(target to, char key, const char *text) {
    /* clang-format off */
    switch (key) {
    case 'F': to.manifest->framework = text; break;
    case 'N': to.manifest->name = text; break;
    case 'V': to.manifest->version = text; break;
    case 'S': to.manifest->summary = text; break;
    case 'I': to.manifest->no_instances = true; break;
    case 'Z': to.manifest->no_components = true; break;

    case 'P': to.row->name = text; break;
    case 't': to.row->type = text; break;
    case 'd': to.row->initial = text; break;
    case 'l': to.row->level = text[0] && !text[1] ? text[0] - '0' : 0; break;
    case 'h': to.row->help = text; break;
    case 's': to.row->synonyms = text; break;
    case 'o': to.row->deprecated = text; break;
    case '<': to.row->domain.least = text; break;
    case '>': to.row->domain.most = text; break;
    case 'c': to.row->domain.choices = text; break;
    case 'r': to.row->read_only = true; break;
    case 'e': to.row->environment_only = true; break;
    case 'v': to.row->live = true; break;
    case 'x': to.row->secret = true; break;
    case 'q': to.row->required = true; break;

    case 'C': to.counter->name = text; break;
    case 'k': to.counter->kind = text; break;
    case '?': to.counter->help = text; break;

    case 'H': to.manifest->host.name = text; break;
    case 'E': to.manifest->host.env_prefix = text; break;
    case 'U': to.manifest->host.user_file = text; break;
    case 'Y': to.manifest->host.system_file = text; break;
    case 'O': to.manifest->host.override_file = text; break;
    case 'L': to.manifest->host.component_path = text; break;
    default: break;
    }
    /* clang-format on */
}

#define EACH_FIELD(at, manifest)                                     \
    for (const char *at = (manifest)->bytes + sizeof(opal_manifest); \
         (at) < (manifest)->bytes + (manifest)->head.length; (at) += strlen(at) + 1)

static opal_status read_fields(opal__arena *arena, opal__manifest *manifest) {
    target last = {manifest, &(opal__param){.name = NULL}, &(opal_counter_info){.name = NULL}};
    opal__param **params = &manifest->params;
    opal_counter_info **counters = &manifest->counters;
    EACH_FIELD (at, manifest) {
        if (*at == 'P') {
            if (!(last.row = *params = opal__arena_alloc(arena, sizeof **params)))
                return OPAL_FAIL_MEMORY();
            **params = (opal__param){.type = "",
                                     .initial = "",
                                     .help = "",
                                     .synonyms = "",
                                     .deprecated = "",
                                     .inherited = "",
                                     .domain = {.least = "", .most = "", .choices = ""},
                                     .in_config = true};
            params = &last.row->next;
        } else if (*at == 'C') {
            if (!(last.counter = *counters = opal__arena_alloc(arena, sizeof **counters)))
                return OPAL_FAIL_MEMORY();
            **counters = (opal_counter_info){.kind = "", .help = ""};
            counters = (opal_counter_info **)&last.counter->next;
        }
        take_field(last, *at, at + 1);
    }
    return OPAL_OK;
}

static opal_status read_host_defaults(opal__arena *arena, opal__manifest *manifest) {
    size_t count = 0;
    EACH_FIELD (at, manifest) {
        count += *at == 'D';
    }
    const char **pair = opal__arena_alloc(arena, (2 * count + 1) * sizeof *pair);
    if (!(manifest->host.defaults = pair))
        return OPAL_FAIL_MEMORY();
    EACH_FIELD (at, manifest) {
        if (*at == 'D') {
            *pair++ = at + 1;
            *pair++ = "";
        } else if (*at == '=' && pair != manifest->host.defaults) {
            pair[-1] = at + 1;
        }
    }
    return OPAL_OK;
}

static opal_status check_row(const opal__manifest *manifest, opal__param *row) {
    int type = opal__list_index(OPAL_TYPE_NAMES, opal__span_of(row->type));
    row->domain.type = type < 0 ? OPAL__STRING : (opal__type)type;
    row->domain.automatic = row->domain.type <= OPAL__DOUBLE && strcmp(row->initial, "auto") == 0;
    const char *reserved = strcmp(manifest->name, "base") == 0 ? "verbose,hint" : "priority";
    opal__value value;
    const char *fault = NULL;
    if (!is_name(row->name, "_", ROW_NAME_MOST) ||
        opal__list_index(reserved, opal__span_of(row->name)) >= 0)
        fault = "a name that is reserved, or not in lower case";
    else if (type < 0)
        fault = "an unknown type";
    else if (row->level < 1 || row->level > 9)
        fault = "a level that is not 1 to 9";
    else if (row->required && (*row->initial || row->read_only))
        fault = "a default, though it is required";
    else if (!row->required && !opal__value_parse(&row->domain, row->initial, &value))
        fault = "a default that its own type, range or choices refuse";
    return fault ? OPAL_FAIL(OPAL_ERR_DAMAGED, "its parameter '%s' has %s", row->name, fault)
                 : OPAL_OK;
}

static opal_status check_declaration(const opal__manifest *manifest) {
    if (!is_name(manifest->framework, "", OPAL_NAME_MOST) ||
        !opal__is_component_name(manifest->name))
        return OPAL_FAIL(OPAL_ERR_DAMAGED,
                         "it declares %s/%s, but names are up to %d lower-case letters and digits, "
                         "and only a component's may hold '_'",
                         manifest->framework, manifest->name, OPAL_NAME_MOST);
    for (const opal_counter_info *each = manifest->counters; each; each = each->next)
        if (!is_name(each->name, "_", ROW_NAME_MOST) ||
            opal__list_index("events,bytes,time,level", opal__span_of(each->kind)) < 0)
            return OPAL_FAIL(OPAL_ERR_DAMAGED,
                             "its counter '%s' needs a name in lower case, and the kind events, "
                             "bytes, time or level",
                             each->name);
    opal_status status = OPAL_OK;
    for (opal__param *row = manifest->params; row && !status; row = row->next)
        status = check_row(manifest, row);
    return status;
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
    if (status)
        return status;
    return manifest->host.name ? read_host_defaults(arena, manifest) : check_declaration(manifest);
}

opal_status opal__manifest_at(opal__arena *arena, const void *bytes, opal__manifest *manifest) {
    opal_manifest head;
    memcpy(&head, bytes, sizeof head);
    return opal__manifest_next(arena, &(opal__span){bytes, head.length}, manifest);
}
