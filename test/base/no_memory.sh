#!/bin/bash
# Each allocation of opal_info fails in turn. It gives the right output or a message, and no crash.
. "$SOURCE/test/support/harness.sh"
[[ -z $SANITIZER ]] || skip "a sanitizer has its own malloc"
[[ $CC != *--coverage* ]] || skip "libgcov crashes when an allocation of its own fails"

compile no_memory.so -shared -fPIC -D_GNU_SOURCE "$SOURCE/test/base/no_memory.c"
printf '%s\n' 'shmem = posix,sysv' $'shmem_mmap_backing_file_base_dir = ~/caf\xc3\xa9' >settings

sweep() {
    local turn status
    expect 0 opal_info "$@"
    mv out right
    for ((turn = 1; ; turn++)); do
        status=0
        OPAL_TEST_FAIL=$turn LD_PRELOAD=./no_memory.so opal_info "$@" >out 2>err || status=$?
        rm failed 2>/dev/null || break
        ((status <= 1)) || fail "allocation $turn of opal_info $* gave the status $status"
        [[ -s err ]] || cmp out right || fail "allocation $turn of opal_info $* failed unseen"
    done
    ((turn > 20)) || fail "only $turn allocations were seen"
}

sweep --tune settings --explain shmem
sweep --check settings
sweep --tune settings --changed --parsable
if opal_info --json >/dev/null 2>&1; then
    sweep --tune settings --changed --json
fi
