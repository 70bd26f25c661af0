# shellcheck shell=bash
# The driver of `make bench`: its arithmetic on given figures, and brief runs for their form alone.
. "$SOURCE/test/support/harness.sh"

[[ -z ${SANITIZER-} ]] || skip "the benchmarks are not built with a sanitizer"
PYTHONPATH=$SOURCE/bench python3 -B - >tables <<'END'
from pathlib import Path
import app, echo, ops, perftest, programs, runs, sweep, tables

figures = tables.Figures({who: who for who in ("libopal", "opal_mpirun", "ompi4", "mpich",
                                               "ucx")})

def add(group, who, values):
    for figure, value in values:
        figures.add(group, figure, who, value)

def lammps(seconds, energy):
    return programs.read_lammps(f"Step Temp TotEng \n 0 2.5 -3 \n 10 1.4 {energy} \n"
                                f"Loop time of {seconds} on 2 procs\n")

for ours, stock in (1, 2), (3.9, 4), (9, 3):
    add("lammps2", "opal_mpirun", lammps(ours, -3.5))
    add("lammps2", "ompi4", lammps(stock, -3.5))
    add("lammps8", "opal_mpirun", lammps(ours, -3.6 if ours == 9 else -3.5))
    add("lammps8", "ompi4", lammps(stock, -3.5))
print(programs.differences(figures))
for success in 0, 1:
    Path("report").write_text(f"Summary\nSuccess={success}\n")
    assert bool(programs.read_hpcc(Path("report"), "")) == success

# The last batches moved from one placement to the other, and count for neither.
for who, near, far in ("libopal", 130, 5), ("opal_mpirun", 50, 5), ("ompi4", 100, 4):
    add("app", who, app.read(f"after_1ms_8 {near} 30 30\n" * 5 + "after_1ms_8 900 150 150\n" * far
                             + "after_1ms_8 7000 30 150\n" * 6))

for who, rounds in {"libopal": [10, 80, 500, 90, 95], "ompi4": [300, 100, 99, 400, 200],
                    "mpich": [50, 200, 200, 200, 200]}.items():
    for value in rounds:
        add("sm", who, [("latency_8_ns", value), ("latency_1048576_ns", value)])
        add("sweep", who, [("cold_1024_ns", value * (2 if who == "libopal" else 1))])
add("sm", "bare", [("cma_both_1048576_ns", 64), ("cma_pull_1048576_ns", 70)])
add("idle", "libopal", runs.named_values("idle_cpu_percent 0.35\n"))

# The stall at the start of ucp_am_bw is in the overall rate, and not in the last interval's.
stream = perftest.read_time(
    "iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n"
    "[thread 0]10000000,0.040,0.100,0.100,76.29,76.29,10000000,10000000\n"
    "22500000,0.040,0.040,0.067,190.73,114.44,25000000,15000000\n")
add("ops", "ucx", [("am_stream_8_ns", stream)])
add("ops", "libopal", [("am_stream_8_ns", 30), ("allreduce_8_ns", 100)])
add("ops", "ompi4", [("allreduce_8_ns", 400)])
add("ops", "mpich", [("allreduce_8_ns", 200)])
print(ops.table(figures), programs.table(figures), app.table(figures, "sm", False), echo.table(figures),
      echo.idle_table(figures), sweep.table(figures))
END
tr -s ' ' <tables >out
holds out "| LAMMPS, 2 ranks, loop time | 3.9 s | 3 s | 0.97 meets 0.95 | 0.50 to 3.00 |" \
    "| 3.9 s | 3 s | WRONG RESULTS |" "{'lammps8': 'TotEng at step 10 is -3.6, not -3.5'}" \
    "| after_1ms_8 | near | 130 ns | 50 ns | 100 ns | 1.30 meets 1.25 | 0.50 |" \
    "| after_1ms_8 | far | 900 ns | 900 ns | too few | too few batches | |" \
    "| 8 B latency | 80 ns | 100 ns | 200 ns | | 0.80 meets 0.85 | |" \
    "| 1 MiB | 80 ns | 100 ns | 200 ns | 64 ns | 0.80 MISSES 0.6 | 1.25 meets 1.3 |" \
    "| the same in a stream, a message | 30 ns | | | 40 ns | 0.75 MISSES 0.5 |" \
    "| allreduce of 8 B | 100 ns | 400 ns | 200 ns | | 0.50 meets 0.8 |" \
    "| libopal | 0.35 meets 1 |" "| 1 KiB | 160 ns | LOSES 1.60 |" "1 of 1 points"

expect 1 env -u OPAL_BENCH_ISOLATED python3 -B "$SOURCE/bench/perftest.py" false 1
holds err "listens on every address"

[[ $(taskset -c 0,1 nproc) == 2 ]] || skip "the benchmarks need CPUs 0 and 1"
compare() {
    TMPDIR=$WORK expect 0 python3 -B "$SOURCE/bench/compare.py" --prefix "$PREFIX" --out results \
        --plot kept.svg --rounds 1 "$@"
    lacks out failed
}
compare --who libopal,opal_mpirun,ompi4 --rows app --workloads exchange_8k,after_100us_8
holds out exchange_8k after_100us_8
lacks out pingpong
compare --who libopal --rows app --workloads stream_4k --over tcp --thread-safe
holds out "over tcp on loopback, thread-safe" stream_4k
compare --who libopal,ompi4 --rows ops --scale 1000
holds out "8 B put, one way" "allreduce of 1 MiB"

[[ ${OPAL_TEST_LONG-} ]] || exit 0 # the other kinds of row take half a minute
if [[ -x ${OPAL_TEST_OPENMPI5-}/bin/ucx_perftest ]] && unshare --net true 2>/dev/null; then
    compare --who ucx --rows ops --scale 10000 --ompi5 "$OPAL_TEST_OPENMPI5"
    holds out "UCX 1." "fetch-and-add"
else
    skip_part "ucx_perftest: it needs OPAL_TEST_OPENMPI5 and a network namespace"
fi
if have mpicc.openmpi && have lmp; then
    compare --who opal_mpirun,ompi4 --rows lammps2 --steps 20
    holds out "LAMMPS, 2 ranks, loop time" "LAMMPS, 2 ranks, wall time"
fi
compare --who libopal,ompi4 --rows sweep --sizes 12m:16m
holds out "12 MiB" "16 MiB" "Unaligned buffers"
python3 -c 'import xml.dom.minidom as x; x.parse("results/sweep.svg")'
compare --who libopal --rows sweep --sizes 1m:1m --ways oneway --over tcp
holds results/sweep.svg "over tcp"
[[ ! -e kept.svg ]] || fail "a partial run replaced the manual's plot"
