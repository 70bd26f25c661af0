#!/bin/bash
# bench/startup.sh PREFIX [RUNS]: start-up times beside UCX's and Open MPI's.
# Each figure is the median of interleaved runs. Exits 1 unless both are at most half the rival's.
set -euo pipefail
export LC_ALL=C

prefix=$(realpath "${1:?usage: $0 PREFIX [RUNS]}") runs=${2:-101}
source=$(dirname "$0")/startup.c
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

read -ra flags <<<"$(PKG_CONFIG_PATH=$prefix/lib/pkgconfig pkg-config --cflags --libs opal)"
cc -O2 -o "$work/ours" "$source" "${flags[@]}"
cc -O2 -o "$work/theirs" -DOPEN_MPI "$source" -L"$(pkg-config --variable=libdir ompi-c)" -lopen-pal

# The microseconds that a whole command takes.
elapsed() {
    local begin=${EPOCHREALTIME/./}
    "$@" >/dev/null
    echo $((${EPOCHREALTIME/./} - begin))
}

for ((run = 0; run < runs; run++)); do
    elapsed "$prefix/bin/opal_info" --all >>"$work/info.ours"
    elapsed ucx_info -c >>"$work/info.theirs"
    "$work/ours" >>"$work/init.ours"
    "$work/theirs" >>"$work/init.theirs"
done

median() {
    sort -n "$work/$1" | sed -n "$(((runs + 1) / 2))p"
}

status=0
report() {
    local ours theirs
    ours=$(median "$1.ours") theirs=$(median "$1.theirs")
    printf '%-28s %7d us   %-12s %7d us   %3d%%\n' "$2" "$ours" "$3" "$theirs" $((100 * ours / theirs))
    ((2 * ours <= theirs)) || status=1
}
report info 'opal_info --all' 'ucx_info -c'
report init 'context and shmem selection' opal_init
exit "$status"
