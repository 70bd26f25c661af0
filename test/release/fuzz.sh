#!/bin/bash
# Every fuzzer builds, and finds nothing in a short run.
. "$SOURCE/test/release/support.sh"

command -v clang >/dev/null || skip "clang is not installed"
unpack source
source/test/fuzz/run "${OPAL_FUZZ_SECONDS:-10}"
