# shellcheck shell=bash
# The driver of `make bench`: its arithmetic on given figures, and a brief run for its form alone.
. "$SOURCE/test/support.sh"

[[ -z ${SANITIZER-} ]] || skip "the benchmarks are not built with a sanitizer"
PYTHONPATH=$SOURCE/bench python3 -B - >tables <<'END'
import tables
figures = tables.Figures({"libopal": "ours", "ompi4": "first", "mpich": "second"})
for who, rounds in {"libopal": [10, 80, 500, 90, 95], "ompi4": [300, 100, 99, 400, 200],
                    "mpich": [50, 200, 200, 200, 200]}.items():
    for value in rounds:
        for group, figure in ("sm", "latency_8_ns"), ("sm", "latency_1048576_ns"):
            figures.add(group, figure, who, value)
        figures.add("sweep", "cold_1024_ns", who, value * (2 if who == "libopal" else 1))
figures.add("bare", "cma_both_1048576_ns", "bare", 64)
figures.add("bare", "cma_pull_1048576_ns", "bare", 70)
print(tables.workloads(figures), tables.sweep(figures))
END
tr -s ' ' <tables >out
holds out "| 8 B latency | 80 ns | 100 ns | 200 ns | | 0.80 <= 0.85 | |" \
    "| 1 MiB | 80 ns | 100 ns | 200 ns | 64 ns | 0.80 MISSES 0.6 | 1.25 <= 1.3 |" \
    "| 1 KiB | 160 ns | LOSES 1.60 |" "1 of 1 points"

[[ $(taskset -c 0,1 nproc) == 2 ]] || skip "the benchmarks need CPUs 0 and 1"
who=libopal
! command -v mpicc.openmpi >/dev/null || who+=,ompi4
compare() {
    TMPDIR=$WORK expect 0 python3 -B "$SOURCE/bench/compare.py" --prefix "$PREFIX" --out results \
        --plot kept.svg --rounds 1 "$@"
    lacks out failed
}
compare --who libopal --rows ring
holds out "8 ranks on 2 cores"
compare --who "$who" --rows sweep --sizes 12m:16m
holds out "12 MiB" "16 MiB" "Unaligned buffers"
python3 -c 'import xml.dom.minidom as x; x.parse("results/sweep.svg")'
compare --who libopal --rows sweep --sizes 1m:1m --ways oneway --over tcp
holds results/sweep.svg "over tcp"
[[ ! -e kept.svg ]] || fail "a partial run replaced the manual's plot"
