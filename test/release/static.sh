#!/bin/bash
# With --disable-dlopen, a fully static program runs a two-rank job.
. "$SOURCE/test/release/support.sh"

unpack source
install_from source --prefix="$WORK/opal" --disable-shared --disable-dlopen \
    --without-{hwloc,ucx,openssl,pmix,opencl,hsa}
main_job opal

# shellcheck disable=SC2046 # several flags
compile_exchange -static -Wl,--fatal-warnings \
    $(PKG_CONFIG_PATH=opal/lib/pkgconfig pkg-config --static --cflags --libs opal)
readelf --dynamic exchange >dynamic
holds dynamic "no dynamic section"
for transport in sm tcp; do
    expect 0 opal/bin/opal_run -n 2 --mca transport "self,$transport" \
        --mca transport_tcp_if_include lo ./exchange
    holds out "rank 0 got 1 over $transport" "rank 1 got 0 over $transport"
done

step cmake -S source/examples/cmake -B cmake -DCMAKE_PREFIX_PATH="$WORK/opal"
step cmake --build cmake
expect 0 cmake/version

# A plugin that it cannot load is explained, not passed over.
expect 1 opal/bin/opal_info --mca mca_base_component_path "$PREFIX/lib/opal" \
    --mca device cuda --explain device
cat out err >both
holds both --disable-dlopen
