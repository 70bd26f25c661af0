# shellcheck shell=bash
# What the launchers' tests share, on top of test/support/harness.sh.
. "$SOURCE/test/support/harness.sh"

export RANK=$BUILD/test/job/rank

# eventually COMMAND...: waits for the command to succeed.
eventually() {
    local deadline=$((SECONDS + 60))
    until "$@"; do
        ((SECONDS < deadline)) || fail "never so: $*"
        sleep 0.02
    done
}

# has_lines FILE COUNT
has_lines() {
    [[ -f $1 && $(wc -l <"$1") == "$2" ]]
}

# counts FILE COUNT TEXT: exactly so many lines hold the text.
counts() {
    [[ $(grep -cF -- "$3" "$1") == "$2" ]] || fail "'$3' is not $2 times in $1: $(head -c 4000 "$1")"
}

# Has the mmap component keep its segments in ./segments.
own_segments() {
    mkdir segments
    export OPAL_MCA_shmem=mmap OPAL_MCA_shmem_mmap_backing_file_base_dir=$WORK/segments
}

no_segments() {
    [[ -z $(ls -A segments) ]]
}
