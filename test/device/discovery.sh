#!/bin/bash
# The whole inventory: this machine against lstopo, and a stored one with every mock on it.
# shellcheck source=test/device/support.sh
. "$SOURCE/test/device/support.sh"
needs device/hwloc

# ---- This machine ----

export OPAL_MCA_device=hwloc
expect 0 opal_info --devices --parsable
quiet
allowed=$(sed -n 's/^Cpus_allowed_list:\s*//p' /proc/self/status)
last=${allowed##*[,-]}
if have lstopo-no-graphics; then
    for pair in package:package numa:numanode core:core thread:pu; do
        ours=$(grep -c "^topology:[0-9]*:kind:${pair%:*}$" out)
        theirs=$(lstopo-no-graphics --disallowed --no-io --only "${pair#*:}" | wc -l)
        [[ $ours == "$theirs" ]] || fail "$ours of kind ${pair%:*}, and lstopo has $theirs"
    done
else
    skip_part "the topology against lstopo: hwloc's tools are not installed"
fi
expect 0 taskset -c "$last" opal_info --devices --parsable
lines topology:0: kind:machine "allowed_cpus:$last"
[[ $(grep -c ':allowed:true$' out) == 2 ]] || fail "not just one core and one thread are allowed"

verdict hwloc declined "$WORK/absent.xml" --mca device_hwloc_topology_file "$WORK/absent.xml"
holds err warning device_hwloc_topology_file
verdict cuda excluded hwloc

# An installation without its helper says so, and can still probe in the host.
cp -a "$PREFIX" moved
rm moved/libexec/opal/opal_device_probe
expect 1 moved/bin/opal_info --devices
holds err "$WORK/moved/libexec/opal/opal_device_probe" device_base_isolate=false
expect 0 moved/bin/opal_info --devices --mca device_base_isolate false

# So does one whose helper ends at once, answers junk, or hangs.
broken_helper() {
    printf '#!/bin/sh\n%s\n' "$1" >moved/libexec/opal/opal_device_probe
    chmod +x moved/libexec/opal/opal_device_probe
    expect 1 moved/bin/opal_info --devices --mca device hwloc "${@:3}"
    holds err "$2"
}
broken_helper true 'no answer that can be read'
broken_helper 'exec yes >&0' 'no answer that can be read'
broken_helper 'exec sleep 600' 'raise device_base_timeout' --mca device_base_timeout 300ms
expect 1 "$PREFIX/libexec/opal/opal_device_probe"
holds err 'opal_info --devices'

# ---- A machine with two packages, three GPUs and a network adapter ----

needs device/cuda device/hsa device/opencl
unset OPAL_MCA_device
drivers good
export OPAL_MCA_device_hwloc_topology_file=$SOURCE/test/device/samples/two_packages.xml
OPAL_MCA_device_cuda_library=$(mock cuda good) OPAL_MCA_device_hsa_library=$(mock hsa good)
export OPAL_MCA_device_cuda_library OPAL_MCA_device_hsa_library

COLUMNS=200 expect 0 opal_info --devices --level 1
quiet
diff - out <<'EOF'
Devices
  Machine: sample, 64 GiB, 4 cores, CPUs 0-7, this process may use CPUs 0-6
  |- Package 0: Sample CPU, 2 cores, CPUs 0-3
  |  |- NUMA node 0: 16 GiB, CPUs 0-1
  |  |  `- Device 1 (gpu): Mock GPU, 40 GiB, 132 compute units, PCI 0000:3b:00.0, seen by cuda+hwloc
  |  `- NUMA node 1: 16 GiB, CPUs 2-3
  |     `- Device 4 (network): Sample Adapter, ib0 mlx5_0, PCI 0000:5e:00.0, seen by hwloc
  |- Package 1: Sample CPU, 2 cores, CPUs 4-7
  |  |- NUMA node 2: 16 GiB, CPUs 4-5
  |  |  `- Device 2 (gpu): Mock Instinct, 64 GiB, 104 compute units, PCI 0000:c1:00.0, seen by hsa+opencl+hwloc
  |  `- NUMA node 3: 16 GiB, CPUs 6-7
  |     `- Device 3 (gpu): Mock GPU, 80 GiB, 132 compute units, PCI 0001:3b:00.0, seen by cuda+opencl+hwloc
  `- Device 0 (cpu): Mock CPU, 64 GiB, seen by hsa
EOF

expect 0 opal_info --devices --parsable
device_count 5
lines topology:3: kind:numa parent:2 cpus:0-1 distance_0:10 distance_3:32
lines device:3: pci_address:0001:3b:00.0 view:0:api:cuda view:1:api:opencl view:2:api:hwloc \
    compute_units:132 view:1:compute_units:7 numa_node:3 cpus:6-7 \
    link_bytes_per_second:31500000000
mv out first
expect 0 opal_info --devices --parsable
cmp first out

expect 0 opal_info --devices --parsable --mca device_opencl_priority 99
lines device:3: view:0:api:opencl compute_units:7 memory_bytes:85899345920

# A GPU that CUDA hides is still on the bus.
CUDA_VISIBLE_DEVICES=0 expect 0 opal_info --devices --parsable
lines device:1: pci_address:0000:3b:00.0 view:0:api:hwloc

expect 0 opal_info --devices --level 3
holds out 'Cache: L2, 1 MiB' 'compute capability 8.6'
lacks out wavefront_size Thread
expect 0 opal_info --devices --level 9
holds out wavefront_size unknown 'Thread 7: not for this process'

if opal_info --json >/dev/null 2>&1 && have jq; then
    expect 0 opal_info --devices --json
    jq -e '.device[3] as $gpu | $gpu.memory_bytes == 85899345920 and $gpu.ecc == true and
        [$gpu.view[].api] == ["cuda", "opencl", "hwloc"] and
        .topology[$gpu.parent].numa_node == 3' out >/dev/null || fail "the JSON is wrong"
else
    skip_part "--devices --json: needs jansson and jq"
fi

# ---- The example ----

compile server "$SOURCE/examples/database_server.c"
LD_LIBRARY_PATH=$PREFIX/lib expect 0 ./server 4
quiet
holds out 'worker 0: CPU 0, Mock GPU at 0000:3b:00.0' 'worker 1: CPU 2, Mock GPU at 0000:3b:00.0' \
    'worker 2: CPU 4, Mock Instinct at 0000:c1:00.0' 'worker 3: CPU 6, Mock GPU at 0001:3b:00.0'
CUDA_VISIBLE_DEVICES=0 LD_LIBRARY_PATH=$PREFIX/lib expect 0 ./server 4
lacks out 0000:3b:00.0
