# shellcheck shell=bash
# examples/vault, built outside the tree, and then run, reconfigured and upgraded under its clients.
. "$SOURCE/test/support/harness.sh"

for library in zlib libzstd liblz4; do
    pkg-config --exists "$library" || skip "$library is not installed"
done

cp "$SOURCE"/examples/vault/{Makefile,*.[ch]} .
build=(make -s -j2 CC="${CC/ --coverage/}" CFLAGS='-Wall -Wextra -Werror' SYSCONFDIR="$WORK/etc")
expect 0 "${build[@]}" all
expect 0 "${build[@]}" install CODECS='zlib zstd'

unset "${!VAULT_@}" "${!VAULTCTL_@}"
export VAULT_transport_tcp_if_include=lo VAULTCTL_transport_tcp_if_include=lo
export VAULTCTL_client_base_password=swordfish
conf=.vault/vault.conf plugins=.vault/plugins
admin=(env VAULTCTL_client_base_password=marlinspike ./vaultctl)
mkdir etc data
cat "$SOURCE"/examples/vault/*.c >text

server='' clients=''
trap 'rm -f busy; [[ -z $server ]] || kill -KILL "$server"; wait; rm -rf "$WORK"' EXIT

has_started() {
    kill -0 "$server" || fail "the server ended: $(cat log)"
    grep -q 'serving from' log
}

# start [VARIABLE=VALUE]...
start() {
    : >log
    env "$@" ./vault 2>>log &
    server=$!
    eventually has_started
}

stop() {
    kill -TERM "$server"
    wait "$server" || fail "the server exited $? after SIGTERM: $(cat log)"
    server=''
    [[ ! -e .vault/address ]] || fail "the address outlived the server"
    lacks log swordfish marlinspike
}

# refuses TEXT [VARIABLE=VALUE]...: the server does not start, says why, and never tries RAM.
refuses() {
    expect 1 env "${@:2}" ./vault
    holds err "$1"
    lacks err "RAM only" swordfish marlinspike
}

# Sends SIGHUP, and leaves what the server said in `out`.
hang_up() {
    lacks log swordfish marlinspike
    : >log
    kill -HUP "$server"
    eventually grep -q '^vault: \(not \)\?reloaded' log
    cp log out
}

# install_as FILE PLUGIN
install_as() {
    cp "$1" new
    mv new "$plugins/$2"
}

# reads TABLE KEY
reads() {
    expect 0 ./vaultctl get "$1" "$2"
    cmp out text
}

# keeps TABLE KEY
keeps() {
    expect 0 ./vaultctl put "$1" "$2" <text
    reads "$1" "$2"
}

# sizes FILE OPERATOR FILE
sizes() {
    test "$(stat -c %s "data/$1")" "$2" "$(stat -c %s "data/$3")" || fail "not $*: $(ls -l data)"
}

# ---- What stops the start ----

printf '%s\n' 'server_base_password = swordfish' 'server_base_admin_password = marlinspike' >$conf
refuses store_file_directory
refuses "$WORK/nowhere: No such file" VAULT_store_file_directory="$WORK/nowhere"
echo 'store_file_directory = ~/data' >>$conf
refuses store_file_reserve VAULT_store_file_reserve=plenty
refuses server_base_password VAULT_server_base_password=
refuses "a password of their own" VAULT_server_base_admin_password=swordfish
refuses "level 22 needs codec_big_ultra" VAULT_codec_big_instance_of=zstd VAULT_codec_big_level=22
head -c 2000 mca_store_file.so >$plugins/mca_store_file.so
refuses mca_store_file.so
rm $plugins/mca_store_file.so
refuses store_file_directory
install_as mca_store_file.so mca_store_file.so

# ---- RAM, for one who asks for it ----

start VAULT_store=memory VAULT_store_memory_capacity=1t VAULT_transport=self,tcp
holds log "RAM only" "serving from store/memory"
keeps zlib first
expect 0 "${admin[@]}" set store_memory_capacity 1k
expect 2 ./vaultctl put zlib second <text
holds err "the store is full"
expect 0 ./vaultctl put zlib first </dev/null
expect 0 ./vaultctl get zlib first
cmp out /dev/null
stop
[[ -z $(ls -A data) ]] || fail "the RAM store wrote files"

# ---- Tables from a file, the environment and the API ----

cat >>$conf <<'END'
codec_archive_instance_of = zstd
codec_archive_level = 19
codec_logs_instance_of = zstd
server_base_pasword = swordfish
END
start VAULT_codec_mail_instance_of=zlib
holds log "serving from store/file" server_base_pasword
refuses "another server may be using it"
expect 2 ./vaultctl put photos first <text
holds err "cannot use the table photos"
expect 0 "${admin[@]}" set codec_photos_instance_of zlib
expect 0 "${admin[@]}" set codec_photos_level 0
for table in archive logs mail photos; do
    keeps "$table" first
done
sizes archive.first -lt logs.first
sizes mail.first -lt photos.first
expect 1 ./vaultctl get logs absent

expect 2 env VAULTCTL_client_base_password=swordfis ./vaultctl get logs first
holds err "not the server's password"
expect 2 ./vaultctl set codec_logs_level 1
holds err "not the administrator's password"
expect 0 "${admin[@]}" stats
lines "" "codec_archive_values 1" "codec_archive_bytes_in $(wc -c <text)" \
    "server_base_wrong_passwords 2"

# ---- Seen from outside ----

# A server that gets no core in time is shown without its counters.
top_counts() {
    expect 0 opal_top --once --counters "$server"
    grep -qE '^ *codec_archive_values +1$' out
}
eventually top_counts
lacks out swordfish marlinspike

echo 'codec_zlib_level = 7' >etc/vault.conf
echo 'server_base_timeout = 1min' >etc/override.conf
expect 0 opal_info --host vault --all --parsable
lines mca: codec:archive:instance_of:zstd codec:archive:param:codec_archive_level:value:19 \
    codec:logs:param:codec_logs_level:value:3 codec:zlib:param:codec_zlib_level:value:7 \
    "server:base:param:server_base_timeout:source:file ($WORK/etc/override.conf:1)" \
    'server:base:param:server_base_password:value:(secret)' \
    transport:base:param:transport:default:self,sm,tcp
for view in --all --changed --template --markdown --why=server_base_password; do
    expect 0 opal_info --host vault "$view"
    holds out server_base_password
    lacks out swordfish marlinspike
    lacks err swordfish marlinspike
done
expect 1 env VAULT_codec_logs_level=22 opal_info --host vault --check --load
holds err codec_logs_ultra

# ---- Odd keys, and damage ----

keeps logs /../../outside
[[ -f data/logs.%2F..%2F..%2Foutside ]] || fail "the key was not escaped: $(ls -A data)"
expect 2 ./vaultctl put logs '' <text
holds err "a key has 1 to 64 bytes"
head -c 20 data/logs.first >data/logs.short
{ head -c -8 data/logs.first && printf changed!; } >data/logs.altered
for key in short altered; do
    expect 2 ./vaultctl get logs $key
    holds err "the stored value logs.$key is damaged"
done

# ---- Reloads, while a client runs ----

touch busy
while [[ -e busy ]]; do
    ./vaultctl put logs busy <text
    ./vaultctl get logs busy | cmp - text
done &
clients=$!
eventually test -e data/logs.busy

echo 'codec_logs_level = 19' >>$conf
hang_up
holds out codec_logs_level "vault: reloaded"
keeps logs second
sizes logs.second -eq archive.first

# The good line of a bad file has no effect either.
cp $conf good.conf
for bad in 'codec_archive_level = high/high' 'codec_archive_level = 22/codec_archive_ultra' \
    'server_base_admin_password = swordfish/a password of their own' 'nonsense/vault.conf:' \
    $'codec_new_instance_of = zstd\ncodec_new_level = 22/codec_new_ultra'; do
    { cat good.conf && echo 'codec_logs_level = 1' && echo "${bad%/*}"; } >$conf
    hang_up
    holds out "not reloaded" "${bad#*/}"
done
keeps logs third
sizes logs.third -eq archive.first

{ cat good.conf && echo 'server_base_threads = 2' && echo 'codec_mail2_instance_of = zlib'; } >$conf
expect 0 "${admin[@]}" reload
grep -q 'server_base_threads.*restart' out || fail "no restart is asked for: $(cat out)"
counts log 1 server_base_threads
keeps mail2 first

# A plugin that is installed later.
expect 2 ./vaultctl put lz4 first <text
expect 0 "${build[@]}" install
echo 'codec_cache_instance_of = lz4' >>$conf
hang_up
holds out codec/lz4 "vault: reloaded"
keeps cache first

# An upgrade, which is known by its ignoring the level.
sed -i 's/plain_size, settings->level/plain_size, settings->level ? 1 : 0/; s/"1.0.0"/"1.1.0"/' codec_zstd.c
expect 0 "${build[@]}" -W codec_zstd.c install
printf '%s\n' 'codec_fresh_instance_of = zstd' 'codec_fresh_level = 19' >>$conf
hang_up
holds out "codec/archive keeps its old code" "vault: reloaded"
lacks out codec/mail store/file
keeps fresh first
keeps archive second
sizes fresh.first -gt archive.first
sizes archive.second -eq archive.first

rm busy
wait "$clients" || fail "a client failed during the reloads"

# ---- The other live settings ----

expect 0 "${admin[@]}" set store_base_read_only 'mail, archive'
expect 2 ./vaultctl put archive third <text
holds err "the table archive is read-only"
expect 0 "${admin[@]}" set store_base_max_age 30d
reads logs first
expect 0 "${admin[@]}" set store_base_max_age 1us
expect 1 ./vaultctl get logs first
expect 0 "${admin[@]}" unset store_base_max_age
reads logs first
expect 0 "${admin[@]}" set store_file_reserve 1000000t
holds log "puts will fail"
expect 2 ./vaultctl put logs fourth <text
holds err store_file_reserve
expect 0 "${admin[@]}" set server_base_max_value 1k
expect 2 ./vaultctl put logs fourth <text
holds err "a value has at most 1024 bytes"
expect 2 "${admin[@]}" set server_base_threads 8
holds err server_base_threads
expect 2 "${admin[@]}" set threads 8
holds err "there is no parameter threads"

echo 'server_base_password = swordfish2' >>$conf
hang_up
holds out server_base_password
expect 2 ./vaultctl get logs absent
export VAULTCTL_client_base_password=swordfish2
expect 1 ./vaultctl get logs absent

# ---- A restart, with a table on another codec ----

stop
touch data/.vault-new-0 # as a crash in a put would leave
echo 'codec_archive_instance_of = lz4' >>$conf
echo 'codec_archive_level = 9' >>$conf
start
[[ ! -e data/.vault-new-0 ]] || fail "an unfinished file was left"
reads archive first
reads cache first
keeps archive third
stop

start VAULT_codec=lz4
expect 2 ./vaultctl get archive first
holds err "archive.first was written by zstd"
reads archive third
stop
