/* A shmem component of private memory, which test/abi/compatibility.sh builds with the frozen
 * headers. */
#include <opal/shmem_component.h>

#include <stdlib.h>
#include <string.h>

#define PARAMS(P) P(size, limit, "1m", 3, "The largest segment" OPAL_RANGE("4k", ""))
typedef OPAL_CONFIG(PARAMS) config;

static size_t page_size(void) {
    return 4096;
}

static opal_status create(opal_mapping *mapping) {
    const config *settings = mapping->component->config;
    if (mapping->length > settings->limit)
        return OPAL_FAIL(OPAL_ERR_NO_SPACE, "the limit is %zu bytes", settings->limit);
    size_t pages = (mapping->length + page_size() - 1) / page_size();
    mapping->address = aligned_alloc(page_size(), pages * page_size());
    if (!mapping->address)
        return OPAL_FAIL_MEMORY();
    memset(mapping->address, 0, mapping->length);
    return OPAL_OK;
}

static opal_status attach(opal_mapping *mapping) {
    (void)mapping;
    return OPAL_FAIL(OPAL_ERR_UNSUPPORTED, "this memory is private");
}

static void detach(opal_mapping *mapping) {
    free(mapping->address);
}

static opal_status init(opal_component *self) {
    static const opal_shmem_ops ops = {
        .page_size = page_size, .create = create, .attach = attach, .detach = detach};
    return opal_module_add(self, NULL, &ops, sizeof ops, NULL);
}

OPAL_COMPONENT(shmem, frozen, OPAL_SHMEM_ABI, "1.0.0", 99, OPAL_THREAD_SAFE, "Private memory",
               PARAMS, .init = init);
