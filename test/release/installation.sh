#!/bin/bash
# What is installed can be moved, found by pkg-config and CMake, and included from C and C++.
. "$SOURCE/test/support/harness.sh"

cp -a "$PREFIX" moved
export PKG_CONFIG_PATH=$WORK/moved/lib/pkgconfig

[[ -z $(find moved -name '*.la') ]] || fail "Libtool's .la files are installed"
while IFS= read -r file; do
    readelf --dynamic "$file" 2>/dev/null | sed -n 's/.*(R\(UN\)\?PATH).*\[\(.*\)\]/\2/p' |
        tr : '\n' >paths || true
    ! grep -v '^[$]ORIGIN' paths || fail "$file has that absolute run-time path"
done < <(find moved -type f -perm -u+x)

pkg-config --cflags --libs --static opal >flags
configured=$(opal_info --parsable --path prefix | sed -n 's/^path:prefix://p')
lacks flags "$configured" "${configured#"$BUILD/stage"}/"

compile version "$SOURCE/examples/cmake/version.c"
expect 0 ./version
holds out "libopal $(pkg-config --modversion opal) in $(realpath moved)"
[[ $(pkg-config --variable=componentdir opal) -ef moved/lib/opal ]] || fail "wrong componentdir"

if have cmake; then
    expect 0 cmake -S "$SOURCE/examples/cmake" -B cmake -DCMAKE_PREFIX_PATH="$WORK/moved"
    expect 0 cmake --build cmake
    expect 0 cmake/version
    holds out " in $(realpath moved)"
else
    skip_part "the CMake package: cmake is not installed"
fi

headers=(moved/include/opal.h moved/include/opal/*.h)
for header in "${headers[@]}"; do
    printf '#include <%s>\n#include <%s>\nextern int filler;\n' "${header#moved/include/}"{,} \
        >"alone_$(basename "$header" .h).c"
done
strict=(-fsyntax-only -Imoved/include -pedantic-errors -Werror -Wall -Wextra -Wconversion -Wshadow
    -Wundef -Wcast-qual)
for language in "gcc -xc -std=c11 -Wstrict-prototypes" "clang -xc -std=c11 -Wstrict-prototypes" \
    "g++ -xc++ -std=c++17" "clang++ -xc++ -std=c++17"; do
    read -ra command <<<"$language"
    if have "${command[0]}"; then
        expect 0 "${command[@]}" "${strict[@]}" alone_*.c
    else
        skip_part "the headers under ${command[0]}: it is not installed"
    fi
done
