#!/bin/bash
# examples/heap.c builds against the installation and repairs what its killed child leaves.
. "$SOURCE/test/support/harness.sh"

compile heap "$SOURCE/examples/heap.c"
for debug in false true; do
    OPAL_MCA_shmem_base_heap_debug=$debug expect 0 ./heap
    [[ $(sort out) == $'1\n4\n9\nlength: 3' ]] || fail "the example printed: $(<out)"
done

OPAL_MCA_shmem_base_heap_debug=perhaps expect 1 ./heap
holds err shmem_base_heap_debug perhaps
