#!/bin/bash
# The opencl component against mock drivers, good and bad, behind the real ICD loader.
# shellcheck source=test/device/support.sh
. "$SOURCE/test/device/support.sh"
needs device/opencl
export OPAL_MCA_device=opencl

list() {
    expect 0 opal_info --devices --parsable "$@"
}

# A refused attribute is unknown, and a zero is a zero.
drivers good
list
quiet
device_count 2
lines device:0: uuid:10111213-1415-1617-1819-1a1b1c1d1e1f pci_address:0001:3b:00.0 compute_units:7 \
    type:gpu
lines device:1: pci_location:c1:00.0 index:1 cache_bytes:0 "driver:$WORK/vendors/good.icd" \
    'board_name:Mock Instinct'
lacks out :memory_bytes: device:1:uuid: device:1:pci_address:

# Two drivers of one device give one entry, unless they tell only its name or part of its address.
drivers good again
list
device_count 3
lines device:0:view: "0:driver:$WORK/vendors/again.icd" "1:driver:$WORK/vendors/good.icd"
drivers plain1 plain2
list
device_count 4

drivers long
list
lines device:0: "name:$(printf '%100000s' '' | tr ' ' M)"
drivers odd
expect 0 opal_info --devices --level 9
lacks out $'\033'
if opal_info --json >/dev/null 2>&1; then
    expect 0 opal_info --devices --json
    holds out '"Mock: \"'
fi

# Each of these two waits until the other has started.
drivers plain-meet1 plain-meet2
list
device_count 4

OCL_ICD_VENDORS=$WORK/absent/ OPAL_MCA_device=opencl,hwloc list
holds err OCL_ICD_VENDORS "$WORK/absent"

# Every bad driver is named, and costs only its own devices.
drivers plain plain-print plain-flood plain-close plain-partly crash exit fails foreign empty
echo junk >junk.so
echo "$WORK/junk.so" >vendors/junk.icd
echo libm.so.6 >vendors/other.icd
echo "$WORK/uninstalled.so" >vendors/stale.icd
touch vendors/blank.icd vendors/notes.txt
mkfifo vendors/pipe.icd
list
device_count 10
lacks out 'mock on'
holds err 'plain-print.icd printed: mock on stdout\nmock on stderr' 'plain-flood.icd printed: 000' \
    'crash.icd crashed with signal 6' 'exit.icd exited with status 0' \
    'fails.icd fails to list its platforms' "plain-partly.icd fails to list a platform's devices" \
    'does not accept a platform of' 'junk.so cannot be loaded' 'libm.so.6 is no installable' \
    'blank.icd names no library' 'pipe.icd: it is a device, pipe or socket'
lacks err empty.icd uninstalled notes.txt plain.icd plain-close.icd

drivers good hang1 hang2
list --mca device_base_timeout 5s
device_count 2
holds err 'hang1.icd gave no answer within 5s' 'hang2.icd gave no answer within 5s'
while read -r process; do
    [[ ! -e /proc/$process ]] || fail "the hung driver, process $process, is still there"
done < <(cat opencl-hang[12].so.pids)

# The reasons.
drivers
verdict opencl declined 'no runtime: '
lacks err warning
drivers empty
verdict opencl declined 'no device: '
lacks err warning
drivers crash empty
verdict opencl failed 'broken driver: '
drivers good
chmod 0 vendors/good.icd
expect 1 "${UNPRIVILEGED[@]}" opal_info --devices
holds err warning 'no permission: ' good.icd

# The loader's variables, in each of their forms.
drivers good crash
for choice in "$WORK/vendors/good.icd" good.icd "$(mock opencl good)"; do
    OPENCL_VENDOR_PATH=$WORK/vendors OCL_ICD_VENDORS=$choice list
    quiet
    device_count 2
done
for choice in "$WORK/absent" absent.icd; do
    OCL_ICD_VENDORS=$choice verdict opencl declined "OCL_ICD_VENDORS names $choice"
    holds err warning
done
verdict opencl declined 'device_opencl_library names' --mca device_opencl_library "$WORK/absent.so"
holds err warning
verdict opencl failed 'lacks clGetPlatformIDs' --mca device_opencl_library libm.so.6

# In the host, where the loader has every driver at once, the result is the same.
drivers good plain
list
mv out isolated
list --mca device_base_isolate false
cmp isolated out

# --test finds out a device that is listed and does not compute, whichever way it fails.
drivers plain-fragile plain-illiterate
expect 1 opal_info --devices --test --parsable
device_count 4
holds err '4 of 4 device tests failed'
lacks out test_passed:true
holds out 'device:0:test_error:broken driver: ' 'device:1:test_error:work-item (0, 0, 0) computed 0,' \
    'device:2:test_error:building the kernel failed with OpenCL error -11: mock build log'
drivers stuck
expect 1 opal_info --devices --test --mca device_base_test_timeout 1s
holds out 'test FAILED'
holds err device_base_test_timeout
