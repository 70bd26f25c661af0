#!/bin/bash
# opal_info's options. plugins.sh has those that are about plugins.
. "$SOURCE/test/support/harness.sh"

info() {
    expect 0 opal_info "$@"
    quiet
}

# refuses TEXT ARGUMENT...
refuses() {
    expect 1 opal_info "${@:2}"
    holds err "$1"
}

# ---- Versions, paths and components ----

version=$(pkg-config --modversion opal)
root=$(realpath "$PREFIX")
info
holds out "libopal $version" shmem posix sysv
info --parsable
lines '' "opal:version:full:$version" "mca:shmem:posix:version:\"component:$version\"" \
    'mca:shmem:posix:version:"mca:1.1.0"' 'mca:shmem:posix:version:"api:1.0.0"'
info --path sysconfdir --parsable
[[ $(<out) == "path:sysconfdir:$root/etc" ]] || fail "sysconfdir is $(cat out)"
info --path all --arch --hostname --parseable
lines '' "path:prefix:$root" "path:pkglibdir:$root/lib/opal" "config:host:$(uname -n)"
holds out "config:arch:$(uname -m)"
for option in --config -c; do
    info "$option"
    holds out compiler
done
info -V
holds out "libopal $version"
refuses 'no other listing' --check /dev/null --all
OPAL_MCA_shmem_posix_priority=high info --version
info --help
mapfile -t options < <(grep -o -- '--[a-z-]*[a-z]' out)
holds "$SOURCE/docs/reference/opal_info.md" --all "${options[@]}"

# ---- Parameters ----

posix=mca:shmem:posix:param:shmem_posix_priority
folder=shmem_mmap_backing_file_base_dir
info --param shmem posix --parsable
lines '' "$posix":{value:40,source:default,default:40,status:writeable,level:3,type:int}
lacks out mca:shmem:sysv mca:shmem:base
info --params SHMEM base,SYSV -l 9 --parsable
holds out shmem_sysv_priority shmem_base_verbose:value:error
lacks out shmem_posix
info -mca shmem_posix_priority -5 --mca $folder $'/a:b\n\e' -a --parsable
lines '' "$posix:value:-5" "$posix:source:command line" \
    "mca:shmem:mmap:param:$folder:value:\"/a:b\\n\\x1b\""
info --param shmem posix --level 2
holds out 'Level 2 hides' '--level'
lacks out shmem_posix_priority
info --param shmem all --level 1 --parsable
holds out mca:shmem:base:hidden_by_level: :param:shmem:value:
info --search BACKING_file
holds out $folder
lacks out shmem_posix_priority
info --search 'leftmost WINS'
holds out mca_base_tune_files
info --search xyzzy
holds out 'No parameter'

for columns in 50 80 100; do
    COLUMNS=$columns info --param all all
    longest=$(wc -L <out)
    ((longest <= columns && longest > columns - 15)) || fail "$longest of $columns columns are used"
done

# ---- Mistakes ----

refuses 'did you mean shmem?' --param shmen all
refuses 'did you mean posix?' --param shmem psoix
refuses "no shmem component 'self'" --param shmem self
holds err 'there are: base, mmap, posix'
refuses 'did you mean shmem?' --explain shem
refuses '^a,b to drop' --mca shmem '!sysv'
refuses 'a,b to keep' --mca shmem 'posix sysv'
refuses 'did you mean --changed?' --chagned
refuses sysconfdir --path etc
refuses '1 to 9' --level 10
refuses 'needs an argument' --search
refuses 'needs a value' --mca shmem
refuses 'as two words' --mca shmem=posix --explain shmem
refuses 'belongs to no option' shmem
refuses 'not both' --json --parsable
refuses 'with --segments' --clean
refuses 'with --devices' --test
refuses absent --host absent
refuses high --mca shmem_posix_priority high --mca shmem_sysv_priority low --explain shmem
[[ $(wc -l <err) == 2 ]] || fail "two faults gave: $(cat err)"
expect 1 sh -c 'opal_info >/dev/full'
holds err 'cannot write'

# ---- --explain ----

info --mca shmem ^mmap --explain shmem --parsable
lines '' mca:shmem:{mmap:verdict:excluded,posix:verdict:selected,sysv:verdict:outranked}
holds out 'mca:shmem:mmap:reason:shmem = ^mmap'
refuses "$WORK/absent" --mca shmem mmap --mca $folder "$WORK/absent" --explain shmem
holds out declined
# Having no device component is an error only if that framework is asked about.
no_devices=(--mca device '^cuda,hsa,hwloc,opencl' --mca transport self)
expect 0 opal_info "${no_devices[@]}" --explain --parsable
lines '' mca:{shmem:mmap,job:singleton,transport:self}:verdict:selected
refuses 'no device component' "${no_devices[@]}" --explain device

# ---- --changed and --tune ----

info --changed
holds out 'Every parameter has its default' "$WORK/.opal/mca-params.conf" 'not read'
mkdir .opal
printf '%s\n' 'shmem_posix_priority = 1' 'shmem_sysv_priority = 30' >.opal/mca-params.conf
echo '--mca shmem_posix_priority 2' >left
echo '--mca shmem_posix_priority 3 -x FOO' >right
OPAL_MCA_shmem_posix_priority=4 info --tune left --tune right --changed --parsable
lines '' "$posix":{value:4,source:environment,default:40,beat:{0:value:2,1:value:3,2:value:1}} \
    "$posix:beat:0:source:file (left:1)" file:0:role:override file:2:path:right file:3:settings:2
lacks out shmem_sysv_priority

# ---- --check ----

info --check
holds out 'No problems'
refuses 'right:1: -x FOO' --tune right --check
OPAL_MCA_shmem_posix_priorty=1 refuses 'did you mean shmem_posix_priority?' --check
printf '%s\n' 'export OPAL_MCA_shmem_posix_priority=7' >'fine, really'
printf '%s\n' 'shmem_posix_priority = high' 'what?' 'shmem = posix,nope' >faulty
OPAL_MCA_shmem=nope OPAL_MCA_shmem_sysv_priority=x info --check 'fine, really' left
OPAL_MCA_shmem_posix_priority=1 refuses faulty:1 --check left faulty absent
holds err faulty:2 faulty:3 absent
holds out '3 errors and 1 warning.'
refuses faulty:1 --mca shmem_posix_priority 1 --check=faulty
refuses absent --tune absent --check left
refuses 'not a regular file' --check /dev/zero
holds out '1 error and 0 warnings'
refuses binary --check "$PREFIX/bin/opal_info"

# Open MPI's site file, as Debian ships it, does no harm.
printf '%s\n' btl_base_warn_component_unused=0 'mtl = ^ofi' 'btl = ^uct,openib,ofi' 'pml = ^ucx' \
    'osc = ^ucx,pt2pt' >site
expect 0 opal_info --system-file site --explain shmem --parsable
lines '' mca:shmem:mmap:verdict:selected
holds err "no framework 'btl'"

# ---- --template ----

echo "$folder = '$WORK/it # is \"odd\"'" >>.opal/mca-params.conf
info --all --parsable
grep ':value:' out >before
info --template
cp out template
info --check template
sed 's/^# //' template >.opal/mca-params.conf
(($(grep -c '^[a-z]' .opal/mca-params.conf) > 10)) || fail "the template has few settings"
info --check
info --all --parsable
grep ':value:' out | diff before - || fail "the template changed a value"
holds out "$posix:source:file"
rm -r .opal

# ---- The system file, as it is installed ----

sed 's/^# //' "$SOURCE/etc/opal-mca-params.conf" >system
info --check system

# ---- --json ----

info --config --parsable
if grep -qx config:json:no out; then
    refuses Jansson --json
    exit
fi

# json FILTER ARGUMENT...
json() {
    info --json "${@:2}"
    jq -e "$1" out >/dev/null || fail "$1 is not true of $(head -c 3000 out)"
}

json ".mca.shmem.posix.version.component == \"$version\""
json '.mca.shmem.posix | .param.shmem_posix_priority.level == 3 and .summary != ""' --all
json '.path.libdir and .config.arch and .opal.version.full' --path all --config --version
json '.mca.shmem.mmap.verdict == "selected"' --explain shmem
json '.file[0].role == "override"' --changed
json '.check == {errors: 0, warnings: 0, finding: []}' --check
json '.mca.shmem.posix.param.shmem_posix_priority.template == "40"' --template
json '. == {}' --show-failed
json ".mca.shmem.mmap.param.$folder.value == \"\\\"\\u00e9\\n/\"" --mca $folder $'"\xc3\xa9\n/' \
    --search $folder
json ".mca.shmem.mmap.param.$folder.value == \"\\\\xff\"" --mca $folder $'\xff' --search $folder
