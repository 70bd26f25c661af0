#!/bin/bash
# The README, the guide and the troubleshooting page work as written, and print what they show.
. "$SOURCE/test/support/harness.sh"
needs python3

mkdir bin
printf '#!/bin/sh\nPATH=%q exec %s -Wall -Werror "$@"\n' "$PATH" "${CC/ --coverage/}" >bin/cc
chmod +x bin/cc
export PATH=$WORK/bin:$PATH CC=cc
export {OPAL_MCA,VAULT,VAULTCTL}_transport_tcp_if_include=lo
trap '"$WORK/notes" --remove &>/dev/null || true; rm -rf "$WORK"' EXIT

follow() {
    python3 "$SOURCE/test/docs/follow.py" "$@"
}

# The segment's name is shared by all of this user's processes, so this run takes its own.
guide=$WORK/guide
cp -R "$SOURCE/docs/guide" "$guide"
chmod -R u+w "$guide"
sed -i "s/guide-notes/guide-notes-$$/" "$guide/shared-memory.md"
followed=("$guide"/{install,plugins,settings,jobs,messages,active-messages,one-sided,groups}.md
    "$guide"/{server,shared-memory}.md)
follow "$SOURCE/README.md" "${followed[@]}"

# follow_if REASON PAGE COMMAND...: follows the page if the command succeeds.
follow_if() {
    followed+=("$2")
    if "${@:3}" &>/dev/null; then
        follow "$2"
    else
        skip_part "${2##*/}: $1"
    fi
}

follow_if "device/hwloc is not built" "$guide/devices.md" built device/hwloc
follow_if "it needs zlib, zstd and lz4" "$guide/storage-server.md" \
    pkg-config --exists zlib libzstd liblz4

if unshare -Urmn sh -c 'mount -t tmpfs none /dev/shm && ip link set lo up' 2>/dev/null; then
    follow "$SOURCE/docs/troubleshooting.md"
else
    skip_part "failures in a container: it needs user namespaces and ip"
    sed '/^## It fails in a container/,$d' "$SOURCE/docs/troubleshooting.md" >page.md
    follow page.md
fi

# Debian's mpirun may be MPICH's. libpmix and Open MPI keep memory at exit.
! have mpirun.openmpi || ln -s "$(command -v mpirun.openmpi)" bin/mpirun
export TMPDIR=$WORK OMPI_CC=cc OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_{oob,btl}_tcp_if_include=lo
export ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0
has_pmix() { have mpirun.openmpi && built job/pmix; }
has_adapter() { have mpicc.openmpi && [[ -x $PREFIX/bin/opal_mpirun ]]; }
follow_if "it needs Open MPI and job/pmix" "$guide/clusters.md" has_pmix
follow_if "it needs Open MPI and opal_mpirun" "$guide/mpi.md" has_adapter

diff <(printf '%s\n' "${followed[@]}" | sort) <(printf '%s\n' "$guide"/*.md | sort) ||
    fail "those pages of the guide are not followed"
