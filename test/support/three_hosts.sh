# shellcheck shell=bash
# Three hosts for Open MPI's mpirun, on top of harness.sh. A test sources this first, and is
# started again inside new namespaces.
#
# The hosts are network namespaces on a bridge, each with a /dev/shm and an IPC namespace of its own.
# The bridge lies in a namespace too, so no packet can leave the test, and all that the test starts
# ends with it.
if [[ ${1-} != inside ]]; then
    isolate=(unshare --net --mount --pid --fork --kill-child --mount-proc)
    ((EUID == 0)) || isolate+=(--user --map-root-user)
    ! "${isolate[@]}" true 2>/dev/null || exec "${isolate[@]}" bash "$0" inside
fi
# shellcheck source=test/support/harness.sh
. "$SOURCE/test/support/harness.sh"
PATH+=:/usr/sbin:/sbin

[[ ${1-} == inside ]] || skip "this user may not make network, mount and process namespaces"
needs ip mpirun
[[ $(mpirun --version 2>&1) == *"Open MPI"* ]] || skip "mpirun is not Open MPI's"
ip link add switch type bridge || skip "the kernel has no bridges"

# Host N is 10.77.0.N and fd77::N. Ahead of that, each has a container bridge at one same address.
mount -t tmpfs tmpfs /run
ip link set lo up
ip address add 10.77.0.254/24 dev switch
ip link set switch up
for n in 1 2 3; do
    ip netns add host$n
    ip -n host$n link add docker0 type bridge
    ip link add port$n type veth peer name eth0 netns host$n
    ip link set port$n master switch up
    ip -n host$n -batch - <<END
address add 172.17.0.1/16 dev docker0
address add 10.77.0.$n/24 dev eth0
address add fd77::$n/64 dev eth0 nodad
link set lo up
link set docker0 up
link set eth0 up
END
done

# mpirun calls this in place of ssh.
cat >enter <<'END'
#!/bin/sh
host=host${1##*.}
shift
exec ip netns exec "$host" unshare --ipc --uts sh -c \
    "mount -t tmpfs tmpfs /dev/shm && hostname $host && $*"
END
chmod +x enter
export TMPDIR=$WORK

# The options of mpirun that offer two ranks on each host.
# shellcheck disable=SC2034
ON_THREE_HOSTS=(--allow-run-as-root --bind-to none --host "10.77.0.1:2,10.77.0.2:2,10.77.0.3:2"
    --mca plm_rsh_agent "$WORK/enter" --mca plm_rsh_no_tree_spawn 1
    --mca oob_tcp_if_include 10.77.0.0/24)
