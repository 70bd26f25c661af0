#!/bin/bash
# The man pages and the completion cover the tools as they are.
. "$SOURCE/test/support/harness.sh"

completions=$PREFIX/share/bash-completion/completions
for tool in opal_info opal_run opal_top opal_bench; do
    page=$PREFIX/share/man/man1/$tool.1
    expect 0 "$tool" --help
    mapfile -t options < <(grep -oE -- '--[a-z][a-z-]*' out | sort -u)
    ((${#options[@]})) || fail "$tool --help names no option"
    sed 's/\\-/-/g' "$page" >text
    holds text "${options[@]}"
    [[ -f $completions/$tool ]] || fail "no completion for $tool"

    if have mandoc; then
        expect 0 mandoc -T lint -W warning "$page"
    else
        skip_part "the markup of $tool.1: mandoc is not installed"
    fi
done

if [[ -x $PREFIX/bin/opal_mpirun ]] && have mandoc; then
    expect 0 mandoc -T lint -W warning "$PREFIX/share/man/man1/opal_mpirun.1"
fi

# completes 'WORD...' EXPECTED: the last word is the one being completed.
completes() {
    local COMP_WORDS COMP_CWORD COMPREPLY
    read -ra COMP_WORDS <<<"$1"
    COMP_CWORD=$((${#COMP_WORDS[@]} - 1))
    _opal "${COMP_WORDS[0]}" "${COMP_WORDS[-1]}" "${COMP_WORDS[-2]}" || true
    mapfile -t COMPREPLY < <(printf '%s\n' "${COMPREPLY[@]}" | sort -u) # PATH may have two copies
    [[ ${COMPREPLY[*]} == "$2" ]] || fail "'$1' completes to '${COMPREPLY[*]}', not '$2'"
}
. "$completions/opal_run"
completes 'opal_info --expl' --explain
completes 'opal_info --explain sh' shmem
completes 'opal_info --param transport se' self
completes 'opal_info --path sys' sysconfdir
completes 'opal_info --mca shmem_posix_pr' shmem_posix_priority
completes 'opal_info --why shmem_posix_pr' shmem_posix_priority
completes 'opal_run --host a opal_benc' opal_bench
completes 'opal_run -n 2 --mca shmem sy' sysv
completes 'opal_run -n 2 --bind-to c' core
completes 'opal_run --keep' --keep-going
completes 'opal_run -n 2 --mca a b opal_benc' opal_bench
completes 'opal_run -n 2 true --keep' ''
completes 'opal_top --js' --json
completes 'opal_bench --sc' --scale
completes 'opal_bench --suite o' ops
