#!/bin/bash
# shellcheck disable=SC2016
# Every link in the manual leads to a file, and to a heading in it: in the source, and as installed.
. "$SOURCE/test/support/harness.sh"

# anchors FILE: those that GitHub makes of its headings.
anchors() {
    sed -n 's/^#\+ //p' "$1" | tr '[:upper:]' '[:lower:]' | tr -cd 'a-z0-9_ \n-' | tr ' ' -
}

check() {
    local page link target count=0
    for page in "$1"/*.md "$1"/docs/*.md "$1"/docs/*/*.md; do
        while read -r link; do
            target=$page
            [[ $link == '#'* ]] || target=$(dirname "$page")/${link%#*}
            [[ -e $target ]] || fail "$page links to $link, which does not exist"
            [[ $link != *'#'* ]] || grep -qxF -- "${link#*#}" <(anchors "$target") ||
                fail "$page links to $link, and there is no such heading"
            count=$((count + 1))
        done < <(sed '/^```/,/^```/d' "$page" | grep -oP '\]\(\K(?!https?:)[^) ]+(?=\))')
    done
    ((count > 100)) || fail "only $count links were found in $1"
}

check "$SOURCE"
check "$PREFIX/share/doc/libopal"
