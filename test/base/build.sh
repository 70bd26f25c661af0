# shellcheck shell=bash
# Building against the installation, as an outsider would.

read -ra compiler <<<"${CC/ --coverage/}" # only the library is measured
read -ra opal_flags <<<"$(pkg-config --cflags --libs opal)"

# compile OUTPUT ARGUMENT...
compile() {
    "${compiler[@]}" -I"$SOURCE" -o "$@" "${opal_flags[@]}"
}

# plugin FOLDER NAME ARGUMENT...: builds plugin.c as that component of the demo framework.
plugin() {
    mkdir -p "$1"
    compile "$1/mca_demo_$2.so" -shared -fPIC -DNAME="$2" "$SOURCE/test/base/plugin.c" "${@:3}"
}
