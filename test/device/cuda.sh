#!/bin/bash
# The cuda component against a mock driver, which is also built from NVIDIA's header if that is here.
# shellcheck source=test/device/support.sh
. "$SOURCE/test/device/support.sh"
needs device/cuda
export OPAL_MCA_device=cuda OPAL_MCA_device_cuda_device_file=$WORK/nvidiactl

list() {
    expect 0 opal_info --devices --parsable --mca device_cuda_library "$1"
}

# The driver's first GPU has the higher address.
check_fields() {
    list "$1"
    quiet
    device_count 2
    lines device:0: pci_address:0000:3b:00.0 index:1 memory_bytes:42949672960
    lines device:1: kind:gpu 'name:Mock GPU' index:0 pci_address:0001:3b:00.0 \
        uuid:10111213-1415-1617-1819-1a1b1c1d1e1f driver_version:12.4 compute_capability:8.6 \
        memory_bytes:85899345920 compute_units:132 clock_mhz:1980 memory_clock_mhz:2619 \
        memory_bus_bits:5120 local_memory_bytes:49152 constant_memory_bytes:65536 \
        cache_bytes:52428800 ecc:true integrated:false wavefront_size:32 \
        max_work_items_per_unit:2048 max_work_group_size:1024 max_work_group_x:1000 \
        max_work_group_y:512 max_work_group_z:64 max_groups_x:2147483647 max_groups_y:65535 \
        max_groups_z:65534
    lacks out :unknown:
}

# check_reasons MOCK: the library is linked under each name in turn.
check_reasons() {
    local name
    for name in empty stub denied fails; do
        ln -sf "$1" "$name.so"
    done
    verdict cuda declined 'no device: ' --mca device_cuda_library "$WORK/empty.so"
    lacks err warning
    verdict cuda declined 'no runtime: ' --mca device_cuda_library "$WORK/stub.so"
    lacks err warning
    verdict cuda failed 'no permission: ' --mca device_cuda_library "$WORK/denied.so"
    holds err warning denied.so
    verdict cuda failed 'broken driver: ' --mca device_cuda_library "$WORK/fails.so"
    holds err warning fails.so 'CUDA error 999 (mock trouble)'
}

check_fields "$(mock cuda good)"
check_reasons "$(mock cuda good)"

CUDA_VISIBLE_DEVICES=1 list "$(mock cuda good)"
device_count 1
lines device:0: pci_address:0000:3b:00.0 index:0
CUDA_VISIBLE_DEVICES='' verdict cuda declined 'CUDA_VISIBLE_DEVICES=""' \
    --mca device_cuda_library "$(mock cuda good)"

list "$(mock cuda refuse)"
quiet
device_count 2
lacks out :memory_bytes: :compute_units: :ecc:
holds out 'device:0:view:0:unknown:compute_capability memory_bytes compute_units'

list "$(mock cuda long)"
lines device:0: "name:$(printf '%100000s' '' | tr ' ' M)"

list "$(mock cuda partly)"
device_count 1
holds err 'warning' 'GPU 0 is left out'

verdict cuda declined 'device_cuda_library names' --mca device_cuda_library "$WORK/absent.so"
holds err warning absent.so
echo junk >junk.so
verdict cuda failed 'broken driver: ' --mca device_cuda_library "$WORK/junk.so"
verdict cuda failed 'lacks cuInit' --mca device_cuda_library libm.so.6

install -m 0 /dev/null nvidiactl
expect 1 "${UNPRIVILEGED[@]}" opal_info --devices --mca device_cuda_library "$(mock cuda empty)"
holds err 'no permission: ' nvidiactl
install -m 0 "$(mock cuda good)" closed.so
expect 1 "${UNPRIVILEGED[@]}" opal_info --devices --mca device_cuda_library "$WORK/closed.so"
holds err 'no permission: ' closed.so
rm -f nvidiactl

if ! PATH=$PATH:/sbin ldconfig -p | grep -F libcuda.so.1 >/dev/null; then
    verdict cuda declined 'no runtime: libcuda.so.1 is not installed'
    lacks err warning
fi

toolkit=$(dirname "$(readlink -f "$(command -v nvcc || echo /usr/local/cuda/bin/nvcc)")")/..
if [[ -f $toolkit/include/cuda.h ]]; then
    $CC -shared -fPIC -D_GNU_SOURCE -DREAL_HEADER -I"$SOURCE" -I"$toolkit/include" \
        "$SOURCE/test/device/mocks/cuda.c" -o real.so
    check_fields "$WORK/real.so"
    check_reasons "$WORK/real.so"
else
    skip_part "the CUDA mock against NVIDIA's header: no CUDA toolkit"
fi
# NVIDIA's stub has the real driver's symbols.
if [[ -f $toolkit/lib64/stubs/libcuda.so ]]; then
    verdict cuda declined "the toolkit's stub" \
        --mca device_cuda_library "$toolkit/lib64/stubs/libcuda.so"
fi
