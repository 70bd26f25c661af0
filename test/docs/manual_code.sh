#!/bin/bash
# The fragments of C outside the guide compile and do what the text says, and the sample parameter
# file is sound.
. "$SOURCE/test/support/harness.sh"

# The blocks become PAGE.1, PAGE.2 and so on.
for page in "$SOURCE"/docs/{performance.md,reference/*.md,internals/*.md}; do
    awk -v name="$(basename "$page" .md)" \
        '/^```/ { file = $0 == "```c" ? name "." ++count : ""; next } file { print >file }' "$page"
done

# The scenario is for the tests' harness, and so no part of the program below.
mv transport-tests.1 scenario.c
compile scenario.o -c -Wall -Werror -D_GNU_SOURCE -I"$SOURCE" -I"$SOURCE/test/support/cross" \
    -include test/support/ranks/parcel.h scenario.c

cat >manual.c <<'END'
#include <opal.h>
#include <opal/reent.h>

#include <assert.h>
#include <stdio.h>
#include <stdlib.h>

/* The kernel runs on the host, one work-item after another. */
enum { WIDTH = 4, HEIGHT = 2 };
static unsigned x, y;
static uint64_t results[HEIGHT][WIDTH];
#define __kernel static
#define __global
#define ulong uint64_t
#define get_global_id(axis) x
#define opal_reent_self(scratch) opal_reent_at(scratch, x, y, 0)
#include "work-item-state.1"

static void launch(const opal_reent_header *header, opal_reent_header *after) {
    opal_reent_header *buffer = calloc(1, header->buffer_size);
    *buffer = *header;
    for (y = 0; y < HEIGHT; y++)
        for (x = 0; x < WIDTH; x++)
            simulate(buffer, results[y]);
    *after = *buffer;
    free(buffer);
}

#define opal_reent_plan(options, header) ((options)->items = WIDTH * HEIGHT, opal_reent_plan(options, header))

int main(void) {
    const opal_device *device = NULL;
    const size_t grid[] = {WIDTH, HEIGHT};
    uint64_t seed = 1;
    opal_reent_header after;
#include "work-item-state.2"
    assert(opal_reent_report(&after, sizeof after, NULL) == OPAL_OK);
    assert(results[0][0] && results[HEIGHT - 1][WIDTH - 1] != results[0][0]);
}
END
for block in *.[0-9]; do
    holds manual.c "#include \"$block\""
done
compile manual -Wall -Werror manual.c
expect 0 ./manual

if have clang; then
    expect 0 clang -xcl -Werror -fsyntax-only -I"$PREFIX/include" work-item-state.1
else
    skip_part "the kernel as OpenCL C: clang is not installed"
fi

sed -n '/^# A comment, like/,/^```/p' "$SOURCE/docs/reference/settings.md" | sed '$d' >sample.conf
expect 0 opal_info --check sample.conf
expect 0 opal_info --tune sample.conf --changed --parsable
holds out :shmem:value:^sysv "_dir:value:$HOME/scratch # 2" :shmem_base_hint:value:posix
