/* The AMD GPU that the HSA and OpenCL mocks both see, as the kernel's KFD and ROCm show it. */
#ifndef OPAL_TEST_MOCKS_KFD_H
#define OPAL_TEST_MOCKS_KFD_H

#include "test/device/mocks/driver.h"

enum { KFD_MOST_NODES = 4 };

/* Stores the `location_id` of each visible node, and returns their count. An "mi300" has four
 * partitions, whose numbers are or-ed into it. A "virtual" GPU is a virtual function of SR-IOV. */
static inline unsigned kfd_locations(unsigned locations[KFD_MOST_NODES]) {
    const char *visible = getenv("ROCR_VISIBLE_DEVICES");
    unsigned gpu = 0xc1 << 8 | (mock_is("virtual") ? 2 << 3 | 1 : 0), count = 0;
    for (unsigned node = 0; node < (mock_is("mi300") ? KFD_MOST_NODES : 1); node++)
        if (!visible || strchr(visible, (int)('0' + node)))
            locations[count++] = gpu | node;
    return count;
}

#endif
