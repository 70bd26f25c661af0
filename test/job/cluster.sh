# shellcheck shell=bash
# Jobs on two nodes, under each launcher.
# shellcheck source=test/support/slurm.sh
. "$SOURCE/test/support/slurm.sh"

for name in SRUN "${LAUNCHERS[@]}"; do
    echo "$name"
    declare -n launcher=$name
    expect 0 "${launcher[@]}" -n 16 hostname
    counts out 8 host1
    counts out 8 host2
done
