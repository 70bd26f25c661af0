# shellcheck shell=bash disable=SC2034
# What the tests of the Open MPI adapter share, on top of test/support/harness.sh.
[[ $(type -t skip) == function ]] || . "$SOURCE/test/support/harness.sh"

SUITE=$BUILD/test/adapters/openmpi/suite
[[ -x $PREFIX/bin/opal_mpirun && -x $SUITE ]] || skip "the adapter for Open MPI is not built"
needs mpirun.openmpi

unset "${!OMPI_MCA_@}"
export TMPDIR=$WORK OMP_NUM_THREADS=1 OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
export OMPI_MCA_odls_base_sigkill_timeout=0
export OMPI_MCA_oob_tcp_if_include=lo OMPI_MCA_btl_tcp_if_include=lo
export OPAL_MCA_transport_tcp_if_include=lo
export ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0 # libpmix and Open MPI keep memory at exit

STOCK=(mpirun.openmpi --mca pml ob1 --mca btl "self,vader")
OVER_TCP=(--mca transport "self,tcp")
LOG_LINKS=(--mca transport_base_verbose info)

# Patterns for the suite: the cases that any MPI library must pass, with and without threads.
STANDARD_CASES='!(@(thread|libopal)/*)'
THREADED_CASES='!(@(window|libopal)/*)' # Open MPI's osc/pt2pt refuses MPI_THREAD_MULTIPLE

# A program that was built without the plugin's sanitizer needs its run-time library loaded first.
PRELOAD=()
[[ $SANITIZER != address ]] || PRELOAD=(-x "LD_PRELOAD=$($CC -print-file-name=libasan.so)")

# passes COMMAND...: the command launches the suite, which runs to its end.
passes() {
    local status=0
    timeout 300 "$@" >out 2>err </dev/null || status=$?
    if ((status)) || ! grep -qx "all cases passed" out; then
        grep -v '^libopal: transport/' err >&2 || true
        fail "$* exited $status after '$(tail -n 1 out)'"
    fi
}

# linked TRANSPORT FROM TO: the log of a run with LOG_LINKS shows that link.
linked() {
    grep -q "transport/$1.* links rank $2 to rank $3\$" err ||
        fail "$1 did not link rank $2 to rank $3: $(head -c 4000 err)"
}

# can_run PROGRAM: says why not, if one of Debian's programs cannot run on the plugin.
can_run() {
    local why=
    have "$1" || why="it is not installed"
    [[ $SANITIZER != thread ]] || why="it cannot load a plugin that was built for TSan"
    [[ $SANITIZER/$1 != address/lmp ]] || why="with libasan preloaded, its libp11-kit hangs at exit"
    [[ -z $why ]] || skip_part "$1: $why"
    [[ -z $why ]]
}

# energies FILE LAUNCHER...: runs LAMMPS, and saves the table of its first and last steps.
energies() {
    expect 0 "${@:2}" lmp -log none -in "$SOURCE/examples/melt.in" -var cells 5 -var steps 200
    sed -n '/^Step /,/^ *200 /p' out >"$1"
    [[ $(wc -l <"$1") == 3 ]] || fail "LAMMPS printed no energies: $(head -c 4000 out err)"
}
