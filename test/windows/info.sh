#!/bin/bash
# A moved Windows installation: manifests in PE files, Windows paths, and the profile directory.
. "$SOURCE/test/support/harness.sh"

cp -a "$PREFIX" "Program Files"
PREFIX="$WORK/Program Files"
here=Z:${WORK//\//\\}
info=("$SOURCE/test/windows/wine" "$PREFIX/bin/opal_info.exe" --parsable)

[[ $(cd "$PREFIX/lib/opal" && echo *) == \
    "mca_job_singleton.dll mca_shmem_windows.dll mca_transport_self.dll" ]] || fail "wrong plugins"
expect 0 "${info[@]}" --all --explain shmem --explain transport --explain job
holds out mca:shmem:windows:param:shmem_windows_priority:value:45 checkpoint "Program Files/etc" \
    mca:{shmem:windows,transport:self,job:singleton}:verdict:selected
expect 1 "${info[@]:0:2}" --json
holds err Jansson

# Only functions that libopal's headers declare are exported, and the manifests.
. "$SOURCE/test/abi/common.sh"
"$($CC -print-prog-name=objdump)" -p "$PREFIX"/bin/libopal-*.dll |
    sed -n 's/^\t\[ *[0-9]*\] \([A-Za-z_][A-Za-z0-9_]*\)$/\1/p' |
    grep -vE '^opal_(manifest|declaration)_' >exported
holds exported opal_context_create
! grep -vxFf <(declared_functions "$PREFIX/include") exported || fail "those are exported too"

# Listing runs none of a plugin's code. Each damaged one gets its own message.
mkdir one two
cat >marked.c <<'EOF_C'
#include <opal/shmem_component.h>
#include <stdio.h>
__attribute__((constructor)) static void mark(void) { fclose(fopen("mark", "w")); }
OPAL_COMPONENT(shmem, marked, OPAL_SHMEM_ABI, "1.2.3", 90, 0, "Leaves a mark", OPAL_NO_PARAMS, NULL);
EOF_C
# shellcheck disable=SC2086 # CC may hold flags
expect 0 $CC -shared -o two/mca_shmem_marked.dll marked.c -I"$PREFIX/include"
head -c 2000 two/mca_shmem_marked.dll >one/mca_shmem_short.dll
echo "not a library at all" >one/mca_shmem_junk.dll
export OPAL_MCA_mca_base_component_path="$here\\one;$here\\two;SYSTEM_DEFAULT"
expect 0 "${info[@]}" --all
holds out 'mca:shmem:marked:version:"component:1.2.3"' mca:shmem:windows:version
[[ ! -e mark ]] || fail "listing loaded a plugin"
expect 0 "${info[@]}" --explain shmem
holds out "cut short" "not a shared library" mca:shmem:{marked:verdict:declined,windows:verdict:selected}
[[ -e mark ]] || fail "selection did not load the plugin"
unset OPAL_MCA_mca_base_component_path

# Wine sets USERPROFILE itself, so cmd changes it. The file is as Notepad's "Unicode" saves it.
mkdir -p profile/.opal
printf 'shmem_windows_priority = 7\r\n' | iconv -t UTF-16 >profile/.opal/mca-params.conf
printf 'transport_self_priority = 8\r\n' >profile/tune.conf
printf '@set USERPROFILE=%s\\profile\r\n@opal_info.exe --all --parsable --tune ~\\tune.conf\r\n' \
    "$here" >profile.bat
expect 0 "${info[0]}" cmd /c profile.bat
holds out shmem_windows_priority:value:7 transport_self_priority:value:8
