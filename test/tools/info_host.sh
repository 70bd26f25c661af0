#!/bin/bash
# shellcheck disable=SC2016 # Markdown has backticks
# opal_info and opal_run with a program that declares its own settings.
. "$SOURCE/test/support/harness.sh"

mkdir bin plugins system.conf.d
compile bin/packer "$SOURCE/test/tools/info_host.c"
compile plugins/mca_codec_zip.so -shared -fPIC -DPLUGIN=codec "$SOURCE/test/tools/info_host.c"
PATH=$WORK/bin:$PATH

# runs STATUS COMMAND...: every secret here starts with "hunter".
runs() {
    expect "$@"
    lacks out hunter
    lacks err hunter
}

info() {
    runs 0 opal_info --host packer "$@"
    quiet
}

# refuses TEXT ARGUMENT...
refuses() {
    runs 1 opal_info --host packer "${@:2}"
    holds err "$1"
}

base=mca:codec:base:param:codec_base zip=mca:codec:zip:param:codec_zip
key=mca:codec:lock:param:codec_lock_key

# ---- --markdown ----

info --markdown
lines '' '# Parameter reference of packer' '## codec/zip: Zips' \
    '| `codec_base_block` | `8k` | size: from 1 to 1g | 2 | A block |' \
    '| `codec_base_folder` | `~/data` | path | 2 | Where it lies. Also `codec_dir` |' \
    '| `codec_base_mark` | a\|\`b\` | string | 2 | Either \<b\> \| \`c\` or \*d\* \_e\_ \[f\](g) h_i |' \
    '| `codec_lock_key` |  | string | 1 | The key. Required. Secret |' \
    '| `codec_zip_high` | `9` | int64 | 2 | The upper bound. Live |' \
    '| `codec_zip_packed` | bytes | Bytes \<in\> \| out |'
lacks out "$WORK"
mv out reference

echo 'codec_zip_low = 2' >system.conf
echo 'codec_zip_low = 3' >system.conf.d/a.conf
echo 'codec_zip_low = 4' >system.conf.d/b.conf
printf '%s\n' 'codec_zip_low = 5' 'codec_zip_low = 6' 'codec_lock_key = hunter1' \
    'codec_base_salt = hunter2' 'codec_hot_instance_of = zip' 'codec_hot_high = 19' >user.conf

COLUMNS=40 PACKER_mca_base_component_path=/absent PACKER_codec_base_block=bad \
    info --markdown --mca codec_cold_instance_of zip
cmp out reference || fail "the reference depends on the settings"
refuses 'no other listing' --markdown --all

# ---- --host, and the listings ----

OPAL_MCA_codec_base_block=1 PACKER_codec_zip_tags=x info --all --parsable
lines '' host:{name:packer,env_prefix:PACKER_} 'mca:codec:base:policy:best or none' \
    "${base}_block":{value,default}:8192 "${zip}_low":{value:6,live:false} \
    "${zip}_high":{live:true,type:int64} "${zip}_tags":{value:x,type:strings} \
    "$key":{secret:true,required:true,'value:(secret)'} mca:codec:hot:instance_of:zip \
    mca:codec:{zip:counter:codec_zip,hot:counter:codec_hot}_packed:kind:bytes \
    mca:codec:base:counter:codec_base_calls:kind:events \
    mca:server:base:param:server_base_threads:value:2
lacks out mca:server:base:policy
COLUMNS=200 info --all
holds out 'An instance of zip' 'Required. Secret.' Live. 'Policy: best or none' \
    'codec_zip_packed: a counter (bytes)'
info --search 'CALLS SO'
holds out codec_base_calls
lacks out codec_zip
info --changed --parsable
lines '' "${base}_salt:value:(secret)" file:2:{role:site,"path:$WORK/system.conf.d/b.conf"}
OTHER_codec_base_block=1 info --env-prefix OTHER_ --user-file '' --param codec all --parsable
lines '' "${base}_block:value:1" "${zip}_low:value:4"
refuses 'here or in the PATH' --host absent

# ---- --why ----

PACKER_codec_zip_low=7 info --why packer_CODEC_zip_low --parsable
lines "${zip}_low:" value:7 default:1 variable:PACKER_codec_zip_low effect:yes live:false \
    setting:0:outcome:won setting:1:{outcome:lost,value:6,role:user} \
    'setting:1:reason:the environment beats the user file' setting:5:role:system
info --why codec_zip_low --why codec_dir --mca codec_hot_low 1 --why codec_hot_low --parsable
lines '' "${zip}_low:setting:1:reason:within the user file, the later setting wins" \
    "${base}_folder:value:$WORK/data" \
    "mca:codec:hot:param:codec_hot_low:"{effect:conditional,setting:1:name:codec_zip_low}
holds out "own setting beats its component's"
COLUMNS=200 info --user-file '' --why codec_zip_low --why codec_lock_key
holds out 'among site files, the last by name wins' 'tried before it (copy, zip) decline' \
    'it is required' 'needs a restart'
info --mca codec_base_hint lock --mca codec_copy_priority 90 --why codec_lock_key \
    --why codec_zip_high --parsable
lines '' "$key":{effect:yes,'setting:0:value:(secret)'} "${zip}_high:effect:conditional"
holds out 'before it (copy, lock)' 'its instances too'
info --mca codec hot --why codec_zip_low --parsable
holds out 'effect_reason:zip is excluded, so this reaches only its instances'

echo 'codec = ^lock' >override.conf
PACKER_codec=zip info --why codec --why codec_lock_key --changed --parsable
lines '' mca:codec:base:param:codec:setting:{0,1}:outcome:combined "$key:effect:no"
holds out "$key:no_effect:"
lacks out :codec:beat:
rm override.conf

refuses 'is refused' --mca codec_zip_low x --why codec_zip_low --parsable
lines "${zip}_low:" setting:0:outcome:refused
refuses 'did you mean codec_zip_low?' --why PACKER_codec_zip_lwo
refuses 'is a counter' --why codec_zip_packed
refuses 'no parameter xyzzy' --why xyzzy
lacks err 'did you mean'

runs 0 opal_info --config --parsable
if grep -qx config:json:yes out; then
    info --why codec_lock_key --search packed --json
    jq -e '.mca.codec | .zip.counter.codec_zip_packed.kind == "bytes" and
        (.lock.param.codec_lock_key | .secret and .setting[0].outcome == "won")' out >/dev/null ||
        fail "unexpected JSON: $(cat out)"
fi

# ---- --template ----

PACKER_codec_zip_tags=x COLUMNS=200 info --template
lines '# ' 'codec_hot_instance_of = zip' 'codec_hot_high = 19' 'codec_zip_low = 6'
holds out "codec_lock_key is secret; copy its line from the file ($WORK/user.conf:3)"
lacks out '= (secret)' codec_hot_low codec_hot_tags
info --user-file '' --template
lines '# ' 'codec_lock_key = ""'
lacks out '= (secret)'

# ---- --check ----

info --check
refuses codec_lock_key --user-file '' --mca codec lock --check
echo 'PACKER_codec = lock' >fragment
PACKER_codec_base_block=bad info --check fragment
echo 'codec_zip_low = 10' >crossed
info --check crossed
[[ ! -e loaded ]] || fail "a listing loaded the plugin"
refuses 'low is above high' --check crossed --load
refuses 'low is above high' --mca codec_hot_low 20 --check --load
info --check --load
refuses 'with --check' --load

# ---- --explain ----

info --explain
holds out 'Only the program that declares it'
compile mca_shmem_zip.so -shared -fPIC -DPLUGIN=shmem "$SOURCE/test/tools/info_host.c"
stopped=(--component-path .:SYSTEM_DEFAULT --mca shmem_zip_low 10 --explain shmem)
COLUMNS=400 runs 1 opal_info "${stopped[@]}"
holds out 'The search was stopped' 'low is above high'
runs 1 opal_info "${stopped[@]}" --parsable
holds out mca:shmem:base:stopped: mca:shmem:posix:verdict:untried

# ---- Mistakes repeat no value ----

refuses codec_lock_kye --mca codec_lock_kye hunter3 --check
refuses 'as two words' --mca codec_lock_key=hunter3
refuses 'as two words' --mca 'codec_lock_key hunter3'
refuses 'quote a value' --mca codec_lock_key = hunter3
refuses 'no option' codec_lock_key=hunter3
refuses 'unknown option --codec_lock_key; see' --codec_lock_key=hunter3
refuses 'unknown option -axy' --mca codec_lock_key hunter3 -axy
refuses 'no value' --why codec_lock_key=hunter3
runs 1 opal_run -n 1 --mca codec_lock_key=hunter3 packer
runs 1 opal_run -n 1 --codec_lock_key=hunter3 packer
holds err --codec_lock_key
runs 0 opal_run -n 1 --mca codec_lock_kye hunter3 packer
holds err 'did you mean codec_lock_key?'

# ---- opal_run ----

# The instance hot is declared in the user's file.
PACKER_CODEC_ZIP_LOW=1 expect 0 opal_run -n 1 --mca OPAL_MCA_codec_zip_low 8 \
    --mca PACKER_codec_lock_key hunter4 --mca codec_hot_high 20 --mca codec hot \
    --mca codec_cold_instance_of zip --mca codec_cold_high 21 \
    packer codec_zip_low codec_lock_key codec_hot_high codec codec_cold_high
quiet
[[ $(xargs <out) == '8 hunter4 20 hot 21' ]] || fail "the ranks got: $(cat out)"
runs 1 opal_run -n 2 --mca codec_zip_low x packer
counts err 1 codec_zip_low
runs 0 opal_run -n 1 --tune crossed packer codec_zip_low
lines '' 10
runs 0 opal_run -n 1 --mca OPAL_MCA_shmem posix printenv OPAL_MCA_shmem
lines '' posix

runs 0 opal_run -n 1 --mca shmem posix env packer
holds err "only with --host $WORK/bin/packer"
runs 0 opal_run -n 1 --host packer --mca codec_zip_low 8 env packer codec_zip_low
quiet
lines '' 8
runs 1 opal_run -n 1 --host absent packer

# The same program, as if built for a later major version of the base.
LC_ALL=C sed 's/\(OPALMCA\x00..\x00\x00\)..\x01\x00/\1\x00\x00\x02\x00/g' bin/packer >bin/later
chmod +x bin/later
runs 1 opal_run -n 1 --mca shmem posix later
holds err 'may not reach the program'

# The same program, with an empty prefix.
LC_ALL=C sed 's/EPACKER_/E\x00\x00\x00\x00\x00\x00\x00/' bin/packer >bin/deaf
chmod +x bin/deaf
runs 1 opal_run -n 1 --mca codec_zip_low 8 deaf
holds err 'no settings from the environment'
