# shellcheck shell=bash
# What the launchers' tests share, on top of test/support/harness.sh.
. "$SOURCE/test/support/harness.sh"

export RANK=$BUILD/test/job/rank

# Has the mmap component keep its segments in ./segments.
own_segments() {
    mkdir segments
    export OPAL_MCA_shmem=mmap OPAL_MCA_shmem_mmap_backing_file_base_dir=$WORK/segments
}

no_segments() {
    [[ -z $(ls -A segments) ]]
}
