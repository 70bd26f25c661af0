/*
 * Classifying the transports that UCX has chosen for a link, which it calls lanes. UCX 1.13 reports
 * them only as text, in lines such as "lane[0]:  1:tcp/lo.0 md[1] -> md[1]/tcp rma_bw#0 am
 * am_bw#0". Release 1.22 omits the numbered roles, such as am_bw#0.
 */
#include "components/transport/ucx/ucx.h"

#include "opal/util/text.h"
#include "opal/util/value.h"

#include <stdio.h>
#include <string.h>

static bool is_among(const char *names, const char *device) {
    return opal__list_index(names, (opal__span){device, strcspn(device, "/_")}) >= 0;
}

static void add_lane(ucx_lanes *lanes, const char *device, const char *line) {
    bool tcp = is_among("tcp", device);
    const char *am = strstr(line, " am");
    lanes->tcp |= tcp;
    lanes->packets_over_tcp |= tcp && am && (am[3] == ' ' || am[3] == '\0');
    lanes->bulk_over_tcp |= tcp && strstr(line, "_bw#");
    lanes->shared_memory |= is_among("posix,sysv", device);
    lanes->kernel_copy |= is_among("cma,knem,xpmem", device);
    lanes->rdma |= is_among("rc,dc", device);
    opal__append(lanes->devices, sizeof lanes->devices, "%s%s", *lanes->devices ? "," : "", device);
}

opal_status opal__ucx_read_lanes(ucx_link *link) {
    char text[4096] = "", device[64], *rest;
    FILE *stream = fmemopen(text, sizeof text - 1, "w");
    if (!stream)
        return OPAL_FAIL_MEMORY();
    link->api->ucp_ep_print_info(link->eps[UCX_OUT], stream);
    fclose(stream);
    for (char *line = strtok_r(text, "\n", &rest); line; line = strtok_r(NULL, "\n", &rest))
        if (sscanf(line, "# lane[%*[0-9]]: %*[0-9]:%63s", device) == 1)
            add_lane(&link->lanes, device, line);
    if (!link->lanes.packets_over_tcp && !link->endpoint->keepalive)
        return OPAL_FAIL(OPAL_ERR_SETTING,
                         "UCX chose %s, where only its keep-alive notices a peer's end; set "
                         "UCX_KEEPALIVE_INTERVAL",
                         link->lanes.devices);
    return OPAL_OK;
}
