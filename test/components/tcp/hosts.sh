#!/bin/bash
# Six ranks on three hosts, started by mpirun.
# shellcheck source=test/support/three_hosts.sh
. "$SOURCE/test/support/three_hosts.sh"

[[ $(opal_info --parsable) == *mca:job:pmix:* ]] || skip "job/pmix is not built"
command -v nft >/dev/null || skip "nft is not installed"
nft list ruleset || skip "the kernel has no nftables"

# libpmix leaks a few bytes of its own, which a sanitizer would hold against a rank.
echo leak:libpmix.so >leaks
export LSAN_OPTIONS=suppressions=$WORK/leaks:print_suppressions=0

# job [MPIRUN OPTION...] COMMAND...: runs the ranks, and gathers what they wrote in `pairs`.
job() {
    rm -f rank.*
    expect 0 mpirun "${ON_THREE_HOSTS[@]}" -n 6 "$@"
    cat rank.? >pairs
}

# each_pair NEAR FAR: ranks 2N-2 and 2N-1 share host N, and each pair's line fits its pattern.
each_pair() {
    local rank peer pattern
    for rank in {0..5}; do
        for peer in {0..5}; do
            pattern=$2
            ((rank / 2 != peer / 2)) || pattern=$1
            ((rank != peer)) || pattern=self
            grep -Eq "^$rank $peer ($pattern)" pairs ||
                fail "the pair $rank $peer does not fit '$pattern': $(cat pairs)"
        done
    done
}

# filter HOST RULE: drops the packets from other hosts that fit the rule, and only those.
filter() {
    ip netns exec "host$1" nft -f - <<END
flush ruleset
table inet test {
    chain input {
        type filter hook input priority 0
        iifname lo accept
        ip saddr 10.77.0.254 accept
        $2 drop
    }
}
END
}

privacy=encrypted
[[ $HAVE_OPENSSL == yes ]] || privacy='in the clear'

rank=$BUILD/test/components/tcp/rank

echo "sm within a host and tcp between hosts, though all ranks have one host name"
job unshare --uts sh -c "hostname same && exec '$rank'"
each_pair sm 'tcp (10\.77\.0|\[fd77:).*, '"$privacy"
lacks pairs failed

echo "ranks that share neither /dev/shm nor a user namespace with their neighbour"
job unshare --user --map-current-user --keep-caps --mount --ipc sh -c \
    "mount -t tmpfs -o ro tmpfs /dev/shm && exec '$rank'"
each_pair sm tcp
lacks pairs failed

if [[ $(opal_info --parsable) == *mca:transport:ucx:* ]]; then
    echo "ucx between hosts, when it is named"
    job -x OPAL_MCA_transport=self,sm,ucx,tcp -x UCX_TLS=self,tcp -x UCX_NET_DEVICES=eth0 \
        -x UCX_MEM_EVENTS=no "$rank"
    each_pair sm 'ucx .*tcp/eth0'
    lacks pairs failed
else
    echo "skipped: ucx between hosts: transport/ucx is not built"
fi

echo "routed addresses, of which the first is reached from an interface that is not in use"
for n in 1 2 3; do
    ip -n host$n address add 10.88.0.$n/32 dev lo
    ip -n host$n address add 10.99.0.$n/32 dev lo
    for m in $((n % 3 + 1)) $(((n + 1) % 3 + 1)); do
        ip -n host$n route add 10.88.0.$m via 10.77.0.$m src 10.77.0.$n
        ip -n host$n route add 10.99.0.$m via 10.77.0.$m src 10.99.0.$n
    done
done
job -x OPAL_MCA_transport_tcp_if_include=10.88.0.0/24,10.99.0.0/24 "$rank"
each_pair sm 'tcp 10\.99\.0\..* to 10\.99\.0\.'
lacks pairs failed

echo "a firewall that opens two ports, and those only for IPv6"
for n in 1 2 3; do
    filter $n 'ip6 nexthdr tcp tcp dport 7000-7001 accept; tcp flags == syn'
done
job -x OPAL_MCA_transport_tcp_port_min=7000 -x OPAL_MCA_transport_tcp_port_max=7001 "$rank"
each_pair sm 'tcp .*\[fd77::.\]:700[01]'
lacks pairs failed

echo "a cut between hosts 1 and 3"
for n in 1 2 3; do
    ip netns exec host$n nft flush ruleset
done
job -x OPAL_MCA_transport_tcp_if_include=10.77.0.0/24 \
    -x OPAL_MCA_transport_tcp_partition_timeout=3s "$rank" cut &
until [[ $(echo ready.?) == *0*1*2*3*4*5 ]]; do
    kill -0 $! || fail "the job ended before the cut"
    sleep 0.05
done
filter 1 'ip saddr 10.77.0.3'
filter 3 'ip saddr 10.77.0.1'
touch cut
wait $!
each_pair sm 'tcp 10\.77\.0'
failures=$(sed -n 's/ failed .*transport_tcp_partition_timeout.*//p' pairs | paste -sd,)
[[ $failures == '0 4,0 5,1 4,1 5,4 0,4 1,5 0,5 1' && $(grep -c failed pairs) == 8 ]] ||
    fail "not just the pairs across the cut failed: $(cat pairs)"
