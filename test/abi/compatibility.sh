#!/bin/bash
# What was built against the frozen headers, or stored by their release, still works.
. "$SOURCE/test/support/harness.sh"
abi=$SOURCE/test/abi
. "$abi/common.sh"

[[ -f $abi/libopal.abi ]] || fail "there is no baseline; run \`make abi-freeze\`"
library=$PREFIX/lib/libopal.so
[[ -f $library ]] || skip "this build has no shared library"
read -ra compiler <<<"$CC"

# Every declared function is exported with a version, and nothing else is.
nm --dynamic --defined-only --format=just-symbols "$library" | grep -v '^OPAL_[0-9.]*$' |
    sed 's/@@OPAL_[0-9.]*$//' | LC_ALL=C sort >exported
declared_functions "$PREFIX/include" | diff - exported ||
    fail "libopal.map does not list the headers' functions; see docs/internals/contributing.md"

frozen=(-I"$abi/include" "$library" "-Wl,-rpath,$PREFIX/lib")
expect 0 "${compiler[@]}" -o exchange "$SOURCE/test/release/exchange.c" "${frozen[@]}"
expect 0 opal_run -n 2 ./exchange
holds out "rank 0 got 1 over sm"

mkdir plugins
expect 0 "${compiler[@]}" -shared -fPIC -o plugins/mca_shmem_frozen.so "$abi/component.c" \
    "${frozen[@]}"
expect 0 "${compiler[@]}" -o samples "$abi/samples.c" "${frozen[@]}"
export OPAL_MCA_mca_base_component_path=$WORK/plugins:SYSTEM_DEFAULT
for release in "$abi"/samples/*; do
    cp "$release"/* .
    expect 0 ./samples read
    holds out "shmem: frozen"
done
OPAL_MCA_shmem_frozen_limit=4k expect 0 ./samples read
holds out "shmem: mmap"

have abidiff || skip "the comparison with the baseline needs abigail-tools"
compare() {
    abidiff --no-added-syms --leaf-changes-only --suppressions "$abi/growth.suppr" "$@" ||
        fail "the ABI has changed; see docs/internals/contributing.md"
}

# No function's signature shows the operation tables or the flags. So a probe names every type and
# prints every constant of the frozen headers, and is built with those and with today's.
cp -R "$abi/include" kept
chmod -R u+w kept
sed -i -f "$abi/removed.sed" kept/opal/*.h
(cd kept && printf '#include <%s>\n' opal.h opal/*.h) >probe.c
gcc -E -P -Ikept probe.c >declarations
{
    grep -oP '^} \Kopal_\w+(?=;)' declarations | sed 's/.*/& *probe_&;/'
    printf '#include <stdio.h>\nint main(void) {\n'
    grep -oP '\bOPAL_[A-Z0-9_]+\b' declarations | sort -u | sed 's/.*/printf("& %d\\n", &);/'
    echo '}'
} >>probe.c
expect 0 gcc -g -rdynamic -o frozen -Ikept probe.c
expect 0 gcc -g -rdynamic -o today -I"$PREFIX/include" probe.c
compare frozen today
diff <(./frozen) <(./today) || fail "those constants have changed"

if [[ -n $SANITIZER ]] || ! has_baseline_form "$library"; then
    skip "the library's baseline is for x86-64, with -g and no sanitizer"
fi
describe_library "$library" >today.abi
! grep -m1 "name='opal__" today.abi || fail "a private type would count as part of the ABI"
compare --suppressions "$abi/removed.suppr" "$abi/libopal.abi" today.abi
