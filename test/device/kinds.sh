#!/bin/bash
# Kinds of core and of memory, on a machine that hwloc's own tools make up.
# shellcheck source=test/device/support.sh
. "$SOURCE/test/device/support.sh"
needs device/hwloc lstopo-no-graphics hwloc-annotate
export OPAL_MCA_device=hwloc OPAL_MCA_device_hwloc_topology_file=$WORK/machine.xml COLUMNS=200

annotate() {
    hwloc-annotate machine.xml machine.xml "$@"
}

lstopo-no-graphics -i 'pack:1 [numa(memory=4GiB)] [numa(memory=1GiB)] [numa] core:3 pu:1' machine.xml
sed -i '/"NUMANode" os_index="0"/s/ cpuset/ subtype="DRAM"&/
    /"NUMANode" os_index="1"/s/ cpuset/ subtype="HBM"&/
    /"NUMANode" os_index="2"/s/ local_memory="[0-9]*"//' machine.xml
annotate root info HostName 'made-up'
annotate package:0 info CPUModel ' Padded CPU      '
annotate numa:0 memattr Bandwidth 0x7 102400
annotate numa:1 memattr Bandwidth 0x7 409600
annotate numa:1 memattr Latency 0x7 130
cp machine.xml alike.xml
annotate root cpukind 0x3 0 0 CoreType IntelAtom
annotate root cpukind 0x4 1 0 CoreType IntelCore
annotate root cpukind 0x4 1 0 FrequencyMaxMHz 5200

check_hybrid() {
    expect 0 opal_info --devices --level 3 "$@"
    quiet
    sed '/^$/,$d; s/, this process may use.*//; s/, not for this process//' out | diff - <(
        cat <<'EOF'
Devices
  Machine: made-up, 5 GiB, 1 performance core, 2 efficiency cores, CPUs 0-2
  `- Package 0: Padded CPU, 1 performance core, 2 efficiency cores, CPUs 0-2
     |- NUMA node 0: DRAM, 4 GiB, 100 GiB/s, CPUs 0-2
     |- NUMA node 1: HBM, 1 GiB, 400 GiB/s, 130 ns, CPUs 0-2
     |- NUMA node 2: CPUs 0-2
     |- Core 0: efficiency, CPU 0
     |- Core 1: efficiency, CPU 1
     `- Core 2: performance, 5200 MHz, CPU 2
EOF
    )
    expect 0 opal_info --devices --parsable "$@"
    lines topology: '1:name:Padded CPU' 2:memory_kind:DRAM 3:memory_kind:HBM 3:latency_ns:130 \
        3:bandwidth_bytes_per_second:429496729600 {5,6}:core_kind:efficiency 5:numa_node:0 \
        {5,6}:core_type:IntelAtom 5:performance_rank:0 {9,10}:core_kind:performance \
        9:performance_rank:1 9:clock_mhz:5200
    lacks out topology:4:memory_bytes: topology:2:latency_ns:
}
check_hybrid

# The component as it is built against hwloc 3.
if [[ -d $PREFIX/lib/opal && -f $PREFIX/lib/opal/mca_device_hwloc.so ]]; then
    mkdir three
    cp "$BUILD/test/device/mocks/.libs/hwloc3.so" three/mca_device_hwloc.so
    check_hybrid --mca mca_base_component_path "$WORK/three"
else
    skip_part "hwloc 3's declarations: the component is built in"
fi

# Arm's cores have a rank and no type, and may be of three kinds.
cp alike.xml machine.xml
for rank in 0 1 2; do
    annotate root cpukind $((1 << rank)) "$rank" 0
done
expect 0 opal_info --devices --parsable
lines topology: 5:core_kind:efficiency {7,9}:core_kind:performance 9:performance_rank:2

# A favoured core is no other kind.
cp alike.xml machine.xml
annotate root cpukind 0x3 -1 0 FrequencyMaxMHz 4700
annotate root cpukind 0x4 -1 0 FrequencyMaxMHz 4800
expect 0 opal_info --devices --parsable
lines topology: 9:performance_rank:1
lacks out core_kind:
sed -i 's/4700/3500/' machine.xml
expect 0 opal_info --devices --parsable
lines topology: 5:core_kind:efficiency 9:core_kind:performance

cp alike.xml machine.xml
annotate root cpukind 0x7 0 0 FrequencyMaxMHz 3000
expect 0 opal_info --devices --level 9
holds out '3 cores'
lacks out efficiency performance

# A core's node is its ordinary memory, though the other kind is nearer.
lstopo-no-graphics -f -i 'pack:1 [numa] group:2 [numa] core:1 pu:1' machine.xml
sed -i '/"NUMANode" os_index="[01]"/s/ cpuset/ subtype="HBM"&/' machine.xml
expect 0 opal_info --devices --parsable
[[ $(grep -c ':numa_node:2$' out) == 5 ]] || fail "$(grep numa_node out)"
