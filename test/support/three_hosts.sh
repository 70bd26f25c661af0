# shellcheck shell=bash
# Three hosts for Open MPI's mpirun, on top of nodes.sh. A test sources this first, and is
# started again inside new namespaces.
# shellcheck source=test/support/nodes.sh
. "$SOURCE/test/support/nodes.sh"

needs mpirun
[[ $(mpirun --version 2>&1) == *"Open MPI"* ]] || skip "mpirun is not Open MPI's"
for n in 1 2 3; do
    add_node $n
done

# The options of mpirun that offer two ranks on each host.
# shellcheck disable=SC2034
ON_THREE_HOSTS=(--allow-run-as-root --bind-to none --host "10.77.0.1:2,10.77.0.2:2,10.77.0.3:2"
    --mca plm_rsh_agent "$ON_NODE" --mca plm_rsh_no_tree_spawn 1
    --mca oob_tcp_if_include 10.77.0.0/24)
