#!/bin/bash
# Each GPU is one entry at its place, whatever its drivers leave out or add to its address.
# shellcheck source=test/device/support.sh
. "$SOURCE/test/device/support.sh"
needs device/hwloc device/cuda device/hsa device/opencl
sample=$SOURCE/test/device/samples/two_packages.xml
export OPAL_MCA_device_hwloc_topology_file=$WORK/machine.xml

# machine NAME [SED SCRIPT]: the sample machine, edited, with the mocks of that name.
machine() {
    sed "${2-}" "$sample" >machine.xml
    drivers "$1"
    OPAL_MCA_device_cuda_library=$(mock cuda "$1") OPAL_MCA_device_hsa_library=$(mock hsa "$1")
    export OPAL_MCA_device_cuda_library OPAL_MCA_device_hsa_library
}

# gpus ARGUMENT... <<EXPECTED: each GPU's address, partition, NUMA node and views.
gpus() {
    expect 0 opal_info --devices --parsable "$@"
    quiet
    awk -F: 'function flush(   line) {
            line = of["pci_address"] of["partition"] of["numa_node"] views
            if (gpu) print line
            split("", of); views = ""
        }
        $1 != "device" { next }
        $3 == "kind" { flush(); gpu = $4 == "gpu" }
        $3 == "view" && $5 == "api" { views = views "+" $6 }
        { name = $3; sub(/^device:[0-9]*:[a-z_]*:/, ""); of[name] = name "=" $0 " " }
        END { flush() }' out | sed 's/pci_address=//' >found
    diff - found || fail "the GPUs differ, with: $*"
}

# ---- AMD ----

machine good
gpus --mca device ^cuda <<'EOF'
0000:3b:00.0 numa_node=0 +hwloc
0000:c1:00.0 numa_node=2 +hsa+opencl+hwloc
0001:3b:00.0 numa_node=3 +opencl+hwloc
EOF
gpus --mca device opencl,hwloc <<'EOF'
0000:3b:00.0 numa_node=0 +hwloc
0000:c1:00.0 numa_node=2 +opencl+hwloc
0001:3b:00.0 numa_node=3 +opencl+hwloc
EOF
gpus --mca device opencl,hsa <<'EOF'
0000:c1:00.0 +hsa+opencl
0001:3b:00.0 +opencl
EOF

# Another vendor's GPU has the same address in another domain; then one of AMD's has.
machine good 's/0001:\[3b-3b]/0001:[c1-c1]/; s/0001:3b:00.0/0001:c1:00.0/'
gpus --mca device hsa,opencl,hwloc <<'EOF'
0000:3b:00.0 numa_node=0 +hwloc
0000:c1:00.0 numa_node=2 +hsa+opencl+hwloc
0001:3b:00.0 +opencl
0001:c1:00.0 numa_node=3 +hwloc
EOF
sed -i '/0001:c1:00.0/s/10de:2330/1002:740f/' machine.xml
gpus --mca device hsa,opencl,hwloc <<'EOF'
0000:3b:00.0 numa_node=0 +hwloc
0000:c1:00.0 numa_node=2 +hsa+hwloc
0001:3b:00.0 +opencl
0001:c1:00.0 numa_node=3 +hwloc
+opencl
EOF

# A function that is on the bus is no partition.
machine virtual 's/c1:00.0/c1:02.1/'
gpus <<'EOF'
0000:3b:00.0 numa_node=0 +cuda+hwloc
0000:c1:02.1 numa_node=2 +hsa+opencl+hwloc
0001:3b:00.0 numa_node=3 +cuda+opencl+hwloc
EOF

if unshare --map-root-user --mount mount -t tmpfs none /sys 2>/dev/null; then
    # shellcheck disable=SC2016
    expect 0 unshare --map-root-user --mount sh -ec 'mount -t tmpfs none /sys
        mkdir -p /sys/bus/pci/devices/0000:c1:02.1; exec "$@"' - \
        opal_info --devices --parsable --mca device hsa,opencl
    lines device:1: pci_address:0000:c1:02.1
    lacks out :partition:
else
    skip_part "a virtual function without hwloc: this user may not make a mount namespace"
fi

machine mi300
gpus <<'EOF'
0000:3b:00.0 numa_node=0 +cuda+hwloc
0000:c1:00.0 partition=0 numa_node=2 +hsa+opencl+hwloc
0000:c1:00.0 partition=1 numa_node=2 +hsa+opencl+hwloc
0000:c1:00.0 partition=2 numa_node=2 +hsa+opencl+hwloc
0000:c1:00.0 partition=3 numa_node=2 +hsa+opencl+hwloc
0001:3b:00.0 numa_node=3 +cuda+opencl+hwloc
EOF
lines device:4: index:3 view:1:index:3
ROCR_VISIBLE_DEVICES=2 gpus <<'EOF'
0000:3b:00.0 numa_node=0 +cuda+hwloc
0000:c1:00.0 partition=2 numa_node=2 +hsa+opencl+hwloc
0001:3b:00.0 numa_node=3 +cuda+opencl+hwloc
EOF
ROCR_VISIBLE_DEVICES=1,3 gpus --mca device hsa,opencl <<'EOF'
0000:c1:00.0 partition=1 +hsa+opencl
0000:c1:00.0 partition=3 +hsa+opencl
0001:3b:00.0 +opencl
EOF
COLUMNS=200 expect 0 opal_info --devices
holds out 'PCI 0000:c1:00.0, partition 3, seen by hsa+opencl+hwloc'

# ---- NVIDIA's MIG ----

machine mig
gpus --mca device cuda,hwloc <<'EOF'
0000:3b:00.0 numa_node=0 +hwloc
0000:c1:00.0 numa_node=2 +hwloc
0001:3b:00.0 numa_node=3 +cuda+hwloc
0001:3b:00.0 numa_node=3 +cuda+hwloc
EOF
lines device: 2:uuid:80818283-8485-8687-8889-8a8b8c8d8e8f 3:uuid:90919293-9495-9697-9899-9a9b9c9d9e9f \
    {2,3}:'name:Mock GPU MIG 3g.40gb' {2,3}:memory_bytes:42949672960
CUDA_VISIBLE_DEVICES=1 gpus --mca device cuda,hwloc <<'EOF'
0000:3b:00.0 numa_node=0 +hwloc
0000:c1:00.0 numa_node=2 +hwloc
0001:3b:00.0 numa_node=3 +cuda+hwloc
EOF

# A view of the whole GPU is none of its instances.
gpus <<'EOF'
0000:3b:00.0 numa_node=0 +hwloc
0000:c1:00.0 numa_node=2 +hsa+opencl+hwloc
0001:3b:00.0 numa_node=3 +cuda+hwloc
0001:3b:00.0 numa_node=3 +cuda+hwloc
0001:3b:00.0 numa_node=3 +opencl+hwloc
EOF

# ---- Drivers that take 10 s to start, which is more than others get ----

if [[ ${OPAL_TEST_LONG-} ]]; then
    machine cold
    mock opencl libamdocl-cold >vendors/cold.icd
    unset OPAL_MCA_device_base_timeout
    expect 0 opal_info --devices
    counts err 3 'has not answered after 5s'
    holds out cuda+opencl hsa+opencl
fi
