# shellcheck shell=bash
# Debian's MPI programs run on libopal unmodified, and get the results that they get on Open MPI.
# shellcheck source=test/adapters/openmpi/support.sh
. "$SOURCE/test/adapters/openmpi/support.sh"

# compare RESULTS RANKS TRANSPORT...: `RESULTS FILE LAUNCHER...` saves the same over each transport
# as on Open MPI's own.
compare() {
    local transport
    "$1" stock "${STOCK[@]}" -n "$2"
    for transport in "${@:3}"; do
        echo "$1 of $2 ranks over $transport"
        "$1" ours opal_mpirun -n "$2" "${PRELOAD[@]}" "${LOG_LINKS[@]}" \
            --mca transport "self,$transport"
        linked "$transport" 0 1
        diff stock ours || fail "the results differ"
        compared=true
    done
}

# NetPIPE checks each byte of each message.
integrity() {
    expect 0 "${@:2}" NPopenmpi -i -n 5 -u 4194304 -o np.out
    # A line of the other rank's log may come in the middle of one of NetPIPE's.
    sed -z 's/libopal: [^\n]*\n//g' out err | grep -a "Integrity check" >"$1" || true
    holds "$1" "3145729 bytes      5 times -->  Integrity check passed"
    lacks "$1" failed
}

# The input is the benchmark's, with a matrix of order 300 on a grid of 2 by 2 ranks.
residuals() {
    sed '6s/.*/300/; 11,12s/.*/2/' "$SOURCE/bench/hpccinf.txt" >hpccinf.txt
    rm -f hpccoutf.txt
    expect 0 "${@:2}" hpcc
    grep -E '^(Success|CommWorldProcs|HPL_.*norm.|PTRANS_residual|.*_Errors)=' hpccoutf.txt >"$1"
    holds "$1" Success=1 CommWorldProcs=4 HPL_RnormI= PTRANS_residual=0 MPIRandomAccess_Errors=0
    # The FFT's input differs from run to run.
    grep -Eq '^MPIFFT_maxErr=[0-9.]+e-1[4-9]$' hpccoutf.txt || fail "$(grep MPIFFT hpccoutf.txt)"
    lacks hpccoutf.txt FAILED "(failed)"
}

compared=false
if can_run NPopenmpi; then
    compare integrity 2 sm tcp
fi
if can_run hpcc; then
    compare residuals 4 sm
fi
if can_run lmp; then
    compare energies 2 sm
    compare energies 4 sm tcp
fi
$compared || exit 77
