#include "mca/device/report.h"

#include "mca/device/block.h"
#include "opal/util/list.h"
#include "opal/util/options.h"
#include "opal/util/text.h"

#include <stdlib.h>

static void fail(opal_device_report *report, opal_status status, const char *fault) {
    if (!report->status) {
        report->status = status;
        opal__append(report->fault, sizeof report->fault, "%s", fault);
    }
}

/* The block's length, were it packed with `more` bytes added: its last NUL and padding included. */
static size_t packed_size(const opal_device_report *report, size_t more) {
    size_t size = sizeof(opal_inventory) + report->entries.size + report->views.size +
                  report->attributes.size + report->texts.size + more;
    return size / 8 * 8 + 8;
}

/* Appends `size` zeroed bytes to a part of the block. Returns NULL once the report has failed. */
static void *extend(opal_device_report *report, opal__block_part *part, size_t size) {
    if (packed_size(report, size) > OPAL_INVENTORY_LIMIT)
        fail(report, OPAL_ERR_NO_SPACE, "the inventory would pass its limit of 16 MiB");
    if (report->status)
        return NULL;
    if (part->size + size > part->capacity) {
        size_t capacity = 2 * (part->size + size);
        char *bytes = realloc(part->bytes, capacity);
        if (!bytes) {
            fail(report, OPAL_ERR_NO_MEMORY, "out of memory");
            return NULL;
        }
        part->bytes = bytes;
        part->capacity = capacity;
    }
    part->size += size;
    return memset(part->bytes + part->size - size, 0, size);
}

static uint32_t record_count(const opal__block_part *part) {
    return (uint32_t)(part->size / sizeof(opal_device));
}

static uint32_t attribute_count(const opal_device_report *report) {
    return (uint32_t)(report->attributes.size / sizeof(opal__stored_attribute));
}

static opal_device *last_record(const opal__block_part *part) {
    return (opal_device *)(part->bytes + part->size) - 1;
}

static void increment(opal__le32 number) {
    opal__put32(number, opal__get32(number) + 1);
}

/* Stores a string once, and returns its offset in the texts. The result is meaningless once the
 * report has failed. */
static uint32_t intern(opal_device_report *report, const char *text) {
    const uint32_t *known = opal__table_get(&report->offsets, text);
    if (known)
        return *known;
    size_t size = strlen(text) + 1;
    char *stored = extend(report, &report->texts, size);
    if (!stored)
        return 0;
    memcpy(stored, text, size);

    const char *key = opal__arena_copy(&report->arena, text);
    uint32_t *offset = opal__arena_alloc(&report->arena, sizeof *offset);
    void **place = key && offset ? opal__table_place(&report->offsets, key) : NULL;
    if (!place) {
        fail(report, OPAL_ERR_NO_MEMORY, "out of memory");
        return 0;
    }
    *place = offset;
    return *offset = (uint32_t)(stored - report->texts.bytes);
}

size_t opal__report_entry(opal_device_report *report, unsigned kind, size_t parent) {
    uint32_t index = record_count(&report->entries);
    if (!opal__is_one_kind(kind))
        fail(report, OPAL_ERR_ARGUMENT, "the component gave an entry no kind, or several");
    if (parent != OPAL_DEVICE_NO_PARENT && parent >= index)
        fail(report, OPAL_ERR_ARGUMENT, "the component gave an entry a parent that is not earlier");
    opal_device *entry = extend(report, &report->entries, sizeof *entry);
    if (entry) {
        opal__put32(entry->entry, index);
        opal__put32(entry->kind, kind);
        opal__put32(entry->parent, parent == OPAL_DEVICE_NO_PARENT ? BLOCK_NONE : (uint32_t)parent);
        opal__put32(entry->first_view, record_count(&report->views));
        opal__put32(entry->first_attribute, attribute_count(report));
    }
    return index;
}

void opal__report_view(opal_device_report *report) {
    opal_device *view = extend(report, &report->views, sizeof *view);
    if (!view)
        return;
    opal_device *entry = last_record(&report->entries);
    memcpy(view, entry, offsetof(opal_device, first_view));
    opal__put32(view->first_attribute, attribute_count(report));
    increment(entry->views);
}

size_t opal_device_report_add(opal_device_report *report, unsigned kind, size_t parent) {
    size_t index = opal__report_entry(report, kind, parent);
    opal__report_view(report);
    opal_device_report_text(report, "api", report->module->component->name);
    return index;
}

/* Names become keys in opal_info's output, where they are not quoted. */
static bool is_name(const char *name) {
    return name && *name && !name[strspn(name, "abcdefghijklmnopqrstuvwxyz0123456789_")];
}

/* Drivers pad a name with blanks to the width of a register or a field. */
static const char *tidy_text(opal_device_report *report, const opal_attribute *attribute) {
    const char *last_word = strrchr(attribute->name, '_');
    last_word = last_word ? last_word + 1 : attribute->name;
    if (strcmp(last_word, "name") != 0 && strcmp(last_word, "vendor") != 0)
        return attribute->text;
    opal__span name = opal__span_trim(opal__span_of(attribute->text));
    const char *copy = opal__arena_slice(&report->arena, name.at, name.length);
    if (!copy)
        fail(report, OPAL_ERR_NO_MEMORY, "out of memory");
    return copy ? copy : "";
}

void opal_device_report_set(opal_device_report *report, const opal_attribute *attribute) {
    bool is_text = attribute->type == OPAL_ATTRIBUTE_TEXT;
    if (!report->views.size)
        fail(report, OPAL_ERR_ARGUMENT, "the component set an attribute before adding an entry");
    if (!is_name(attribute->name))
        fail(report, OPAL_ERR_ARGUMENT, "the component named an attribute beyond a-z, 0-9 and _");
    if ((unsigned)attribute->type > OPAL_ATTRIBUTE_FLAG || (is_text && !attribute->text))
        fail(report, OPAL_ERR_ARGUMENT, "the component gave an attribute no value of its type");
    opal__stored_attribute *stored = extend(report, &report->attributes, sizeof *stored);
    if (!stored)
        return;

    opal__put32(stored->name, intern(report, attribute->name));
    opal__put32(stored->type, attribute->type);
    if (attribute->type != OPAL_ATTRIBUTE_UNKNOWN)
        opal__put64(stored->value,
                    is_text ? intern(report, tidy_text(report, attribute)) : attribute->number);
    increment(last_record(&report->entries)->attributes);
    increment(last_record(&report->views)->attributes);
}

opal_status opal__report_pack(opal_device_report *report, opal_inventory **inventory) {
    if (report->status)
        return OPAL_FAIL(report->status, "%s", report->fault);
    size_t size = packed_size(report, 0);
    opal_inventory *block = calloc(1, size);
    if (!block)
        return OPAL_FAIL_MEMORY();

    const opal__block_part parts[] = {report->entries, report->views, report->attributes,
                                      report->texts};
    char *end = (char *)(block + 1);
    for (size_t i = 0; i < OPAL_COUNT(parts); end += parts[i++].size)
        if (parts[i].size)
            memcpy(end, parts[i].bytes, parts[i].size);
    uint32_t entries = record_count(&report->entries), views = record_count(&report->views);
    opal_device *records = (opal_device *)(block + 1);
    for (uint32_t place = 0; place < entries + views; place++)
        opal__put32(records[place].place, place);

    memcpy(block->magic, BLOCK_MAGIC, sizeof block->magic);
    opal__put32(block->version, BLOCK_VERSION);
    opal__put32(block->size, (uint32_t)size);
    opal__put32(block->entries, entries);
    opal__put32(block->views, views);
    opal__put32(block->attributes, attribute_count(report));
    opal__put64(block->checksum, opal__block_checksum(block, size));
    *inventory = block;
    return OPAL_OK;
}

void opal__report_free(opal_device_report *report) {
    free(report->entries.bytes);
    free(report->views.bytes);
    free(report->attributes.bytes);
    free(report->texts.bytes);
    opal__table_free(&report->offsets);
    opal__arena_free(&report->arena);
}

opal_status opal_device_probe(opal_module *module, const opal_device_request *request,
                              opal_inventory **inventory) {
    *inventory = NULL;
    opal_device_request ours;
    opal_status status = OPAL_OPTIONS_COPY(&ours, request, opal_device_request);
    if (status)
        return status;
    ours.size = sizeof ours;
    const opal_device_ops *ops = module->ops;
    if (!ops->probe)
        return OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "the component has no probe operation");

    opal_device_report report = {.module = module};
    status = ops->probe(module, &ours, &report);
    if (!status && !report.status && !report.entries.size)
        status = OPAL_FAIL(OPAL_DECLINED, "no device: %s lists none", module->name);
    if (!status)
        status = opal__report_pack(&report, inventory);
    opal__report_free(&report);
    return status;
}
