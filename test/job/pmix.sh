# shellcheck shell=bash disable=SC2016
# job/pmix under Open MPI's mpirun, alone and beside MPI in one program.
. "$SOURCE/test/job/support.sh"
. "$SOURCE/test/job/any_launcher.sh"

needs mpirun.openmpi
export TMPDIR=$WORK OPAL_MCA_transport_tcp_if_include=lo
export ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0 # libpmix and Open MPI keep memory at exit
mpirun=(mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none
    --mca oob_tcp_if_include lo --mca pml ob1 --mca btl "self,vader" --mca odls_base_sigkill_timeout 0)

launch=("${mpirun[@]}" -n 4)
check_joins
check_programs_in_turn
check_abort 42
OPAL_MCA_job_pmix_keep_session=false expect 0 "${mpirun[@]}" -n 2 "$RANK" join talk leave

# Ranks that do not come are an error, and no hang. The timeout is live.
expect 1 "${mpirun[@]}" -n 2 sh -c \
    '[ $PMIX_RANK = 1 ] && exec touch ended; until [ -e ended ]; do sleep 0.1; done
    sleep 0.3; exec "$RANK" join'
grep -qE 'rank 1 ended before it joined|without calling "init"' err || fail "no cause: $(cat err)"
TIMEOUT=job_pmix_timeout expect 1 "${mpirun[@]}" -n 2 sh -c \
    '[ $PMIX_RANK = 1 ] && exec "$RANK" join pause; exec "$RANK" join hurry'
holds err job_pmix_timeout

# A broken launch is an error, and not N jobs of one.
OPAL_MCA_job=^pmix expect 1 "${mpirun[@]}" -n 2 "$RANK" join place
holds err "PMIX_NAMESPACE is set"
PMIX_NAMESPACE=stale PMIX_RANK=0 expect 1 "$RANK" join place
holds err "its launcher does not answer"

# What a killed job leaves goes when the next one starts.
own_segments
expect 137 "${mpirun[@]}" -n 2 "$RANK" join segment talk kill
! no_segments || fail "the killed job left no segment"
expect 0 "${mpirun[@]}" -n 2 "$RANK" join leave
no_segments || fail "the next job reclaimed nothing"

have mpicc.openmpi || skip "beside MPI: mpicc.openmpi is not installed"
# shellcheck disable=SC2046
compile both -DWITH_MPI "$SOURCE/test/job/rank.c" \
    $(mpicc.openmpi --showme:compile) $(mpicc.openmpi --showme:link)
while read -ra steps; do
    expect 0 "${mpirun[@]}" -n 3 ./both "${steps[@]}" </dev/null
done <<'END'
mpi-init join talk mpi-talk leave mpi-talk mpi-finalize
mpi-init join mpi-talk mpi-finalize talk leave
join mpi-init talk mpi-talk mpi-finalize talk leave
join mpi-init talk leave mpi-talk mpi-finalize
join talk leave mpi-init mpi-talk mpi-finalize
mpi-init mpi-talk mpi-finalize join talk leave
END
