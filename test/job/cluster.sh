# shellcheck shell=bash disable=SC2016,SC2153
# Jobs on two nodes, under srun with PMIx and with PMI, and under each MPI's launcher.
. "$SOURCE/test/support/slurm.sh"
. "$SOURCE/test/job/any_launcher.sh"

export ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0 # libpmix keeps memory at exit
# With two gets under way, libpmix 5.0.8 compares the second with the first after freeing that.
echo interceptor_via_fun:_getnb_cbfunc >libpmix.supp
ASAN_OPTIONS+=:suppressions=$WORK/libpmix.supp
for name in "${LAUNCHERS[@]}"; do
    declare -n launcher=$name
    if [[ $name != @(SRUN_PMI2|MPIEXEC) ]] && ! built job/pmix; then
        skip_part "$name: job/pmix is not built"
        continue
    fi
    echo "$name"
    launch=("${launcher[@]}" -n 4)
    check_joins
    [[ $name == MPIEXEC ]] || check_programs_in_turn # test/job/pmi.sh has what happens there
    # Slurm's PMI-1 server takes no status, and srun gives that of its own SIGKILL.
    if [[ $name == SRUN_PMI2 ]]; then check_abort 42 137; else check_abort 42; fi
    launch=("${launcher[@]}" -n 3)
    check_early_leaver
done

# Debian's libpmix under Open MPI 5 gets no collected addresses, and no answer for an empty node.
if [[ ${MPIRUN5-} ]] && built job/pmix; then
    launch=("${MPIRUN5[@]}" -n 3 env -u LD_LIBRARY_PATH)
    # Only here must a lookup time out. On a busy machine a good one can take over a second.
    OPAL_MCA_job_pmix_lookup_timeout=4s check_early_leaver
    holds out job_pmix_lookup_timeout
    launch=("${MPIRUN5[@]}" -n 4 env -u LD_LIBRARY_PATH)
    check_programs_in_turn
fi

# Slurm's own account of an arbitrary distribution is wrong.
printf '%s\n' host1 host2 host2 host1 >hosts
launch=(env SLURM_HOSTFILE=hosts srun --mpi=pmi2 --distribution=arbitrary -n 4)
check_places

# Tasks that cannot join say so, and one alone is a job of one.
expect 1 "${SRUN[@]}" --mpi=none -n 2 "$RANK" join place
counts err 2 "Slurm's srun started this process"
[[ ! -s out ]] || fail "tasks became jobs of one: $(cat out)"
for mpi in none pmi2; do
    job_sizes 1 1 srun --mpi=$mpi -n 1
done

# The innermost launcher counts, though srun hands on the outer one's variables with its own.
job_sizes 4 2 "${SRUN_PMI2[@]}" -n 2 opal_run -n 2
job_sizes 4 4 opal_run -n 1 "${SRUN_PMI2[@]}" -n 4
expect 1 opal_run -n 1 "${SRUN[@]}" --mpi=none -n 2 "$RANK" join place
counts err 2 "Slurm's srun started this process"
if [[ ${MPIEXEC-} ]]; then
    # mpiexec dies of SIGPIPE if its input ends just as its ranks have.
    job_sizes 6 3 "${SRUN_PMI2[@]}" -n 2 sh -c 'exec "$@" </dev/null' - \
        mpiexec.mpich -launcher fork -hosts localhost -n 3
    expect 1 mpiexec.mpich -n 1 "${SRUN[@]}" --mpi=none -n 2 "$RANK" join place
    counts err 2 "Slurm's srun started this process"
fi
if [[ ${MPIRUN-} && ${SRUN_PMIX-} ]] && built job/pmix; then
    job_sizes 4 4 opal_run -n 1 "${SRUN_PMIX[@]}" -n 4
    one=(mpirun.openmpi --allow-run-as-root -n 1)
    job_sizes 4 4 "${one[@]}" "${SRUN_PMI2[@]}" -n 4
    expect 1 "${one[@]}" "${SRUN[@]}" --mpi=none -n 2 "$RANK" join place
    holds err "Slurm's srun started this process"
    within=(salloc --quiet --nodes=1 srun --mpi=pmix)
    job_sizes 2 1 "${within[@]}" -n 2 srun --overlap --mpi=none -n 1
    expect 1 "${within[@]}" -n 1 srun --overlap --mpi=none -n 2 "$RANK" join place
    counts err 2 "Slurm's srun started this process"
    # Within an allocation, mpirun starts its daemons as tasks of a step.
    job_sizes 4 4 salloc --quiet --nodes=2 mpirun.openmpi --allow-run-as-root --bind-to none \
        --mca rtc ^hwloc --mca oob_tcp_if_include 10.77.0.0/24 --map-by node -n 4
fi

# Beside MPI in one program, which shares the launcher's session.
with_mpi() {
    # shellcheck disable=SC2046
    compile "$1" -DWITH_MPI "$SOURCE/test/job/rank.c" $(pkg-config --cflags --libs "$1")
}
if pkg-config --exists mpich; then
    with_mpi mpich
    # On one node, since MPI_Finalize() over UCX's tcp hangs now and then.
    UCX_TLS=self,posix UCX_MEM_EVENTS=n expect 0 srun --mpi=pmi2 --nodes=1 -n 3 \
        ./mpich mpi-init join talk mpi-talk mpi-finalize talk leave
else
    skip_part "beside MPICH: libmpich-dev is not installed"
fi
if [[ ${MPIRUN-} ]] && built job/pmix && pkg-config --exists ompi-c; then
    with_mpi ompi-c
    expect 0 "${MPIRUN[@]}" --mca pml ob1 --mca btl self,tcp --mca btl_tcp_if_include eth0 -n 4 \
        ./ompi-c join mpi-init talk mpi-talk mpi-finalize join talk leave leave
else
    skip_part "beside Open MPI: it, its headers or job/pmix are not installed"
fi

# In an `srun --pty` shell a program runs alone. As the tasks themselves, it runs as their job.
needs script
for mpi in none pmi2 pmix; do
    [[ $mpi != pmix ]] || { [[ ${SRUN_PMIX-} ]] && built job/pmix; } || continue
    for options in --norc "--rcfile /dev/null"; do
        rm -f ready typed
        {
            eventually test -e ready
            echo '"$RANK" join place talk leave >typed; exit'
        } | PROMPT_COMMAND='touch ready' expect 0 \
            script -qec "srun --pty --mpi=$mpi -n 3 bash $options" /dev/null
        holds typed "rank 0 of 1"
    done
    [[ $mpi != none ]] || continue
    for wrapper in "" "sh -c '\"\$@\"; exit' -"; do
        expect 0 script -qec "srun --pty --mpi=$mpi -n 3 $wrapper '$RANK' join place talk leave" \
            /dev/null </dev/null
        holds out "rank 0 of 3"
    done
done
