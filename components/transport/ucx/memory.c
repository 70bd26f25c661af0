/* Memory for UCX's puts and gets: exposing our own, and mapping a peer's.
 *
 * A key is the memory's address in 8 bytes, and then UCX's own remote key. */
#include "components/transport/ucx/ucx.h"

#include "opal/util/bytes.h"

#include <opal/rma.h>

#include <stdlib.h>
#include <string.h>

enum { ADDRESS_SIZE = sizeof(uint64_t) };

static opal_status check_enabled(const ucx_endpoint *endpoint) {
    return endpoint->no_put_get ? OPAL_FAIL(OPAL_ERR_SETTING, "%s", endpoint->no_put_get) : OPAL_OK;
}

/* ---- The owner ---- */

static unsigned protection_for(unsigned rights) {
    return UCP_MEM_MAP_PROT_LOCAL_READ |
           (rights & OPAL_KEY_READ ? UCP_MEM_MAP_PROT_REMOTE_READ : 0) |
           (rights & OPAL_KEY_WRITE ? UCP_MEM_MAP_PROT_LOCAL_WRITE | UCP_MEM_MAP_PROT_REMOTE_WRITE
                                    : 0);
}

static opal_status write_key(opal_exposure *exposure, const void *packed, size_t length) {
    if (length > OPAL_EXPOSURE_KEY_MAX - ADDRESS_SIZE)
        return OPAL_FAIL(OPAL_ERR_SYSTEM, "UCX's key of %zu bytes is too long", length);
    unsigned char *key = malloc(ADDRESS_SIZE + length);
    if (!key)
        return OPAL_FAIL_MEMORY();
    opal__put64(key, (uintptr_t)exposure->address);
    memcpy(key + ADDRESS_SIZE, packed, length);
    exposure->key = key;
    exposure->key_length = ADDRESS_SIZE + length;
    return OPAL_OK;
}

static opal_status make_key(const ucx_endpoint *endpoint, opal_exposure *exposure) {
    void *packed;
    size_t length;
    ucs_status_t status =
        endpoint->api->ucp_rkey_pack(endpoint->context, exposure->state, &packed, &length);
    if (status != UCS_OK)
        return opal__ucx_cannot(endpoint->api, status, "make a key for memory");
    opal_status written = write_key(exposure, packed, length);
    endpoint->api->ucp_rkey_buffer_release(packed);
    return written;
}

opal_status opal__ucx_expose(opal_endpoint *front, opal_exposure *exposure) {
    const ucx_endpoint *endpoint = front->state;
    const ucp_mem_map_params_t params = {.field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS |
                                                       UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                                                       UCP_MEM_MAP_PARAM_FIELD_PROT,
                                         .address = exposure->address,
                                         .length = exposure->length,
                                         .prot = protection_for(exposure->rights)};
    opal_status status = check_enabled(endpoint);
    if (status != OPAL_OK)
        return status;
    ucp_mem_h memory;
    ucs_status_t registered = endpoint->api->ucp_mem_map(endpoint->context, &params, &memory);
    if (registered != UCS_OK)
        return opal__ucx_cannot(endpoint->api, registered, "register memory (see `ulimit -l`)");
    exposure->state = memory;
    status = make_key(endpoint, exposure);
    if (status != OPAL_OK)
        endpoint->api->ucp_mem_unmap(endpoint->context, memory);
    return status;
}

/* A forked child must not unmap, which would end its parent's registration. */
void opal__ucx_conceal(opal_endpoint *front, opal_exposure *exposure) {
    const ucx_endpoint *endpoint = front->state;
    if (!front->forked)
        endpoint->api->ucp_mem_unmap(endpoint->context, exposure->state);
    free((void *)exposure->key);
}

/* ---- Its peers ---- */

/*
 * Refuses the lanes on which puts and gets are unsafe. Over TCP, the owner's UCX worker answers
 * them, and aborts its process if an answer cannot be sent. With kernel copies such as CMA, a put
 * would still reach an owner that has closed the link.
 */
static opal_status check_lanes(const ucx_lanes *lanes) {
    if (lanes->packets_over_tcp)
        return OPAL_FAIL(OPAL_ERR_SETTING,
                         "over %s, UCX's puts and gets would abort the owner if this worker ended",
                         lanes->devices);
    if (lanes->kernel_copy)
        return OPAL_FAIL(OPAL_ERR_SETTING, "over %s, the owner could not stop UCX's puts and gets",
                         lanes->devices);
    return OPAL_OK;
}

opal_status opal__ucx_map(opal_link *front, const void *key, size_t length, void **mapped,
                          bool *passive) {
    ucx_link *link = front->state;
    opal_status status;
    if ((status = check_enabled(link->endpoint)) || (status = check_lanes(&link->lanes)))
        return status;
    if (*link->error)
        return OPAL_FAIL(OPAL_ERR_PEER_GONE, "%s", link->error);
    if (length <= ADDRESS_SIZE)
        return OPAL_FAIL(OPAL_ERR_DAMAGED, "the peer's key for UCX is too short");
    ucx_mapping *mapping = malloc(sizeof *mapping);
    if (!mapping)
        return OPAL_FAIL_MEMORY();
    ucs_status_t unpacked = link->api->ucp_ep_rkey_unpack(
        link->eps[UCX_DATA], (const char *)key + ADDRESS_SIZE, &mapping->key);
    if (unpacked != UCS_OK) {
        free(mapping);
        return opal__ucx_cannot(link->api, unpacked, "use the peer's key");
    }
    mapping->address = opal__get64(key);
    opal__list_append(&link->mappings, &mapping->node);
    *mapped = mapping;
    /*
     * UCX does not say which lane a put takes, so access is passive only if no lane needs the owner
     * to poll.
     */
    *passive = link->lanes.rdma && !link->lanes.tcp && !link->lanes.shared_memory;
    return OPAL_OK;
}

static void free_mapping(const ucx_link *link, ucx_mapping *mapping) {
    if (!link->endpoint->front->forked)
        link->api->ucp_rkey_destroy(mapping->key);
    opal__list_remove(&mapping->node);
    free(mapping);
}

void opal__ucx_unmap(opal_link *front, void *mapping) {
    free_mapping(front->state, mapping);
}

void opal__ucx_unmap_all(ucx_link *link) {
    OPAL_LIST_EACH (node, &link->mappings)
        free_mapping(link, OPAL_CONTAINER(node, ucx_mapping, node));
}
