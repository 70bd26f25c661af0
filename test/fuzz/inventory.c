/* Whatever opal_inventory_attach() accepts must be safe to read. */
#include "mca/device/block.h"

#include <stdlib.h>
#include <string.h>

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

static void read_whole(const opal_inventory *inventory, const opal_device *device) {
    opal_attribute attribute;
    const char *end = (const char *)inventory + opal_inventory_size(inventory);
    for (size_t i = 0; opal_device_attribute(device, i, &attribute); i++)
        if (attribute.name + strlen(attribute.name) >= end ||
            (attribute.text && attribute.text + strlen(attribute.text) >= end))
            abort();
    if (!opal_inventory_at(inventory, opal_device_index(device)))
        abort();
    while (device)
        device = opal_device_parent(device);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    opal_inventory *block = malloc(size ? size : 1);
    if (!block)
        return 0;
    memcpy(block, data, size);
    /* Mutations would never get past the checksum. */
    if (size >= sizeof *block && opal__get32(block->size) <= size)
        opal__put64(block->checksum, opal__block_checksum(block, opal__get32(block->size)));

    const opal_inventory *inventory;
    if (opal_inventory_attach(block, size, &inventory) == OPAL_OK) {
        const opal_device *entry = NULL, *view;
        while ((entry = opal_inventory_next(inventory, entry, 0, NULL))) {
            read_whole(inventory, entry);
            for (size_t i = 0; (view = opal_device_view(entry, i)); i++)
                read_whole(inventory, view);
        }
        opal_inventory_nearest(inventory, 2, 0, NULL);
        opal_inventory_nearest(inventory, 5, OPAL_DEVICE_GPU, "cl_khr_fp64");
    }
    free(block);
    return 0;
}
