#!/bin/bash
# Jobs and the tools work, with no warning, where memfd_create() is refused or the kernel is old.
. "$SOURCE/test/job/support.sh"

sandbox=$BUILD/test/support/sandbox
"$sandbox" no-memfd true || skip "this system has no seccomp filters"
if have python3; then
    expect 1 "$sandbox" no-memfd python3 -c 'import os; os.memfd_create("")'
    holds err PermissionError
    expect 1 "$sandbox" old-kernel python3 -c 'import os; os.pidfd_open(1)'
    holds err 'not implemented'
fi

for place in no-memfd old-kernel; do
    expect 0 "$sandbox" $place opal_run -n 12 "$RANK" join talk leave join talk leave
    quiet
    for shmem in mmap posix sysv; do
        expect 0 "$sandbox" $place opal_run -n 2 --mca shmem $shmem opal_bench --scale 1000
        quiet
        grep -qw sm out || fail "$place, $shmem: the benchmark did not use sm: $(cat out)"
    done
    expect 0 "$sandbox" $place opal_run -n 2 opal_bench --suite ops --scale 1000
    quiet

    # The helper must not hand a driver the host's descriptors.
    if built device/cuda; then
        cp "$BUILD/test/device/mocks/.libs/cuda.so" nosy.so
        expect 0 "$sandbox" $place opal_info --devices --mca device cuda \
            --mca device_cuda_library "$WORK/nosy.so" 77</dev/null
        quiet
        expect 1 "$sandbox" $place opal_info --explain device --mca device cuda \
            --mca device_cuda_library "$WORK/absent.so"
        holds out 'no runtime'
    fi
done
