<?xml version="1.0" encoding="UTF-8"?>
<!DOCTYPE topology SYSTEM "hwloc2.dtd">
<topology version="2.0">
  <object type="Machine" os_index="0" cpuset="0xff" complete_cpuset="0xff" nodeset="0xf" complete_nodeset="0xf" allowed_cpuset="0x7f" allowed_nodeset="0xf">
    <info name="HostName" value="sample"/>
    <object type="Package" os_index="0" cpuset="0xf" complete_cpuset="0xf" nodeset="0x3" complete_nodeset="0x3">
      <info name="CPUModel" value="Sample CPU"/>
      <object type="Group" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" kind="0" subkind="0">
        <object type="NUMANode" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" local_memory="17179869184"/>
        <object type="L2Cache" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1" cache_size="1048576" depth="2" cache_linesize="64" cache_associativity="8" cache_type="0">
          <object type="Core" os_index="0" cpuset="0x3" complete_cpuset="0x3" nodeset="0x1" complete_nodeset="0x1">
            <object type="PU" os_index="0" cpuset="0x1" complete_cpuset="0x1" nodeset="0x1" complete_nodeset="0x1"/>
            <object type="PU" os_index="1" cpuset="0x2" complete_cpuset="0x2" nodeset="0x1" complete_nodeset="0x1"/>
          </object>
        </object>
        <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[3b-3b]">
          <object type="PCIDev" pci_busid="0000:3b:00.0" pci_type="0302 [10de:2330] [0000:0000] 01" pci_link_speed="31.500000">
            <info name="PCIDevice" value="Sample GPU"/>
          </object>
        </object>
      </object>
      <object type="Group" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2" kind="0" subkind="0">
        <object type="NUMANode" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2" local_memory="17179869184"/>
        <object type="L2Cache" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2" cache_size="1048576" depth="2" cache_linesize="64" cache_associativity="8" cache_type="0">
          <object type="Core" os_index="1" cpuset="0xc" complete_cpuset="0xc" nodeset="0x2" complete_nodeset="0x2">
            <object type="PU" os_index="2" cpuset="0x4" complete_cpuset="0x4" nodeset="0x2" complete_nodeset="0x2"/>
            <object type="PU" os_index="3" cpuset="0x8" complete_cpuset="0x8" nodeset="0x2" complete_nodeset="0x2"/>
          </object>
        </object>
        <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[5e-5e]">
          <object type="PCIDev" pci_busid="0000:5e:00.0" pci_type="0207 [15b3:101b] [0000:0000] 01" pci_link_speed="31.500000">
            <info name="PCIDevice" value="Sample Adapter"/>
            <object type="OSDev" name="ib0" osdev_type="2"/>
            <object type="OSDev" name="mlx5_0" osdev_type="3"/>
          </object>
        </object>
      </object>
    </object>
    <object type="Package" os_index="1" cpuset="0xf0" complete_cpuset="0xf0" nodeset="0xc" complete_nodeset="0xc">
      <info name="CPUModel" value="Sample CPU"/>
      <object type="Group" cpuset="0x30" complete_cpuset="0x30" nodeset="0x4" complete_nodeset="0x4" kind="0" subkind="0">
        <object type="NUMANode" os_index="2" cpuset="0x30" complete_cpuset="0x30" nodeset="0x4" complete_nodeset="0x4" local_memory="17179869184"/>
        <object type="L2Cache" cpuset="0x30" complete_cpuset="0x30" nodeset="0x4" complete_nodeset="0x4" cache_size="1048576" depth="2" cache_linesize="64" cache_associativity="8" cache_type="0">
          <object type="Core" os_index="2" cpuset="0x30" complete_cpuset="0x30" nodeset="0x4" complete_nodeset="0x4">
            <object type="PU" os_index="4" cpuset="0x10" complete_cpuset="0x10" nodeset="0x4" complete_nodeset="0x4"/>
            <object type="PU" os_index="5" cpuset="0x20" complete_cpuset="0x20" nodeset="0x4" complete_nodeset="0x4"/>
          </object>
        </object>
        <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0000:[c1-c1]">
          <object type="PCIDev" pci_busid="0000:c1:00.0" pci_type="0380 [1002:740f] [0000:0000] 01" pci_link_speed="31.500000">
            <info name="PCIDevice" value="Sample Instinct"/>
          </object>
        </object>
      </object>
      <object type="Group" cpuset="0xc0" complete_cpuset="0xc0" nodeset="0x8" complete_nodeset="0x8" kind="0" subkind="0">
        <object type="NUMANode" os_index="3" cpuset="0xc0" complete_cpuset="0xc0" nodeset="0x8" complete_nodeset="0x8" local_memory="17179869184"/>
        <object type="L2Cache" cpuset="0xc0" complete_cpuset="0xc0" nodeset="0x8" complete_nodeset="0x8" cache_size="1048576" depth="2" cache_linesize="64" cache_associativity="8" cache_type="0">
          <object type="Core" os_index="3" cpuset="0xc0" complete_cpuset="0xc0" nodeset="0x8" complete_nodeset="0x8">
            <object type="PU" os_index="6" cpuset="0x40" complete_cpuset="0x40" nodeset="0x8" complete_nodeset="0x8"/>
            <object type="PU" os_index="7" cpuset="0x80" complete_cpuset="0x80" nodeset="0x8" complete_nodeset="0x8"/>
          </object>
        </object>
        <object type="Bridge" bridge_type="0-1" depth="0" bridge_pci="0001:[3b-3b]">
          <object type="PCIDev" pci_busid="0001:3b:00.0" pci_type="0302 [10de:2330] [0000:0000] 01" pci_link_speed="31.500000">
            <info name="PCIDevice" value="Sample GPU"/>
          </object>
        </object>
      </object>
    </object>
  </object>
  <distances2 type="NUMANode" nbobjs="4" kind="5" name="NUMALatency" indexing="os">
    <indexes length="8">0 1 2 3 </indexes>
    <u64values length="48">10 12 32 32 12 10 32 21 32 32 10 12 32 21 12 10 </u64values>
  </distances2>
</topology>
