#include "components/shmem/common.h"

#include <sys/sysinfo.h>
#include <unistd.h>

size_t opal__shmem_page_size(void) {
    return (size_t)sysconf(_SC_PAGESIZE);
}

opal_status opal__shmem_check_memory(size_t length) {
    struct sysinfo machine;
    if (sysinfo(&machine) != 0)
        return OPAL_OK;
    uint64_t total = ((uint64_t)machine.totalram + machine.totalswap) * machine.mem_unit;
    if (length < total)
        return OPAL_OK;
    return OPAL_FAIL(OPAL_ERR_NO_SPACE,
                     "the machine has %llu bytes of memory and swap; ask for less, or set "
                     "shmem_mmap_backing_file_base_dir to a directory on a disk",
                     (unsigned long long)total);
}

opal_status opal__shmem_try(opal_component *self, const opal_shmem_ops *ops, opal_segment_kind kind,
                            opal_status refusal, int *priority) {
    opal_mapping trial = {
        .component = self, .kind = kind, .fd = -1, .length = opal__shmem_page_size()};
    opal_status status = ops->create(&trial);
    if (status == OPAL_ERR_NO_SPACE) {

        if (*priority > 0)
            *priority = 0;
        return OPAL_OK;
    }
    if (status)
        return status == OPAL_ERR_NO_MEMORY ? status : refusal;

    *(volatile char *)trial.address = 0;
    ops->detach(&trial);
    if (trial.fd >= 0)
        close(trial.fd);
    return OPAL_OK;
}
