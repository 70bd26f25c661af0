# shellcheck shell=bash
# The key-value server and its client, built outside the tree as their headings say.
. "$SOURCE/test/support/harness.sh"

cp "$SOURCE"/examples/kv{.h,_server.c,_client.c} .
compile kv_server -std=c11 -O1 -Wall -Wextra -Werror -pthread kv_server.c
compile kv_client -std=c11 -O1 -Wall -Wextra -Werror kv_client.c
export OPAL_MCA_transport_tcp_if_include=lo
server=
trap '[[ -z $server ]] || kill -KILL "$server"; rm -rf "$WORK"' EXIT
head -c 5000000 /dev/urandom >large

for run in "sm INT" "tcp TERM"; do
    read -r transport signal <<<"$run"
    export OPAL_MCA_transport=self,$transport
    ./kv_server >"$transport.address" 2>server.err &
    server=$!
    eventually line_count_is "$transport.address" 1
    client=(./kv_client "$(cat "$transport.address")")

    expect 1 "${client[@]}" get colour
    expect 0 "${client[@]}" put colour <<<red
    expect 0 "${client[@]}" put colour <<<blue
    expect 0 "${client[@]}" put big <large
    expect 0 "${client[@]}" put empty </dev/null
    expect 0 "${client[@]}" get colour
    cmp out - <<<blue
    expect 0 "${client[@]}" get big
    cmp out large
    expect 0 "${client[@]}" get empty
    cmp out /dev/null
    expect 0 "${client[@]}" delete colour
    expect 1 "${client[@]}" delete colour
    expect 1 "${client[@]}" get colour
    expect 2 "${client[@]}" put huge </dev/zero
    holds err "the server refused the request"

    kill -STOP "$server"
    KV_DEADLINE_MS=50 expect 2 "${client[@]}" put late <large
    holds err "the server missed its deadline"
    kill -CONT "$server"
    expect 1 "${client[@]}" get late

    kill "-$signal" "$server"
    wait "$server" || fail "the server exited $? after SIG$signal: $(cat server.err)"
    server=
    expect 2 "${client[@]}" get big
    holds err "cannot be reached"
done

expect 2 ./kv_client nonsense get colour
holds err address
expect 2 ./kv_client nonsense fetch colour
holds err "get|put|delete"
