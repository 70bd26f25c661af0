# shellcheck shell=bash disable=SC2016
# The innermost launcher counts, a lone process is a job of one, and several never are in silence.
. "$SOURCE/test/support/harness.sh"
. "$SOURCE/test/job/any_launcher.sh"
export TMPDIR=$WORK OPAL_MCA_transport_tcp_if_include=lo
export ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0 # libpmix keeps memory at exit

# Variables as these launchers set them. test/job/cluster.sh has the real srun.
torchrun=(TORCHELASTIC_RUN_ID=none MASTER_PORT=29500 RANK=0 LOCAL_RANK=0)
step=(SLURM_JOB_ID=5 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=8)
alone() {
    job_sizes 1 1 env "$@"
}
alone PMI_RANK=0 PMI_SIZE=1
alone OMPI_COMM_WORLD_SIZE=1
alone -u RANK WORLD_SIZE=4
alone "${torchrun[@]}" WORLD_SIZE=1
alone PALS_RANKID=0 PMI_SIZE=1
alone "${step[@]}" SLURM_PROCID=0 SLURM_PTY_PORT=1234

# refused TEXT COMMAND...
refused() {
    expect 1 "${@:2}" "$RANK" join place
    holds err "$1 started this process" job_singleton_ignore_launcher
    [[ ! -s out ]] || fail "${*:2} gave a job"
}
refused "a PMI launcher" env PMI_RANK=0 PMI_SIZE=2
refused torchrun env "${torchrun[@]}" WORLD_SIZE=2
refused torchrun env RANK=0 WORLD_SIZE=2 SLURM_STEP_NUM_TASKS=1
refused "a PMI launcher" env PMI_ID=0
refused srun env SLURM_PROCID=1
refused PALS env PALS_RANKID=0
refused srun env "${step[@]}" SLURM_PROCID=1 SLURM_PTY_PORT=1234

# Each launcher that is here, within each other one. A script may stand between the two.
opal_run=(opal_run)
launchers=(opal_run)
# shellcheck disable=SC2034 # used by name
if have mpiexec.mpich; then
    mpiexec=(mpiexec.mpich -hosts 127.0.0.1 -localhost 127.0.0.1 -launcher fork)
    launchers+=(mpiexec)
else
    skip_part "mpiexec.mpich is not installed"
fi
# shellcheck disable=SC2034
if have mpirun.openmpi && built job/pmix; then
    mpirun=(mpirun.openmpi --allow-run-as-root --oversubscribe --bind-to none
        --mca oob_tcp_if_include lo --mca odls_base_sigkill_timeout 0)
    launchers+=(mpirun)
else
    skip_part "mpirun.openmpi or job/pmix is not installed"
fi
script=(sh -c '"$@"; exit' -)
for outer_name in "${launchers[@]}"; do
    declare -n outer=$outer_name
    for inner_name in "${launchers[@]}"; do
        declare -n inner=$inner_name
        [[ $outer_name$inner_name != mpirunmpirun ]] || continue # Open MPI refuses that
        job_sizes 3 3 "${outer[@]}" -n 1 "${inner[@]}" -n 3
        job_sizes 3 3 "${outer[@]}" -n 1 "${script[@]}" "${inner[@]}" -n 3 "${script[@]}"
    done
    refused torchrun "${outer[@]}" -n 1 "${script[@]}" env "${torchrun[@]}" WORLD_SIZE=2
    job_sizes 2 2 env "${torchrun[@]}" WORLD_SIZE=5 "${step[@]}" "${outer[@]}" -n 2

    # A wrapper may give its rank the variables that another library reads.
    job_sizes 2 2 "${outer[@]}" -n 2 "${script[@]}" env RANK=0 WORLD_SIZE=8 OMPI_COMM_WORLD_SIZE=8
done

# The user may ask for the outer job.
if [[ ${mpiexec-} ]]; then
    job_sizes 4 2 "${opal_run[@]}" -n 2 "${mpiexec[@]}" -n 2
    job_sizes 2 2 "${mpiexec[@]}" -n 2 opal_run -n 1 --mca job pmi
    job_sizes 2 2 "${opal_run[@]}" -n 2 --mca job_base_hint local "${mpiexec[@]}" -n 1
    expect 1 opal_run -n 1 --mca job ^pmi "${mpiexec[@]}" -n 2 "$RANK" join place
    holds err "OPAL_JOB is that of an outer job"
fi
