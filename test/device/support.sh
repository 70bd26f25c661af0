# shellcheck shell=bash
# What the shell tests of the device components share.
# shellcheck source=test/support/harness.sh
. "$SOURCE/test/support/harness.sh"

unset {CUDA,ROCR}_VISIBLE_DEVICES OCL_ICD_VENDORS OCL_ICD_FILENAMES OPENCL_VENDOR_PATH XDG_CACHE_HOME
# A machine under load may be slow to start a driver.
export OPAL_MCA_device_base_timeout=120s OPAL_MCA_device_base_test_timeout=240s

# mock cuda|hsa|opencl NAME: prints the path of that mock under a name, which says how it behaves.
mock() {
    cp --remove-destination "$BUILD/test/device/mocks/.libs/$1.so" "$WORK/$1-$2.so"
    echo "$WORK/$1-$2.so"
}

# drivers NAME...: makes those OpenCL mocks the only drivers.
drivers() {
    local name
    export OCL_ICD_VENDORS=$WORK/vendors
    rm -rf vendors && mkdir vendors
    for name; do
        mock opencl "$name" >"vendors/$name.icd"
    done
}

device_count() {
    local count
    count=$(grep -c '^device:[0-9]*:kind:' out || true)
    [[ $count == "$1" ]] || fail "$count devices, not $1: $(grep ':name:' out | head -c 2000; cat err)"
}

# verdict COMPONENT VERDICT REASON ARGS...: what --explain says, which is quietly only if it declined.
verdict() {
    timeout 300 opal_info --explain device --parsable "${@:4}" >out 2>err || true
    lines "mca:device:$1:" "verdict:$2"
    grep "^mca:device:$1:reason:" out >reason
    holds reason "$3"
}

# Runs a command under the permissions of files, which root otherwise overrides.
if [[ $EUID == 0 ]]; then
    UNPRIVILEGED=(setpriv '--bounding-set=-dac_override,-dac_read_search')
else
    UNPRIVILEGED=(env)
fi
export UNPRIVILEGED
