#!/bin/bash
# Every fuzzer builds, and finds nothing in a short run.
. "$SOURCE/test/release/support.sh"

needs clang
unpack source
source/test/fuzz/run "${OPAL_FUZZ_SECONDS:-10}"
