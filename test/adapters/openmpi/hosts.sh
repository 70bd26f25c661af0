# shellcheck shell=bash
# MPI programs on three hosts: sm links the ranks of each, and tcp the rest.
# shellcheck source=test/support/three_hosts.sh
. "$SOURCE/test/support/three_hosts.sh"
# shellcheck source=test/adapters/openmpi/support.sh
. "$SOURCE/test/adapters/openmpi/support.sh"

unset OMPI_MCA_oob_tcp_if_include OMPI_MCA_btl_tcp_if_include OPAL_MCA_transport_tcp_if_include
launch=(opal_mpirun "${ON_THREE_HOSTS[@]}" -x ASAN_OPTIONS)

echo "the standard's promises, one-sided calls too, with no setting of libopal's but the log"
passes "${launch[@]}" -n 6 "${LOG_LINKS[@]}" "$SUITE" single "$STANDARD_CASES"
linked sm 0 1
linked tcp 0 3
linked tcp 5 2

echo "libopal's variables reach each host"
OPAL_MCA_transport_base_verbose=info passes "${launch[@]}" -n 6 "$SUITE" single match/probe
for rank in {0..5}; do
    linked tcp "$rank" $(((rank + 3) % 6))
done

# Every host's docker0 has the same address, so it leads nowhere. Only libopal's own parameter
# differs between the two runs.
echo "btl_tcp_if_include is the default for transport_tcp_if_include"
program=(-n 6 --mca btl_tcp_if_include docker0 "$SUITE" single match/probe)
! timeout 300 "${launch[@]}" "${program[@]}" >out 2>err || fail "it linked through docker0"
passes "${launch[@]}" --mca transport_tcp_if_include eth0 "${program[@]}"

if can_run lmp; then
    echo "LAMMPS"
    energies stock "${STOCK[@]}" -n 6 --mca oob_tcp_if_include lo
    energies ours "${launch[@]}" -n 6 "${PRELOAD[@]}" "${LOG_LINKS[@]}"
    linked tcp 0 2
    diff stock ours || fail "the energies differ"
fi
