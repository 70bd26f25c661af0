/* Publishing, validating and reading an inventory block. The accessors trust a validated block. */
#include "mca/device/block.h"
#include "opal/util/list.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* What a block starts with while it is being published. */
#define BLOCK_BUSY "OPI?"

static const opal_device *records_of(const opal_inventory *block) {
    return (const opal_device *)(block + 1);
}

static const opal__stored_attribute *attributes_of(const opal_inventory *block) {
    return (const opal__stored_attribute *)(records_of(block) + opal__get32(block->entries) +
                                            opal__get32(block->views));
}

static const char *texts_of(const opal_inventory *block) {
    return (const char *)(attributes_of(block) + opal__get32(block->attributes));
}

static const opal_inventory *block_of(const opal_device *device) {
    return (const opal_inventory *)(device - opal__get32(device->place)) - 1;
}

void opal_inventory_destroy(opal_inventory *inventory) {
    free(inventory);
}

size_t opal_inventory_size(const opal_inventory *inventory) {
    return opal__get32(inventory->size);
}

/* ---- Publishing and attaching ---- */

static uint32_t word_of(const char magic[4]) {
    uint32_t word;
    memcpy(&word, magic, sizeof word);
    return word;
}

static opal_status check_address(const void *memory) {
    if (!memory || (uintptr_t)memory % sizeof(uint32_t))
        return OPAL_FAIL(OPAL_ERR_ARGUMENT,
                         "an inventory cannot lie at %p; give memory that is aligned to 4 bytes",
                         memory);
    return OPAL_OK;
}

opal_status opal_inventory_publish(const opal_inventory *inventory, void *memory, size_t size) {
    if (!inventory)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "there is no inventory to publish; discover one first");
    opal_status status = check_address(memory);
    if (status)
        return status;
    size_t needed = opal_inventory_size(inventory);
    if (size < needed)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                         "the inventory takes %zu bytes, not %zu; see opal_inventory_size()",
                         needed, size);

    _Atomic uint32_t *magic = memory;
    uint32_t empty = 0;
    if (!atomic_compare_exchange_strong(magic, &empty, word_of(BLOCK_BUSY)))
        return OPAL_FAIL(OPAL_ERR_EXISTS, "the memory is in use, perhaps by an earlier inventory; "
                                          "publish into memory that starts with zeros");
    memcpy(magic + 1, inventory->version, needed - sizeof *magic);
    /* Pairs with the acquire in opal_inventory_attach(). */
    atomic_store_explicit(magic, word_of(BLOCK_MAGIC), memory_order_release);
    return OPAL_OK;
}

static bool range_fits(const opal__le32 first, const opal__le32 count, const opal__le32 total) {
    return (uint64_t)opal__get32(first) + opal__get32(count) <= opal__get32(total);
}

static bool record_is_sound(const opal_inventory *block, uint32_t place) {
    const opal_device *record = records_of(block) + place;
    uint32_t entries = opal__get32(block->entries), entry = opal__get32(record->entry);
    uint32_t parent = opal__get32(record->parent);
    return opal__get32(record->place) == place && opal__is_one_kind(opal__get32(record->kind)) &&
           (place < entries ? entry == place : entry < entries && !opal__get32(record->views)) &&
           (parent == BLOCK_NONE || parent < entry) &&
           range_fits(record->first_view, record->views, block->views) &&
           range_fits(record->first_attribute, record->attributes, block->attributes);
}

static bool attribute_is_sound(const opal__stored_attribute *attribute, uint64_t text_size) {
    uint32_t type = opal__get32(attribute->type);
    return opal__get32(attribute->name) < text_size && type <= OPAL_ATTRIBUTE_FLAG &&
           (type != OPAL_ATTRIBUTE_TEXT || opal__get64(attribute->value) < text_size);
}

/* What is wrong with a block of which `room` bytes can be read, or NULL. */
static const char *find_damage(const opal_inventory *block, size_t room) {
    size_t size = opal_inventory_size(block);
    if (size > OPAL_INVENTORY_LIMIT || size < sizeof *block || size % 8)
        return "its length is impossible";
    if (size > room)
        return "it is cut short";
    if (opal__block_checksum(block, size) != opal__get64(block->checksum))
        return "its checksum is wrong";

    uint64_t records = (uint64_t)opal__get32(block->entries) + opal__get32(block->views);
    uint64_t attributes = opal__get32(block->attributes);
    uint64_t tables =
        sizeof *block + records * sizeof(opal_device) + attributes * sizeof(opal__stored_attribute);
    if (tables >= size || ((const char *)block)[size - 1])
        return "its parts do not fit in it";
    for (uint32_t i = 0; i < records; i++)
        if (!record_is_sound(block, i))
            return "an entry is malformed";
    const opal__stored_attribute *stored = attributes_of(block);
    for (uint32_t i = 0; i < attributes; i++)
        if (!attribute_is_sound(stored + i, size - tables))
            return "an attribute is malformed";
    return NULL;
}

opal_status opal_inventory_attach(const void *memory, size_t size,
                                  const opal_inventory **inventory) {
    if (!inventory)
        return OPAL_FAIL(OPAL_ERR_ARGUMENT, "opal_inventory_attach() needs a place for its result");
    *inventory = NULL;
    opal_status status = check_address(memory);
    if (status)
        return status;
    const opal_inventory *block = memory;
    if (size < sizeof *block)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "%zu bytes are too few to hold an inventory", size);

    /* Pairs with the release in opal_inventory_publish(). */
    uint32_t magic = atomic_load_explicit((const _Atomic uint32_t *)memory, memory_order_acquire);
    if (!magic || magic == word_of(BLOCK_BUSY))
        return OPAL_FAIL(OPAL_AGAIN, "no inventory has been published here yet; try again");
    if (magic != word_of(BLOCK_MAGIC))
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the memory holds something other than an inventory");
    if (opal__get32(block->version) != BLOCK_VERSION)
        return OPAL_FAIL(OPAL_ERR_VERSION,
                         "the inventory is in format %u, and this libopal reads format %d; "
                         "use the libopal that published it",
                         (unsigned)opal__get32(block->version), BLOCK_VERSION);
    const char *damage = find_damage(block, size);
    if (damage)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the inventory is damaged: %s; publish it anew", damage);
    *inventory = block;
    return OPAL_OK;
}

/* ---- Reading ---- */

const opal_device *opal_inventory_at(const opal_inventory *inventory, size_t index) {
    return index < opal__get32(inventory->entries) ? records_of(inventory) + index : NULL;
}

size_t opal_device_index(const opal_device *device) {
    return opal__get32(device->entry);
}

unsigned opal_device_kind(const opal_device *device) {
    return opal__get32(device->kind);
}

const char *opal_device_kind_name(unsigned kind) {
    static const char *const names[] = {"machine", "package", "numa", "cache",       "core",
                                        "thread",  "cpu",     "gpu",  "accelerator", "network"};
    for (unsigned bit = 0; bit < OPAL_COUNT(names); bit++)
        if (kind == 1U << bit)
            return names[bit];
    return "unknown";
}

const opal_device *opal_device_parent(const opal_device *device) {
    return opal_inventory_at(block_of(device), opal__get32(device->parent));
}

const opal_device *opal_device_view(const opal_device *device, size_t index) {
    if (index >= opal__get32(device->views))
        return NULL;
    const opal_inventory *block = block_of(device);
    return records_of(block) + opal__get32(block->entries) + opal__get32(device->first_view) +
           index;
}

bool opal_device_attribute(const opal_device *device, size_t index, opal_attribute *attribute) {
    if (index >= opal__get32(device->attributes))
        return false;
    const opal_inventory *block = block_of(device);
    const opal__stored_attribute *stored =
        attributes_of(block) + opal__get32(device->first_attribute) + index;
    *attribute = (opal_attribute){.name = texts_of(block) + opal__get32(stored->name),
                                  .type = (opal_attribute_type)opal__get32(stored->type)};
    if (attribute->type == OPAL_ATTRIBUTE_TEXT)
        attribute->text = texts_of(block) + opal__get64(stored->value);
    else
        attribute->number = opal__get64(stored->value);
    return true;
}

const char *opal_device_text(const opal_device *device, const char *name) {
    opal_attribute attribute;
    for (size_t i = 0; opal_device_attribute(device, i, &attribute); i++)
        if (attribute.text && strcmp(attribute.name, name) == 0)
            return attribute.text;
    return NULL;
}

bool opal_device_number(const opal_device *device, const char *name, uint64_t *number) {
    opal_attribute attribute;
    for (size_t i = 0; opal_device_attribute(device, i, &attribute); i++)
        if (attribute.type >= OPAL_ATTRIBUTE_NUMBER && strcmp(attribute.name, name) == 0) {
            *number = attribute.number;
            return true;
        }
    return false;
}
