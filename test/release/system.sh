#!/bin/bash
# A distribution's build: under /usr no binary has an rpath, and pkg-config names no directory.
. "$SOURCE/test/release/support.sh"

unpack source
libdir=/usr/lib/$($CC -print-multiarch)
export DESTDIR=$WORK/package
install_from source --prefix=/usr --libdir="$libdir"

count=0
while IFS= read -r file; do
    readelf --dynamic "$file" >dynamic 2>/dev/null || continue
    lacks dynamic '(RPATH)' '(RUNPATH)'
    count=$((count + 1))
done < <(find "$DESTDIR" -type f -perm -u+x)
((count > 10)) || fail "only $count binaries were installed"

printed=$(PKG_CONFIG_PATH=$DESTDIR$libdir/pkgconfig pkg-config --cflags --libs opal | xargs)
[[ $printed == -lopal ]] || fail "pkg-config prints $printed"

LD_LIBRARY_PATH=$DESTDIR$libdir main_job "$DESTDIR/usr"
