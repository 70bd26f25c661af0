#!/bin/bash
# Prints what encryption costs a tcp link between two network namespaces, which it makes.
# `make bench-encryption` runs it. Usage: encryption.sh PROGRAM
#
#   ROUNDS       how often the program and `openssl speed` take turns; 7 by default
#   CONGESTION   the links' congestion control, such as cubic; the system's by default
set -euo pipefail
PATH+=:/usr/sbin:/sbin

if [[ ${1-} != --inside ]]; then
    isolate=(unshare --net --mount)
    ((EUID == 0)) || isolate+=(--user --map-root-user)
    exec "${isolate[@]}" bash "$0" --inside "$(realpath "${1:?usage: $0 PROGRAM}")"
fi
program=$2 rounds=${ROUNDS:-7}
congestion=${CONGESTION:-$(</proc/sys/net/ipv4/tcp_congestion_control)}

mount -t tmpfs tmpfs /run
cd /run
mkfifo there back
ip netns add far
ip link add near0 type veth peer name far0 netns far
ip address add 10.9.0.1/24 dev near0
ip -n far address add 10.9.0.2/24 dev far0
ip link set near0 up
ip -n far link set far0 up
ip route add 10.9.0.2 dev near0 congctl "$congestion"
ip -n far route add 10.9.0.1 dev far0 congctl "$congestion"

# In each round the two links take turns, and then the cipher runs alone on whole records.
for ((round = 0; round < rounds; round++)); do
    ip netns exec far taskset --cpu-list 1 "$program" 1 far0 3<there 4>back &
    taskset --cpu-list 0 "$program" 0 near0 4>there 3<back
    wait $!
    taskset --cpu-list 0 openssl speed -mr -elapsed -seconds 1 -bytes 16384 -evp aes-128-gcm \
        2>/dev/null | awk -F: '$1 == "+F" { print "cipher", 2^20 * 1e6 / $4 }'
done >figures

# pick median|best NAME: of that figure's times.
pick() {
    awk -v name="$2" '$1 == name { print $2 }' figures | sort -g |
        awk -v which="$1" '{ all[NR] = $1 } END { print all[which == "best" ? 1 : int((NR + 1) / 2)] }'
}

# row WHICH FIGURE TITLE
row() {
    awk -v title="$3" -v clear="$(pick "$1" "clear_$2")" -v own="$(pick "$1" "encrypted_$2")" \
        -v cipher="$(pick "$1" cipher)" -v figure="$2" 'BEGIN {
        share = figure ~ /1m/ ? sprintf("%.0f%%", 100 * cipher / own) : ""
        printf "| %s | %.2f | %.2f | %.2f | %s |\n", title, clear, own, own / clear, share }'
}

for which in median best; do
    echo "| The $which with $congestion, µs | Clear | Encrypted | Ratio | Of the cipher's speed |"
    echo "|---|--:|--:|--:|--:|"
    row $which echo_8 "8 bytes, echoed"
    row $which echo_32k "32 KiB, echoed"
    row $which echo_1m "1 MiB, echoed"
    row $which stream_1m "1 MiB, streamed"
    row $which link "A first link and round trip"
    printf '| 1 MiB in openssl speed | | %.2f | | |\n\n' "$(pick $which cipher)"
done
