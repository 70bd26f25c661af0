# shellcheck shell=bash
# opal_mpirun is mpirun, except that the program runs on libopal or not at all.
# shellcheck source=test/adapters/openmpi/support.sh
. "$SOURCE/test/adapters/openmpi/support.sh"

# on_libopal LAUNCHER...: two ranks swap messages, and libopal carries them.
on_libopal() {
    passes "$@" -n 2 "${LOG_LINKS[@]}" "$SUITE" single match/probe
    linked sm 0 1
}

# refuses CAUSE LAUNCHER...: it fails with the cause, and starts no rank.
refuses() {
    expect 1 "${@:2}" -n 1 touch started
    holds err "$1"
    [[ ! -e started ]] || fail "${*:2} started a rank"
}

echo "arguments, standard input and the exit status pass through"
expect 0 opal_mpirun -n 1 printf '[%s]' "two words" "" '*' -n 3
holds out "[two words][][*][-n][3]"
expect 0 opal_mpirun -n 1 cat <<<"some input"
holds out "some input"
expect 7 opal_mpirun -n 2 sh -c 'exit 7'

echo "several programs form one job, and each gets libopal's variables"
program=("$SUITE" single match/probe)
OPAL_MCA_transport_base_verbose=info passes opal_mpirun --mca mca_base_env_list OTHER=1 \
    -n 1 "${program[@]}" : -n 1 env -u OPAL_MCA_transport_base_verbose "${program[@]}"
linked sm 0 1
linked sm 1 0

echo "--mca beats a variable, and so does a rank's own variable"
OPAL_MCA_transport=self passes opal_mpirun "${OVER_TCP[@]}" -n 2 "${program[@]}"
OPAL_MCA_transport=self passes opal_mpirun -n 2 env OPAL_MCA_transport=self,sm "${program[@]}"
OPAL_MCA_transport=self on_libopal opal_mpirun --mca OPAL_MCA_transport self,sm

# stops LAUNCHER...: the program does not get past MPI_Init on ob1.
stops() {
    expect 1 "$@"
    holds err "selected pml/ob1"
    lacks out passed
}

echo "another PML is refused wherever it is asked for, and an exclusion that spares libopal is not"
echo "-x OMPI_MCA_pml=ob1" >tune
echo "-x OMPI_MCA_pml=ob1 -n 2 ${program[*]}" >application
stops opal_mpirun --mca pml ob1 -n 2 "${program[@]}"
stops opal_mpirun --mca pml ^libopal -n 2 "${program[@]}"
stops opal_mpirun --tune tune -n 2 "${program[@]}"
stops opal_mpirun --app application
stops opal_mpirun -n 2 env OMPI_MCA_pml=ob1 "${program[@]}"
refuses ob1 env OMPI_MCA_pml=ob1 opal_mpirun
refuses ^libopal env OMPI_MCA_pml=^libopal opal_mpirun
on_libopal env OMPI_MCA_pml=^ucx opal_mpirun
on_libopal opal_mpirun --mca pml ^ucx
mkdir .openmpi
echo "pml = ob1" >.openmpi/mca-params.conf
on_libopal opal_mpirun
rm -r .openmpi

echo "a bad setting of libopal's"
refuses transport_base_spin env OPAL_MCA_transport_base_spin=nonsense opal_mpirun
holds err nonsense

echo "a bad setting that only the ranks see"
expect 1 opal_mpirun -n 2 --mca transport_base_spin nonsense "${program[@]}"
holds err transport_base_spin nonsense
lacks out passed

echo "a moved installation"
moved="$WORK/moved here"
cp -a "$PREFIX" "$moved"
on_libopal "$moved/bin/opal_mpirun"

echo "a plugin that is damaged or missing"
plugin=$(find "$moved" -name mca_pml_libopal.so)
echo "This is not a shared object, though it is longer than the header of one." >"$plugin"
refuses "$plugin" "$moved/bin/opal_mpirun"
holds err "invalid ELF header"
rm "$plugin"
refuses "$plugin" "$moved/bin/opal_mpirun"
holds err "No such file"
