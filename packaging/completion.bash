# shellcheck shell=bash
# Bash completion for opal_info, opal_run, opal_top and opal_bench. Options come from each tool's
# --help, and names from the manifests, so no component is loaded.

# _opal_names TOOL FIELD [PATTERN]: a field of the parameter lines of the opal_info beside TOOL.
_opal_names() {
    local i host=()
    for ((i = 1; i + 1 < COMP_CWORD; i++)); do
        [[ ${COMP_WORDS[i]} != --host ]] || host+=(--host "${COMP_WORDS[i + 1]/#\~/$HOME}")
    done
    "${1%opal_*}opal_info" "${host[@]}" --param all all --level 9 --parsable 2>/dev/null |
        grep "^mca:${3-[^:]*}:[^:]*:param:" | cut -d : -f "$2" | sort -u
}

# Prints the place of opal_run's PROGRAM among the words before the cursor, or at it.
_opal_program_at() {
    local i=1
    while ((i < COMP_CWORD)); do
        case ${COMP_WORDS[i]} in
        --mca | -mca) ((i += 3)) ;;
        -n | -np | --np | --bind-to | --tune | --host | --timeout | --grace) ((i += 2)) ;;
        -*) ((i += 1)) ;;
        *) break ;;
        esac
    done
    echo "$i"
}

_opal() {
    local tool=$1 word=$2 previous=$3 earlier='' words='' program
    ((COMP_CWORD < 2)) || earlier=${COMP_WORDS[COMP_CWORD - 2]}
    COMPREPLY=()

    if [[ $tool == *opal_run ]]; then
        program=$(_opal_program_at)
        if ((program == COMP_CWORD)) && [[ $word != -* ]]; then
            mapfile -t COMPREPLY < <(compgen -c -- "$word")
            return
        elif ((program < COMP_CWORD)); then
            ! declare -F _command_offset >/dev/null || _command_offset "$program"
            return
        fi
    fi

    # Where no word is offered, the shell completes file names.
    case $earlier:$previous:$word in
    *:--mca:* | *:-mca:* | *:--why:*) words=$(_opal_names "$tool" 5) ;;
    --mca:*:* | -mca:*:*) words=$(_opal_names "$tool" 3 "$previous" | grep -vx base) ;;
    *:*:-*) words=$("$tool" --help 2>/dev/null | grep -oE -- '--[a-z][a-z-]*' | sort -u) ;;
    *:--param:* | *:--params:*) words="all $(_opal_names "$tool" 2)" ;;
    --param:*:* | --params:*:*) words="all $(_opal_names "$tool" 3 "$previous")" ;;
    *:--explain:*) words=$(_opal_names "$tool" 2) ;;
    *:--host:*) [[ $word == */* ]] || words=$(compgen -c -- "$word" && compgen -f -- "$word") ;;
    *:--path:*) words="all $("$tool" --path all --parsable 2>/dev/null | cut -d : -f 2)" ;;
    *:--level:* | *:-l:*) words=$(echo {1..9}) ;;
    *:--suite:*) words='ops tagged' ;;
    *:--bind-to:*) words='core none' ;;
    esac
    [[ $tool != *opal_top || $word == -* ]] ||
        words=$(sed -n "s/.* @libopal-top-$EUID-\([0-9]*\)-.*/\1/p" /proc/net/unix | sort -u)
    mapfile -t COMPREPLY < <(compgen -W "$words" -- "$word")
}

complete -o default -F _opal opal_info opal_run opal_top opal_bench
