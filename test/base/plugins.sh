#!/bin/bash
# Each kind of bad plugin gets its own message, and selection goes on without it.
. "$SOURCE/test/support/harness.sh"

# plugin FOLDER NAME ARGUMENT...: builds plugin.c as that component of the demo framework.
plugin() {
    mkdir -p "$1"
    compile "$1/mca_demo_$2.so" -shared -fPIC -I"$SOURCE" -DNAME="$2" \
        "$SOURCE/test/base/plugin.c" "${@:3}"
}

export OPAL_TEST_MARKS=$WORK/marks
compile host -I"$SOURCE" "$SOURCE/test/base/host.c"
plugin good good -DPRIORITY=1

mkdir bad
: >bad/mca_demo_empty.so
head -c 5000 good/mca_demo_good.so >bad/mca_demo_short.so
seq 1000 >bad/mca_demo_junk.so
cp good/mca_demo_good.so bad/mca_demo_alien.so
printf '\363\0' | dd of=bad/mca_demo_alien.so bs=1 seek=18 conv=notrunc status=none # RISC-V
# As sstrip leaves it: e_shoff, e_shnum and e_shstrndx are 0.
plugin bad stripped
head -c 8 /dev/zero | dd of=bad/mca_demo_stripped.so bs=1 seek=40 conv=notrunc status=none
head -c 4 /dev/zero | dd of=bad/mca_demo_stripped.so bs=1 seek=60 conv=notrunc status=none
echo 'int helper(void) { return 0; }' >helper.c
compile libhelper.so -shared -fPIC helper.c
cp libhelper.so bad/mca_demo_bare.so
cp good/mca_demo_good.so bad/mca_demo_renamed.so
plugin bad newbase -DBASE_ABI='OPAL_ABI(7, 3)'
plugin bad oldframe -DABI='OPAL_ABI(1, 9)'
plugin bad newframe -DABI='OPAL_ABI(2, 2)'
plugin bad needy -DCALLS=helper -L. -lhelper
rm libhelper.so
plugin bad undefined -DCALLS=nowhere
plugin bad careless -DDEFAULT='"lots"'
ln -s gone bad/mca_demo_dangling.so
mkdir bad/mca_demo_folder.so
mkfifo bad/mca_demo_pipe.so

declare -A causes=(
    [empty]='is empty'
    [short]='cut short'
    [junk]='not a shared library'
    [alien]='another architecture (64-bit riscv'
    [bare]='no manifest'
    [stripped]='section headers were stripped'
    [renamed]='its name must be mca_demo_good.so'
    [newbase]='base ABI 7.3, and this is 1.1'
    [oldframe]='demo ABI 1.9, and this is 2.1'
    [newframe]='demo ABI 2.2, and this is 2.1'
    [needy]='libhelper.so: cannot open shared object file'
    [undefined]='undefined symbol: nowhere'
    [careless]="parameter 'size' has a default"
    [dangling]='a link to gone, which does not exist'
    [folder]='a directory'
    [pipe]='not a regular file'
)

# tells FILE: it names each bad plugin's file and cause on one line.
tells() {
    local name
    for name in "${!causes[@]}"; do
        grep -F "$WORK/bad/mca_demo_$name.so" "$1" >line || fail "$name is not in $(cat "$1")"
        holds line "${causes[$name]}"
    done
}

export OPAL_MCA_mca_base_component_path=$WORK/absent:$WORK/bad:$WORK/good
expect 0 ./host
holds out 'good answers 7'
tells err
holds err "$WORK/absent"
[[ $(wc -l <err) == $((${#causes[@]} + 1)) ]] || fail "something was said twice: $(cat err)"
[[ $(<marks) == $'load good\nunload good' ]] || fail "bad code ran: $(cat marks)"

export OPAL_MCA_mca_base_component_path=$WORK/bad:$WORK/good
expect 0 opal_info --host host --show-failed --parsable
tells out
lacks out mca:demo:good

OPAL_MCA_mca_base_component_show_load_errors=0 expect 0 ./host
[[ ! -s err ]] || fail "load errors were shown: $(cat err)"
OPAL_MCA_mca_base_component_show_load_errors=0 expect 1 opal_info --check
holds err 'cut short'

# A misspelt, a broken and a declining component: by request, and in the selection list.
expect 1 ./host godo
holds err 'not found' 'did you mean good?'
expect 1 ./host junk
holds err damaged mca_demo_junk.so
OPAL_MCA_demo_good_works=no expect 1 ./host good
holds err 'not usable here' 'told not to work'
OPAL_MCA_demo=godo expect 1 ./host
holds err 'is installed (did you mean good?)'
OPAL_MCA_demo=junk expect 1 ./host
holds err 'junk failed' 'not a shared library'
OPAL_MCA_demo=good OPAL_MCA_demo_good_works=no expect 1 ./host
holds err 'good declined' 'told not to work'

# Open MPI 5's lists choose whose load errors are shown.
OPAL_MCA_mca_base_component_show_load_errors=^btl,demo/junk expect 0 ./host
holds err 'cut short'
lacks err junk 'no framework'
OPAL_MCA_mca_base_component_show_load_errors=flase expect 0 ./host
holds err 'names what is no framework'

# No failure is remembered.
plugin bad junk
expect 0 ./host junk

# A signal handler outlasts the plugin that set it, in its own code or a library's.
cat >handler.c <<'END'
#include <signal.h>
#include <unistd.h>
static void handle(int number) { _exit(number + 30); }
int helper(void) { return signal(SIGUSR1, handle) == SIG_ERR; }
END
compile libhandler.so -shared -fPIC handler.c
plugin own signal -DCALLS=helper handler.c
plugin library signal -DCALLS=helper -L. -lhandler "-Wl,-rpath,$WORK"
for folder in own library; do
    OPAL_MCA_mca_base_component_path=$WORK/$folder expect $(($(kill -l USR1) + 30)) ./host signal raise
done

# In C++ the calls may come in any order, and an exception is a failure with its text.
cat >throws.cpp <<'END'
#include "test/base/demo.h"
#include <stdexcept>
static opal_status begin(opal_component *) { return OPAL_OK; }
static opal_status init(opal_component *) { throw std::runtime_error("no disk"); }
static void end(opal_component *) { throw 1; }
OPAL_COMPONENT(demo, throws, DEMO_ABI, "1", 99, 0, "", OPAL_NO_PARAMS, .open = begin, .init = init,
               .close = end);
#ifndef ONLY_ONE
OPAL_COMPONENT(demo, in_order, DEMO_ABI, "1", 0, 0, "", OPAL_NO_PARAMS, init, NULL, begin, end);
#endif
END
if have g++; then
    mkdir cxx
    strict=(-I"$SOURCE" -Wall -Wextra -Wpedantic -Werror)
    compile cxx/mca_demo_throws.so -shared -fPIC "${strict[@]}" -DONLY_ONE throws.cpp -lstdc++
    ! have clang++ || expect 0 clang++ -std=c++17 -fsyntax-only -I"$PREFIX/include" "${strict[@]}" throws.cpp
    OPAL_MCA_mca_base_component_path=$WORK/cxx:$WORK/good expect 0 ./host
    holds out 'good answers 7'
    holds err 'failed: it threw an exception: no disk' 'its close call failed'
else
    skip_part "a plugin in C++: g++ is not installed"
fi

# The first directory wins, and opal_info tells of the other copy.
plugin first good
export OPAL_MCA_mca_base_component_path=$WORK/first:$WORK/good:SYSTEM_DEFAULT
expect 0 opal_info --parsable
holds out "mca:demo:good:file:$WORK/first/" "mca:demo:good:shadows:0:$WORK/good/" mca:shmem:posix:
expect 0 opal_info
holds out "$WORK/good/mca_demo_good.so" shadowed
expect 1 opal_info --check
holds err "$WORK/good/mca_demo_good.so"

OPAL_MCA_mca_base_component_path=$WORK/good/:$WORK/good expect 0 opal_info --check

# A plugin under a name of another shape is reported; other libraries and second names are not.
mkdir strays
compile strays/libhelper.so -shared -fPIC helper.c
for name in libmca_demo_good.so good.so mca_demo_good.so.1; do
    cp good/mca_demo_good.so "strays/$name"
done
export OPAL_MCA_mca_base_component_path=$WORK/strays
expect 1 opal_info --check
holds out "0 errors and 3 warnings"
expect 0 opal_info --show-failed
holds err {/libmca_demo_good.so,/good.so,/mca_demo_good.so.1}" is never used: its name must be mca_demo_good.so"
ln -s mca_demo_good.so.1 strays/mca_demo_good.so
expect 0 opal_info --check

# Listing loads nothing.
rm marks
export OPAL_MCA_mca_base_component_path=$WORK/good
for listing in --all '--param demo good' '--search works' --changed --template --check --parsable; do
    # shellcheck disable=SC2086 # a listing is several words
    expect 0 opal_info $listing
    [[ ! -e marks ]] || fail "opal_info $listing loaded a plugin"
done
expect 0 opal_info --show-failed
holds marks 'load good'

# Among 200 plugins, asking for one loads one and reads no other. The rest differ from it only in
# the name, wherever that stands.
plugin many p100
for number in {101..299}; do
    LC_ALL=C sed "s/p100/p$number/g" many/mca_demo_p100.so >"many/mca_demo_p$number.so"
done
plugin many p200
export OPAL_MCA_mca_base_component_path=$WORK/many
expect 0 opal_info --parsable
[[ $(grep -c '^mca:demo:p...:version:"component:0.9"' out) == 200 && ! -s err ]] || fail "not 200"
rm marks
OPAL_MCA_demo_p200_priority=51 expect 0 ./host
[[ $(<marks) == $'load p200\nunload p200' ]] || fail "losers were loaded: $(head marks)"
if [[ -z $SANITIZER ]] && strace -o /dev/null true; then
    expect 0 strace -o calls -e trace=%file ./host p200
    OPAL_MCA_btl=^uct OPAL_MCA_demo=p200 expect 0 strace -A -o calls -e trace=%file ./host
    [[ $(grep -o 'mca_demo_p...' calls | sort -u) == mca_demo_p200 ]] || fail "others were read"
else
    skip_part "which manifests are read: strace cannot run here, or beside a sanitizer"
fi

# A host with more rights than its user ignores that user's environment and files.
cp "$(command -v id)" id
if [[ -z $SANITIZER ]] && chgrp 65534 id host 2>/dev/null && chmod g+s id &&
    [[ $(./id -g) != "$(id -g)" ]]; then
    mkdir .opal
    echo "mca_base_component_path = $WORK/good" >.opal/mca-params.conf
    expect 0 ./host p200
    chmod g+s host
    expect 1 ./host
    holds err 'none is installed in /'
else
    skip_part "a set-group-ID host: this user or this build cannot make one"
fi
