#!/bin/bash
# Real OpenCL drivers, POCL and Oclgrind: every field against clinfo's, and a kernel on each device.
# shellcheck source=test/device/support.sh
. "$SOURCE/test/device/support.sh"
needs device/opencl
oclgrind=/usr/lib/oclgrind/liboclgrind-rt-icd.so
[[ -f /etc/OpenCL/vendors/pocl.icd && -f $oclgrind ]] || skip "needs pocl-opencl-icd and oclgrind"
needs clinfo

mkdir vendors
echo "$oclgrind" >vendors/oclgrind.icd
cp /etc/OpenCL/vendors/pocl.icd vendors/
# Without a limit, POCL's memory follows what the machine has at the moment.
export OCL_ICD_VENDORS=$WORK/vendors OPAL_MCA_device=opencl POCL_DEVICES='pthread basic' \
    POCL_MEMORY_LIMIT=1

expect 0 opal_info --devices --test --parsable
quiet
device_count 3
lines device: {0,1,2}:test_passed:true

declare -A queries=(
    [platform_name]=PLATFORM_NAME [platform_vendor]=PLATFORM_VENDOR
    [platform_version]=PLATFORM_VERSION [platform_profile]=PLATFORM_PROFILE
    [platform_extensions]=PLATFORM_EXTENSIONS [name]=DEVICE_NAME [vendor]=DEVICE_VENDOR
    [vendor_id]=DEVICE_VENDOR_ID [type]=DEVICE_TYPE [version]=DEVICE_VERSION
    [driver_version]=DRIVER_VERSION [opencl_c_version]=DEVICE_OPENCL_C_VERSION
    [profile]=DEVICE_PROFILE [extensions]=DEVICE_EXTENSIONS [available]=DEVICE_AVAILABLE
    [compiler_available]=DEVICE_COMPILER_AVAILABLE [compute_units]=DEVICE_MAX_COMPUTE_UNITS
    [clock_mhz]=DEVICE_MAX_CLOCK_FREQUENCY [address_bits]=DEVICE_ADDRESS_BITS
    [memory_bytes]=DEVICE_GLOBAL_MEM_SIZE [max_allocation_bytes]=DEVICE_MAX_MEM_ALLOC_SIZE
    [local_memory_bytes]=DEVICE_LOCAL_MEM_SIZE
    [constant_memory_bytes]=DEVICE_MAX_CONSTANT_BUFFER_SIZE
    [cache_bytes]=DEVICE_GLOBAL_MEM_CACHE_SIZE [cache_line_bytes]=DEVICE_GLOBAL_MEM_CACHELINE_SIZE
    [ecc]=DEVICE_ERROR_CORRECTION_SUPPORT [fp16]=DEVICE_HALF_FP_CONFIG
    [fp32]=DEVICE_SINGLE_FP_CONFIG [fp64]=DEVICE_DOUBLE_FP_CONFIG
    [max_work_group_size]=DEVICE_MAX_WORK_GROUP_SIZE
    [max_work_group_dimensions]=DEVICE_MAX_WORK_ITEM_DIMENSIONS
    [max_work_group_x]=DEVICE_MAX_WORK_ITEM_SIZES [max_work_group_y]=DEVICE_MAX_WORK_ITEM_SIZES
    [max_work_group_z]=DEVICE_MAX_WORK_ITEM_SIZES
)

# theirs INDEX FIELD: clinfo's value in libopal's spelling. It fails if clinfo shows none.
theirs() {
    local value sizes
    value=$(grep -m 1 -E "^(\[[^/]*/$1\])? +CL_${queries[$2]}( |$)" clinfo.txt) || return
    value=$(sed -E 's/^[^ ]* +CL_[A-Z_]+ *//' <<<"$value")
    read -ra sizes <<<"$value"
    case $2 in
    vendor_id) echo $((value)) ;;
    max_work_group_x) echo "${sizes[0]}" ;;
    max_work_group_y) echo "${sizes[1]}" ;;
    max_work_group_z) echo "${sizes[2]}" ;;
    type) grep -oE '[A-Z]+\b' <<<"${value}" | tac | xargs | tr '[:upper:]' '[:lower:]' ;;
    fp* | ecc | *available) sed -E 's/CL_(FP_)?|\| //g; s/.*/\L&/' <<<"$value" ;;
    *) echo "$value" ;;
    esac
}

for device in 0 1 2; do
    driver=$(sed -n "s/^device:$device:driver://p" out)
    index=$(sed -n "s/^device:$device:index://p" out)
    OCL_ICD_VENDORS=$driver clinfo --raw --all-props >clinfo.txt
    compared=0
    while IFS=: read -r field ours; do
        case $field in api | driver | driver_key | index | test_passed | unknown) continue ;; esac
        ours=${ours# } # a blank that clinfo's columns hide
        # POCL sets this bit for every precision, and clinfo shows it only for single.
        [[ $field != fp16 && $field != fp64 ]] || ours=${ours% correctly_rounded_divide_sqrt}
        expected=$(theirs "$index" "$field") || fail "clinfo lacks $field of $driver"
        # A CPU's clock changes from one moment to the next.
        [[ $ours == "$expected" || ($field == clock_mhz && $driver == *pocl* && $ours -gt 0) ]] ||
            fail "$field of device $device is '$ours', and clinfo says '$expected'"
        compared=$((compared + 1))
    done < <(sed -n "s/^device:$device:view:0://p" out)
    # A driver may refuse to tell of half precision, and nothing else.
    ((compared >= ${#queries[@]} - 1)) || fail "only $compared fields of device $device are known"
done
