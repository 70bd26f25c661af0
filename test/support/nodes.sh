# shellcheck shell=bash
# Several nodes on one machine, on top of harness.sh: what three_hosts.sh and slurm.sh share.
# Sourcing this starts the test again inside new namespaces, on a node named `head`.
#
# The nodes are joined by a bridge that lies in head's network namespace, so no packet can leave the
# test. The test is the first process of a process namespace, so all that it starts ends with it.
if [[ ${1-} != inside ]]; then
    isolate=(unshare --net --mount --uts --ipc --pid --fork --kill-child --mount-proc)
    # A user keeps their own id: as root Slurm would call setgroups, which this namespace forbids.
    ((EUID == 0)) || isolate+=(--user --map-current-user --keep-caps)
    [[ ${TMPDIR-} != @(/run|/dev/shm)* ]] || unset TMPDIR # those are about to be covered
    ! "${isolate[@]}" true 2>/dev/null || exec "${isolate[@]}" bash "$0" inside
fi
# shellcheck source=test/support/harness.sh
. "$SOURCE/test/support/harness.sh"
PATH+=:/usr/sbin:/sbin

[[ ${1-} == inside ]] || skip "this user may not make network, mount and process namespaces"
needs ip nsenter hostname
[[ ${HAVE_OPENSSL-} != no ]] || export OPAL_MCA_transport_tcp_encrypt=false
ip link add switch type bridge || skip "the kernel has no bridges"
ip link set lo up
ip address add 10.77.0.254/24 dev switch
ip link set switch up

mount -t tmpfs tmpfs /run
mount -t tmpfs tmpfs /dev/shm
mkdir /run/nodes /run/tmp
export TMPDIR=/run/tmp

# Names come from this file alone, so no look-up waits for a name server.
printf '%s\n' '127.0.0.1 localhost' '10.77.0.254 head' >/run/nodes/hosts
mount --bind /run/nodes/hosts /etc/hosts
if [[ -f /etc/nsswitch.conf ]]; then
    sed 's/^hosts:.*/hosts: files/' /etc/nsswitch.conf >/run/nodes/nsswitch.conf
    mount --bind /run/nodes/nsswitch.conf /etc/nsswitch.conf
fi
hostname head

# "$ON_NODE" NAME|ADDRESS COMMAND...: stands in for ssh, so a shell on the node reads the command.
# Unlike ssh, it keeps the environment and the working directory.
ON_NODE=/run/nodes/enter
cat >$ON_NODE <<'END'
#!/bin/sh
read -r holder <"/run/nodes/$1.pid" || exit 255
shift
exec nsenter --target "$holder" --net --mount --uts --ipc env --chdir="$PWD" sh -c "$*"
END
chmod +x $ON_NODE

# The kernel may take a second to note it.
has_carrier() {
    [[ $(ip -n "$1" -brief link show eth0) == *" UP "* ]]
}

# add_node N: makes the node hostN, whose eth0 is 10.77.0.N and fd77::N. Its network namespace has
# the same name. It has its own IPC namespace, /dev/shm and $TMPDIR, and shares all other files.
# Ahead of eth0 is a container bridge, at one same address on every node, which leads nowhere.
add_node() {
    local name=host$1 address=10.77.0.$1
    echo "$address $name" >>/run/nodes/hosts
    ip netns add "$name"
    ip -n "$name" link add docker0 type bridge
    ip link add "port$1" type veth peer name eth0 netns "$name"
    ip link set "port$1" master switch up
    ip -n "$name" -batch - <<END
address add 172.17.0.1/16 dev docker0
address add $address/24 dev eth0
address add fd77::$1/64 dev eth0 nodad
link set lo up
link set docker0 up
link set eth0 up
END
    eventually has_carrier "$name"
    # A sleeping process holds the other namespaces, so that every launcher finds the same node.
    ip netns exec "$name" unshare --ipc --uts sh -ec "
        hostname $name
        mount -t tmpfs tmpfs /dev/shm
        mount -t tmpfs tmpfs $TMPDIR
        setsid sleep infinity >/dev/null 2>&1 &
        echo \$! >/run/nodes/$name.pid"
    ln -s "$name.pid" "/run/nodes/$address.pid"
}
