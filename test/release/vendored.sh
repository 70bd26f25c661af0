#!/bin/bash
# Two libraries that each hide a libopal, and Open MPI, work in one process.
. "$SOURCE/test/release/support.sh"

have mpicc.openmpi || skip "Open MPI is not installed"
cp -R "$SOURCE/examples/vendored" runtime
unpack runtime/libopal
(cd runtime && step autoreconf --install --no-recursive)
install_from runtime --prefix="$WORK/first" --disable-static

(cd first && find . ! -type d | grep -v runtime) && fail "the subproject installed those files"
[[ $(nm --dynamic --defined-only --format=just-symbols first/lib/libruntime.so) == runtime_trade ]] ||
    fail "the library exports more than its own function"
readelf --dynamic first/lib/libruntime.so >dynamic
lacks dynamic libopal libltdl

# shellcheck disable=SC2086 # CC may hold flags
step $CC -shared -fPIC -pthread -o libsecond.so -Druntime_trade=second_trade \
    -Iruntime/libopal/opal/include runtime/runtime.c build/libopal/.libs/libopal.a
step mpicc.openmpi -o host "$SOURCE/test/release/vendored_host.c" -I"$SOURCE" \
    -Lfirst/lib -lruntime -L. -lsecond -Wl,-rpath,"$WORK/first/lib:$WORK"

# Each copy reads the variables of the runtime's own prefix.
export OPAL_MCA_transport=nosuch RUNTIME_MCA_transport=self,sm
expect 0 mpirun.openmpi --allow-run-as-root --oversubscribe -n 2 --mca pml ob1 \
    --mca btl self,vader --mca oob_tcp_if_include lo ./host
holds out "rank 0 got 11 and 21" "rank 1 got 10 and 20"
