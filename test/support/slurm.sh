# shellcheck shell=bash disable=SC2034
# A Slurm cluster of two nodes, and other launchers for the same nodes, on top of nodes.sh. A test
# sources this first, and is started again inside new namespaces, on the controller's node.
#
# srun and salloc work as they are. Each array that LAUNCHERS names is a command that puts the ranks
# on host1 and host2 in turn, as in: "${MPIRUN[@]}" -n 4 PROGRAM
# shellcheck source=test/support/nodes.sh
. "$SOURCE/test/support/nodes.sh"

needs slurmctld slurmd sinfo srun salloc
NODES=(host1 host2)
add_node 1
add_node 2

# The tests themselves may be running in a job of a real cluster.
unset "${!SLURM@}" "${!SRUN_@}" "${!SALLOC_@}" "${!SINFO_@}" "${!PMI@}"
export SLURM_CONF=/run/slurm/slurm.conf
mkdir -p /run/slurm/{controller,host1,host2}

# Nothing uses cgroups, but the plugin for version 2 would ask systemd for one as it loads.
echo CgroupPlugin=cgroup/v1 >/run/slurm/cgroup.conf
cat >$SLURM_CONF <<END
ClusterName=test
SlurmctldHost=head
SlurmUser=$(id -un)
SlurmdUser=$(id -un)
AuthType=auth/none
CredType=cred/none
MailProg=/bin/true
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
StateSaveLocation=/run/slurm/controller
SlurmctldPidFile=/run/slurm/controller.pid
SlurmdSpoolDir=/run/slurm/%n
SlurmdPidFile=/run/slurm/%n.pid
TmpFS=$TMPDIR
KillWait=1
# Jobs share whole nodes, so several can run at once, and none takes another's CPUs.
SelectType=select/linear
SlurmdParameters=config_overrides
NodeName=host[1-2] CPUs=32
PartitionName=all Nodes=ALL Default=YES OverSubscribe=FORCE:64
END

setsid --fork slurmctld -D </dev/null &>/run/slurm/controller.log
for node in "${NODES[@]}"; do
    setsid --fork "$ON_NODE" "$node" exec slurmd -D </dev/null &>"/run/slurm/$node.log"
done

slurm_logs() {
    tail -n 40 /run/slurm/*.log
}

deadline=$((SECONDS + 30))
until [[ $(timeout 2 sinfo --noheader --format='%D %t' 2>/dev/null) == '2 idle' ]]; do
    ((SECONDS < deadline)) || fail "Slurm did not come up:"$'\n'"$(slurm_logs)"
    sleep 0.05
done

# The names of the arrays that can be used here. The others are unset.
LAUNCHERS=()

# Now and then srun would say that the job was queued. --quiet drops that, and keeps errors.
SRUN=(srun --quiet --nodes=2 --distribution=cyclic)
for plugin in pmix pmi2; do
    if [[ $(srun --mpi=list 2>&1) == *"$plugin"* ]]; then
        declare -n array=SRUN_${plugin^^}
        array=("${SRUN[@]}" "--mpi=$plugin")
        LAUNCHERS+=("${!array}")
        unset -n array
    else
        skip_part "srun --mpi=$plugin: Slurm lacks that plugin"
    fi
done

open_mpi=(--allow-run-as-root --bind-to none --host "host1:32,host2:32" --map-by node)
if [[ $(mpirun.openmpi --version 2>&1) == *") 4."* ]]; then
    # rtc/hwloc shares the topology through a mapped file, which the ranks can do without.
    MPIRUN=(mpirun.openmpi "${open_mpi[@]}" --mca rtc ^hwloc --mca odls_base_sigkill_timeout 0
        --mca plm rsh --mca plm_rsh_agent "$ON_NODE" --mca plm_rsh_no_tree_spawn 1
        --mca oob_tcp_if_include 10.77.0.0/24)
    LAUNCHERS+=(MPIRUN)
else
    skip_part "Open MPI 4: its mpirun.openmpi is not installed"
fi

if [[ ${OPAL_TEST_OPENMPI5-} ]]; then
    [[ $("$OPAL_TEST_OPENMPI5/bin/mpirun" --version 2>&1) == *"Open MPI) "[5-9].* ]] ||
        fail "OPAL_TEST_OPENMPI5: $OPAL_TEST_OPENMPI5/bin/mpirun is not Open MPI 5 or later"
    # Open MPI 5.0.11 often hangs if a rank exits while the job is still being launched: 16 ranks
    # of `hostname` hang it in two runs of three. So each rank starts after a pause.
    printf '%s\n' '#!/bin/sh' 'sleep 0.2' 'exec "$@"' >/run/nodes/pause
    chmod +x /run/nodes/pause
    MPIRUN5=("$OPAL_TEST_OPENMPI5/bin/mpirun" "${open_mpi[@]}"
        --runtime-options exec-agent=/run/nodes/pause
        --prtemca plm ssh --prtemca plm_ssh_agent "$ON_NODE" --prtemca plm_ssh_no_tree_spawn 1)
    LAUNCHERS+=(MPIRUN5)
else
    skip_part "Open MPI 5: OPAL_TEST_OPENMPI5 does not name its prefix"
fi

if have mpiexec.mpich; then
    MPIEXEC=(mpiexec.mpich -hosts "host1,host2" -launcher rsh -launcher-exec "$ON_NODE")
    LAUNCHERS+=(MPIEXEC)
else
    skip_part "MPICH: mpiexec.mpich is not installed"
fi
