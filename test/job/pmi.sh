# shellcheck shell=bash disable=SC2016
# job/pmi under MPICH's mpiexec, alone and beside MPI in one program, and under a mock of Flux.
. "$SOURCE/test/support/harness.sh"
. "$SOURCE/test/job/any_launcher.sh"
export OPAL_MCA_transport_tcp_if_include=lo

flux=(python3 "$SOURCE/test/job/mock_flux.py")
launch=("${flux[@]}" 4)
check_joins
check_programs_in_turn
launch=("${flux[@]}" --no-mapping --value-most=16 4)
check_places

# A rank that does not come, or has no worker, is an error and no hang. The timeout is live.
launch=("${flux[@]}" 2)
TIMEOUT=job_pmi_timeout wrapped 1 '[ $rank = 1 ] && exec "$RANK" join leave; "$RANK" join hurry'
holds err "not all ranks joined within job_pmi_timeout"
wrapped 1 '[ $rank = 0 ] || export OPAL_MCA_transport=pigeon; "$RANK" join'
holds err "rank 1 could not join" pigeon

# A broken launch is an error, and not N jobs of one.
OPAL_MCA_job=^pmi ranks 1 join place
counts err 2 "PMI_FD is set"
expect 1 "${launch[@]}" python3 -c 'import subprocess, sys; sys.exit(subprocess.call(sys.argv[1:]))' \
    "$RANK" join place
counts err 2 "which is not the launcher's socket"
wrapped 1 'PMI_RANK=2 "$RANK" join'
holds err 'PMI_RANK is "2", not a number from 0 to 1'
PMI_PORT=nowhere PMI_ID=0 expect 1 "$RANK" join place
holds err 'PMI_PORT is "nowhere"'

# An abort's output ends before the launcher acts, since Slurm holds an unfinished line till then.
mkfifo pipe
cat pipe >words &
reader=$!
"${flux[@]}" 2 sh -c '[ $PMI_RANK = 0 ] || exec "$RANK" join pause
    echo $$ >pid; exec "$RANK" join stop abort-all >pipe' 2>err &
shell=$!
eventually test -s pid
eventually grep -q stopped "/proc/$(<pid)/status"
kill -STOP $shell
kill -CONT "$(<pid)"
wait $reader
cp "/proc/$(<pid)/status" state
kill -CONT $shell
wait $shell || true
holds words "last words"
grep -Eq '^State:.*(sleeping|running)' state || fail "the output ended only with the rank"

needs mpiexec.mpich
mpiexec=(mpiexec.mpich -hosts 127.0.0.1 -localhost 127.0.0.1 -launcher fork)
launch=("${mpiexec[@]}" -n 4)
check_joins
check_abort 42
check_abort 0
OPAL_MCA_job_pmi_keep_session=false ranks 0 join talk leave

# So many ranks on one machine would deadlock mpiexec, if they asked it for a missing key.
[[ ! ${OPAL_TEST_LONG-} ]] || expect 0 "${mpiexec[@]}" -n 512 "$RANK" join barrier leave </dev/null

# mpiexec serves one program, and the next is told so at once.
wrapped 1 '"$RANK" join talk leave && "$RANK" join'
holds err "give each program an mpiexec of its own"
launch=("${mpiexec[@]}" -n 1)
wrapped 0 '"$RANK" join place leave && "$RANK" join place leave'
counts out 2 "rank 0 of 1"

# A rank that fails within the job takes the others with it.
status=0
timeout 300 "${mpiexec[@]}" -n 2 sh -c '[ $PMI_RANK = 0 ] && exec "$RANK" join pause
    exec "$RANK" join no-such-step' >out 2>err || status=$?
((status != 0 && status != 124)) || fail "mpiexec exited $status"

launch=("${mpiexec[@]}" -pmi-port -n 4)
check_joins
check_abort 42

have mpicc.mpich || skip "beside MPI: mpicc.mpich is not installed"
# shellcheck disable=SC2046
compile both -DWITH_MPI "$SOURCE/test/job/rank.c" $(pkg-config --cflags --libs mpich)
export ASAN_OPTIONS=${ASAN_OPTIONS-}:detect_leaks=0 # MPICH keeps memory at exit
export UCX_TLS=self,posix UCX_NET_DEVICES=lo UCX_MEM_EVENTS=n
while read -ra steps; do
    expect 0 "${mpiexec[@]}" -n 3 ./both "${steps[@]}" </dev/null
done <<'END'
mpi-init join talk mpi-talk leave mpi-talk mpi-finalize
mpi-init join mpi-talk mpi-finalize talk leave
join mpi-init talk mpi-talk mpi-finalize talk leave
join talk leave mpi-init mpi-talk mpi-finalize
END
expect 1 "${mpiexec[@]}" -n 3 ./both mpi-init mpi-finalize join
holds err "PMI_FD"
