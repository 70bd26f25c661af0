#!/bin/bash
# configure refuses what it cannot do, and says why.
. "$SOURCE/test/release/support.sh"

unpack source
refuses() {
    expect 1 source/configure --config-cache "${@:2}"
    holds err "$1"
}
refuses "can be moved there afterwards" --prefix="$WORK/a b"
refuses "takes no directory" --with-hwloc=/usr
refuses "this build has no shmem-nosuch" --enable-mca-static=job,shmem-nosuch
refuses "this build has no device-hwloc" --enable-mca-static=device-hwloc --without-hwloc
refuses "cannot load plugins" --enable-static --enable-dlopen
refuses "job/pmix is not built in" --enable-static --with-pmix
refuses "transport/ucx is not built in" --disable-dlopen --enable-mca-static=transport-sm --with-ucx
refuses "would have no components" --disable-dlopen --disable-mca-static

rm config.cache
for package in hwloc ucx pmix jansson check; do
    refuses "--with-$package was given, but $package is missing" "--with-$package" PKG_CONFIG=false
done
rm config.cache
refuses "install ocl-icd-opencl-dev" --with-opencl ac_cv_have_decl_CL_DEVICE_PCI_BUS_INFO_KHR=no
refuses "install libhsa-runtime-dev" --with-hsa ac_cv_have_decl_HSA_AMD_AGENT_INFO_UUID=no
refuses "install libltdl-dev" ac_cv_lib_ltdl_lt_dlopen=no
refuses "needs glibc 2.28" ac_cv_have_decl_SHM_STAT_ANY=no

mkdir old
for package in pmix:3.2.3 hwloc:2.2.0 ucx:1.12.1; do
    printf 'Name: old\nDescription: old\nVersion: %s\n' "${package#*:}" >"old/${package%:*}.pc"
    rm -f config.cache
    refuses "${package%:*} is missing or too old" "--with-${package%:*}" PKG_CONFIG_PATH="$WORK/old"
done
rm -f config.cache
refuses "needs gcc 8" CC="gcc -U__GNUC__ -D__GNUC__=7"
