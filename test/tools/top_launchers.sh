#!/bin/bash
# opal_top under other launchers, and on an MPI program.
# shellcheck disable=SC2016
. "$SOURCE/test/tools/top_support.sh"
export RANK=$BUILD/test/job/rank TMPDIR=$WORK

# Each join has its own name, which all its ranks share.
two_joins() {
    shows "$1" "Deadlock: ranks 0-1" " elsewhere"
    counts "$1.out" 4 hanging_rank
    counts "$1.out" 2 "Job $1."
}

# The ranks make the same joins, but in different numbers of programs.
start run opal_run -n 2 sh -c 'if [ $OPAL_RANK = 0 ]; then "$RANK" join leave; exec "$HANG" cycle; fi
    exec "$RANK" join leave join pause'
beside shows run "2 of 2 ranks are here" "Rank 0 waits for rank 1, which is computing"

if have mpiexec.mpich; then
    start pmi mpiexec.mpich -hosts 127.0.0.1 -localhost 127.0.0.1 -launcher fork -n 2 "$HANG" twice
    beside two_joins pmi
else
    skip_part "PMI: mpiexec.mpich is not installed"
fi

if [[ ! -x $PREFIX/bin/opal_mpirun ]] || ! have mpicc.openmpi; then
    all_pass
    skip "Open MPI: its adapter is not built, or mpicc.openmpi is not installed"
fi
. "$SOURCE/test/adapters/openmpi/support.sh"
if built job/pmix; then
    start pmix mpirun.openmpi -n 2 "$HANG" twice
    beside two_joins pmix
fi

OMPI_CC=${CC/ --coverage/} expect 0 mpicc.openmpi -o hanging_mpi "$SOURCE/test/tools/hanging_mpi.c"
start mpi opal_mpirun -n 6 ./hanging_mpi
shows mpi "Deadlock: ranks 0-3 wait for each other in 2 cycles" \
    "Rank 2 waits for rank 3 in MPI_Barrier" "Rank 1 waits to send tag 42 to rank 0" \
    "Rank 0 waits for tag 41 from rank 1, while tag 42 from rank 1 lies unmatched" \
    "Rank 2 is in MPI_Barrier on communicator 3, while rank 3 waits in a probe for tag 5 on communicator 3 from rank 2" \
    "Rank 4 waits for rank 5, which is idle with nothing pending, as in MPI_Finalize"
expect 0 opal_top --parsable "${started[mpi]}"
lines job:0:worker:4:request: 0:{tag:6,awaited:true} 1:{tag:8,awaited:false}
all_pass
