#!/bin/bash
# A packager's build: the tarball with no Autotools and nothing but libltdl, with clang, into a
# DESTDIR with a multiarch libdir; then moved, and uninstalled.
. "$SOURCE/test/release/support.sh"

unpack source
if [[ -e $SOURCE/.git ]]; then
    git -C "$SOURCE" ls-files | grep -v '^\.' | sort >tracked
    (cd source && find . -type f -printf '%P\n') | sort | comm -13 - tracked >missing
    [[ ! -s missing ]] || fail "the tarball lacks these; list them in mk/: $(cat missing)"
fi

mkdir absent
for tool in aclocal{,-1.16} auto{conf,header,m4te,reconf} automake{,-1.16} libtoolize; do
    printf '#!/bin/sh\necho %s was needed >&2\nexit 127\n' "$tool" >"absent/$tool"
done
chmod +x absent/*
export PATH=$WORK/absent:$PATH CC=clang DESTDIR=$WORK/package

libdir=lib/x86_64-linux-gnu
install_from source --prefix=/opt/opal --libdir="/opt/opal/$libdir" PKG_CONFIG=false \
    --without-opencl --without-hsa
ls "$DESTDIR/opt/opal/$libdir/opal" >plugins
holds plugins mca_transport_tcp.so mca_job_local.so
lacks plugins hwloc opencl hsa ucx pmix
! grep -rlF -e "$DESTDIR" -e "$WORK/build" "$DESTDIR" || fail "those files name a folder of the build"

cp -a "$DESTDIR/opt/opal" "moved here"
main_job "$WORK/moved here"
mv "moved here" moved
# shellcheck disable=SC2046 # several flags
compile_exchange $(PKG_CONFIG_PATH=$WORK/moved/$libdir/pkgconfig pkg-config --cflags --libs opal)
expect 0 moved/bin/opal_run -n 2 ./exchange
holds out "rank 0 got 1 over sm"

readelf --dynamic exchange >dynamic
lacks dynamic :/opt/opal '[/opt/opal'

step make -C build uninstall
step make -C build clean
[[ -z $(find "$DESTDIR" ! -type d) ]] || fail "left behind: $(find "$DESTDIR" ! -type d)"
