#!/bin/bash
# The parameter reference says what the manifests say. It may have components that this build lacks.
. "$SOURCE/test/support/harness.sh"

expect 0 opal_info --markdown
holds out shmem_posix_priority
! grep -vxFf "$SOURCE/docs/parameter-reference.md" out ||
    fail "docs/parameter-reference.md lacks those lines; run make parameter-reference"
