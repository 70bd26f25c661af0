#!/bin/bash
# Prints what a rank costs in jobs of several sizes on this machine, for docs/performance.md.
# `make bench-scale` runs it. Usage: scale.sh OPAL_RUN SCALE_PROGRAM [RANKS...]
set -euo pipefail

opal_run=$1 program=$2
shift 2
(($#)) || set -- 2 16 128
export OPAL_MCA_transport_tcp_if_include=127.0.0.1

# row LAUNCHER TRANSPORT PATTERN RANKS: of three runs, the one with the middle join time.
row() {
    local launch figures
    case $1 in
    opal_run) launch=("$opal_run") ;;
    mpirun) launch=(mpirun --allow-run-as-root --oversubscribe --bind-to none
        --mca oob_tcp_if_include lo) ;;
    mpiexec) launch=(mpiexec.mpich -hosts 127.0.0.1 -localhost 127.0.0.1 -launcher fork) ;;
    esac
    figures=$(for _ in 1 2 3; do
        OPAL_MCA_transport=self,$2 "${launch[@]}" -n "$4" "$program" "$3" </dev/null || exit
    done | sort -n | sed -n 2p)
    echo "| $1 | $2 | $3 | $4 | ${figures// / | } |"
}

setups=("opal_run sm" "opal_run tcp")
if [[ $(mpirun --version 2>&1) == *"Open MPI"* ]]; then
    setups+=("mpirun tcp")
else
    echo "${0##*/}: Open MPI's mpirun is not installed, so its rows are left out" >&2
fi
if command -v mpiexec.mpich >/dev/null; then
    setups+=("mpiexec tcp")
else
    echo "${0##*/}: MPICH's mpiexec is not installed, so its rows are left out" >&2
fi

echo "| Launcher | Transport | Pattern | Ranks | Join, ms | Join, CPU ms | Links, CPU ms" \
    "| Private KiB | Shared KiB | Descriptors |"
echo "|---|---|---|--:|--:|--:|--:|--:|--:|--:|"
for setup in "${setups[@]}"; do
    for pattern in ring all; do
        for ranks; do
            row "${setup% *}" "${setup#* }" $pattern "$ranks"
        done
    done
done
