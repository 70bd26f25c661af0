#!/bin/bash
# Built-in components beside plugins: they are listed, set and chosen just as plugins are.
. "$SOURCE/test/release/support.sh"

unpack source
list=shmem,transport-sm,job/local
! pkg-config --exists hwloc || list+=,device-hwloc
! pkg-config --exists ucx || list+=,transport-ucx
install_from source --prefix="$WORK/opal" --enable-mca-static="$list" --without-{pmix,opencl,hsa}
ls opal/lib/opal >plugins
holds plugins mca_transport_self.so mca_transport_tcp.so mca_job_singleton.so
lacks plugins mca_shmem_ mca_transport_sm mca_job_local hwloc ucx
ldd opal/lib/libopal.so >needed
lacks needed libucs

main_job opal
for tree in "$PREFIX" opal; do
    expect 0 "$tree/bin/opal_info" --all --parsable
    grep -E '^mca:(shmem|transport:sm|job:local):.*(version|param)' out >"listed.${tree##*/}"
done
diff listed.* || fail "built-in components are listed differently"

expect 0 opal/bin/opal_info --mca shmem ^mmap --explain shmem --parsable
holds out mca:shmem:mmap:verdict:excluded mca:shmem:posix:verdict:selected
