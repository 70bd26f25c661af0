#!/bin/bash
# The README's program is examples/ping.c, its session is what the commands print, and every link in
# the manual leads to a file.
# shellcheck source=test/support/harness.sh
. "$SOURCE/test/support/harness.sh"

# The lines of the README's code block in that language.
block() {
    sed -n "/^\`\`\`$1\$/,/^\`\`\`\$/p" "$SOURCE/README.md" | sed '1d;$d'
}

block c | diff - "$SOURCE/examples/ping.c" || fail "the README's program is not examples/ping.c"

ln -s "$SOURCE/examples" examples
block console >session
{
    echo "cc() { $CC \"\$@\"; }"
    sed -n 's/^\$ //p' session
} >commands
expect 0 bash -e commands
grep -v '^\$ ' session | diff - out || fail "the README's session is out of date"

for page in "$SOURCE"/{README,CHANGELOG}.md "$SOURCE"/docs/*.md; do
    while read -r link; do
        [[ -e ${page%/*}/$link ]] || fail "${page##*/} links to $link, which does not exist"
    done < <(grep -oP '\]\(\K(?!https?:)[^)#]+' "$page")
done
