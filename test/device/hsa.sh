#!/bin/bash
# The hsa component against a mock runtime, and against the real one where there is no GPU.
# shellcheck source=test/device/support.sh
. "$SOURCE/test/device/support.sh"
needs device/hsa
export OPAL_MCA_device=hsa

if [[ -e /dev/kfd ]]; then
    skip_part "the real HSA runtime without a GPU: this machine has /dev/kfd"
else
    verdict hsa declined 'no device: /dev/kfd does not exist'
    lacks err warning
fi

list() {
    expect 0 opal_info --devices --parsable --mca device_hsa_library "$(mock hsa "$1")"
    quiet
    device_count 2
}

list good
lines device:0: kind:cpu 'name:Mock CPU' profile:full index:0 pools:1 pool_0_fine_grained:true
lacks out device:0:uuid: device:0:pci_address: device:0:wavefront_size: device:0:max_grid_x:
lines device:1: kind:gpu 'name:Mock Instinct' agent_name:gfx90a vendor:AMD profile:base index:1 \
    'isa:amdgcn-amd-amdhsa--gfx90a gfx9-generic' uuid:GPU-0123456789abcdef \
    pci_address:0000:c1:00.0 compute_units:104 clock_mhz:1700 cache_line_bytes:256 \
    wavefront_size:64 max_wavefronts_per_unit:32 max_work_group_size:1024 max_work_group_x:1000 \
    max_work_group_y:512 max_work_group_z:256 max_grid_size:4294967295 max_grid_x:4000000000 \
    max_grid_y:70000 max_grid_z:60000 max_queues:128 min_queue_size:4096 max_queue_size:131072 \
    pools:3 pool_0_segment:global pool_0_bytes:68719476736 pool_0_fine_grained:false \
    pool_1_fine_grained:true pool_2_segment:group pool_2_bytes:65536 memory_bytes:68719476736 \
    max_allocation_bytes:51539607552 local_memory_bytes:65536

list refuse
lacks out :wavefront_size: :memory_bytes: :pci_address: :pool_0_bytes:
list long
lines device:1: "isa:$(printf '%100000s' '' | tr ' ' a) gfx9-generic"

# The runtime gives one status for three reasons, which its device file tells apart.
export OPAL_MCA_device_hsa_device_file=$WORK/kfd
OPAL_MCA_device_hsa_library=$(mock hsa empty) && export OPAL_MCA_device_hsa_library
verdict hsa declined 'no device: '
touch kfd
verdict hsa failed 'broken driver: '
chmod 0 kfd
expect 1 "${UNPRIVILEGED[@]}" opal_info --devices
holds err warning 'no permission: ' "$WORK/kfd"
verdict hsa failed 'HSA error 0x1000 (mock trouble)' --mca device_hsa_library "$(mock hsa fails)"
