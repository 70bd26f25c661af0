#!/bin/bash
# examples/checksum, built outside the tree, in C and in C++.
. "$SOURCE/test/support/harness.sh"

cp "$SOURCE"/examples/checksum/* .
(($(wc -l <crc32.c) < 30)) || fail "the loadable component has grown to 30 lines"
printf 123456789 >input # the check values below are the published ones for this text

sums_to() {
    expect 0 ./digest <input
    [[ $(<out) == "$1" && ! -s err ]] || fail "expected $1: $(cat out err)"
}

compile digest -std=c11 -Wall -Wextra -Wpedantic -Werror digest.c adler32.c
sums_to 'adler32 091e01de'

mkdir -p .digest/plugins
for language in '-std=c11 -Wextra -Wpedantic' '-x c++' '-x c++ -std=c++20 -Wpedantic'; do
    # shellcheck disable=SC2086 # several options
    compile .digest/plugins/mca_checksum_crc32.so $language -Wall -Werror -shared -fPIC -O2 \
        -fvisibility=hidden -fdata-sections -Wl,--gc-sections -s crc32.c -lstdc++
    sums_to 'crc32 cbf43926'
done

OPAL_MCA_checksum=adler32 sums_to 'crc32 cbf43926'
DIGEST_checksum=adler32 DIGEST_checksum_base_block=2 sums_to 'adler32 091e01de'
echo 'checksum_crc32_polynomial = castagnoli' >.digest/params.conf
sums_to 'crc32 e3069283'
DIGEST_checksum_base_block=1g expect 1 ./digest <input
holds err checksum_base_block 'from 1 to 16m'
DIGEST_cheksum=adler32 expect 0 ./digest <input
holds err 'did you mean checksum?'

# opal_info lists a framework that it has never heard of, and all of it once it has the host.
embedder=(--env-prefix DIGEST_ --user-file .digest/params.conf --component-path .digest/plugins)
DIGEST_checksum_crc32_priority=5 expect 0 opal_info "${embedder[@]}" --all --parsable
holds out checksum_crc32_polynomial:value:castagnoli checksum_crc32_priority:value:5
lacks out adler32
DIGEST_checksum_crc32_priority=5 expect 0 opal_info --host digest --all --parsable
holds out checksum_crc32_polynomial:value:castagnoli checksum_crc32_priority:value:5 \
    checksum_base_block:default:1048576 mca:checksum:adler32:built_in:true
lines plugins:path: "$WORK/.digest/plugins"
DIGEST_mca_base_component_path=/:SYSTEM_DEFAULT expect 0 opal_info --host digest --parsable
lines plugins:path: "\"/:$WORK/.digest/plugins\""
expect 0 opal_info --host digest --markdown
holds out checksum_crc32_polynomial
echo 'checksum_base_block = 0' >>.digest/params.conf
expect 1 opal_info --host digest --check
holds err params.conf:2 'from 1 to 16m'
expect 1 opal_info --host digest --explain checksum
holds err 'only the program that declares'
