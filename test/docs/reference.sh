#!/bin/bash
# The parameter reference says what the manifests say. It may have components that this build lacks.
. "$SOURCE/test/support/harness.sh"

expect 0 opal_info --markdown
holds out shmem_posix_priority
! grep -vxFf "$SOURCE/docs/reference/parameters.md" out ||
    fail "docs/reference/parameters.md lacks those lines; run make parameter-reference"
