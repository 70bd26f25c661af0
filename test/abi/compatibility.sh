#!/bin/bash
# What was built against a release's frozen headers, or stored by that release, still works.
. "$SOURCE/test/support/harness.sh"
abi=$SOURCE/test/abi
. "$abi/common.sh"

library=$PREFIX/lib/libopal.so
read -ra compiler <<<"$CC"

# Every declared function is exported with a version, and nothing else is.
nm --dynamic --defined-only --format=just-symbols "$library" | grep -v '^OPAL_[0-9.]*$' |
    sed 's/@@OPAL_[0-9.]*$//' | LC_ALL=C sort >exported
declared_functions "$PREFIX/include" | diff - exported ||
    fail "libopal.map does not list the headers' functions; see docs/internals/contributing.md"

# build OUTPUT ARGUMENT...: with the headers in kept/.
build() {
    expect 0 "${compiler[@]}" -o "$@" -Ikept "$library" "-Wl,-rpath,$PREFIX/lib"
}

check_programs() {
    build messages "$abi/messages.c"
    expect 0 opal_run -n 2 ./messages
    holds out "rank 0 sent over sm"

    local plugins=(env "OPAL_MCA_mca_base_component_path=$PWD/plugins:SYSTEM_DEFAULT")
    mkdir plugins
    if grep -q OPAL_TRANSPORT_ABI kept/opal/*.h; then
        build plugins/mca_transport_frozen.so -shared -fPIC "$abi/transport.c"
        expect 0 "${plugins[@]}" opal_run -n 3 ./messages
        counts out 3 "sent over frozen"
        transports=$((transports + 1))
    fi

    build plugins/mca_shmem_frozen.so -shared -fPIC "$abi/shmem.c"
    build samples "$abi/samples.c"
    cp "$release"/samples/* .
    expect 0 "${plugins[@]}" ./samples read
    holds out "shmem: frozen"
    expect 0 "${plugins[@]}" OPAL_MCA_shmem_frozen_limit=4k ./samples read
    holds out "shmem: mmap"
}

compare() {
    abidiff --no-added-syms --leaf-changes-only --suppressions "$abi/growth.suppr" "$@" ||
        fail "the ABI of ${release##*/} has changed; see docs/internals/contributing.md"
}

# No function's signature shows the operation tables or the flags. So a probe names every type and
# prints every constant of the frozen headers, and is built with those and with today's.
check_headers() {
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
}

if ! have abidiff; then
    skip_part "the comparisons with the baselines need abigail-tools"
elif [[ -n $SANITIZER ]] || ! has_baseline_form "$library"; then
    skip_part "the library's baselines are for x86-64, with -g and no sanitizer"
else
    describe_library "$library" >today.abi
    ! grep -m1 "name='opal__" today.abi || fail "a private type would count as part of the ABI"
fi

transports=0
for release in "$abi"/releases/*; do
    mkdir "$WORK/${release##*/}"
    cd "$WORK/${release##*/}"
    cp -R "$release/include" kept
    chmod -R u+w kept
    sed -i -f "$release/removed.sed" kept/opal/*.h
    check_programs
    ! have abidiff || check_headers
    [[ ! -f ../today.abi ]] ||
        compare --suppressions "$release/removed.suppr" "$release/libopal.abi" ../today.abi
done
((transports > 0)) || fail "no release has a transport that still loads"
