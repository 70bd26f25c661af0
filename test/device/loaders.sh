#!/bin/bash
# The OpenCL drivers that libopal lists are those that clinfo does, under each real ICD loader.
# OPAL_TEST_OPENCL_LOADERS names a conda environment with ocl-icd, and one with cuda-opencl, whose
# loader is Khronos'.
# shellcheck source=test/device/support.sh
. "$SOURCE/test/device/support.sh"
needs device/opencl clinfo python3
export OPAL_MCA_device=opencl

# clinfo has no sanitizer, so these mocks have none. Each one's platform is named for its file.
mkdir lib
for name in one lazy; do
    cc -shared -fPIC -D_GNU_SOURCE "-DMOCK_${name^^}" -Wl,-z,lazy -I"$SOURCE" \
        "$SOURCE/test/device/mocks/opencl.c" -o "lib/plain-$name.so"
done
for name in two three four; do
    cp lib/plain-one.so "lib/plain-$name.so"
done
ln -s plain-one.so lib/plain-one.so.1

# icd FILE NAME
icd() {
    mkdir -p "$(dirname "$1")"
    echo "$WORK/lib/plain-$2" >"$1"
}
icd first/one.icd one.so
icd first/below/three.icd three.so
icd second/two.icd two.so
icd twice/a.icd one.so
icd twice/b.icd one.so.1
icd twice/c.icd one.so
icd lazy/lazy.icd lazy.so
icd lazy/two.icd two.so
icd typed/lines.icd $'one.so\n# a comment'
icd typed/blank.icd 'two.so '
icd typed/dos.icd $'three.so\r'
printf %s "$WORK/lib/plain-four.so" >typed/bare.icd

# agree VARIABLE=VALUE...: both list the same platforms, and libopal has their two GPUs once each.
agree() {
    env "$@" LD_PRELOAD="$loader" clinfo --list | sed -n 's/^Platform #[0-9]*: //p' | sort -u >theirs
    env "$@" opal_info --devices --parsable --mca device_opencl_library "$loader" >out 2>err || true
    sed -n 's/^device:[0-9]*:platform_name://p' out | sort >all
    sort -u all | diff theirs - || fail "$loader with $*: $(cat err)"
    [[ $(grep -c ^plain all) == $((2 * $(grep -c ^plain theirs || true))) ]] ||
        fail "$loader with $* lists a GPU twice: $(cat all)"
    seen+=" $(sed -n 's/^plain-//p' theirs | paste -sd+),"
}

check_loader() {
    loader=$1 seen=
    local slash
    for slash in / ''; do
        agree OCL_ICD_VENDORS="$WORK/first$slash"
    done
    agree OCL_ICD_VENDORS="$WORK/second/" OCL_ICD_FILENAMES="$WORK/lib/plain-one.so:$WORK/lib/plain-four.so"
    agree OCL_ICD_VENDORS="$WORK/absent/" OCL_ICD_FILENAMES="$WORK/lib/plain-one.so"
    agree OCL_ICD_VENDORS="$WORK/second/two.icd"
    agree OCL_ICD_VENDORS="$WORK/lib/plain-two.so"
    agree OCL_ICD_VENDORS=two.icd OPENCL_VENDOR_PATH="$WORK/second"
    agree OCL_ICD_VENDORS= OPENCL_VENDOR_PATH="$WORK/second"
    agree OCL_ICD_VENDORS="$WORK/twice/"
    agree OCL_ICD_VENDORS="$WORK/lazy/"
    agree OCL_ICD_VENDORS="$WORK/typed/"
    holds err 'blank.icd has a blank' 'dos.icd has a blank, a carriage return'
    agree OPENCL_VENDOR_PATH="$WORK/second"
    agree
    # This shows that the cases differ, and that clinfo does load the mocks.
    [[ $seen == "$2" ]] || fail "$loader loads$seen"
}

check_loader libOpenCL.so.1 ' one, one, two, , two, two, two, two, one, lazy+two, four+one, two, ,'

OCL_ICD_VENDORS=$WORK/twice COLUMNS=200 expect 0 opal_info --devices
counts out 2 'seen by opencl'
lacks out opencl+opencl

for component in cuda opencl; do
    expect 1 opal_info --devices --mca device $component --mca "device_${component}_library" ''
    holds err "device_${component}_library is empty"
done

# The loader is the one that the dynamic linker finds, and a damaged one costs only its devices.
mkdir foreign damaged
system=$(ldd "$(command -v clinfo)" | awk '/libOpenCL/ { print $3 }')
cp "$system" foreign/libOpenCL.so.1
printf '\x01' | dd of=foreign/libOpenCL.so.1 bs=1 seek=4 conv=notrunc status=none # 32 bits
head -c 20000 "$system" >damaged/libOpenCL.so.1
export OCL_ICD_VENDORS=$WORK/none
mkdir "$OCL_ICD_VENDORS"
LD_LIBRARY_PATH=$WORK/foreign:${LD_LIBRARY_PATH-} verdict opencl declined "for $system"
OCL_ICD_VENDORS=$WORK/first LD_LIBRARY_PATH=$WORK/foreign:$WORK/damaged:${LD_LIBRARY_PATH-} \
    verdict opencl failed 'broken driver'
unset OCL_ICD_VENDORS

IFS=: read -r conda khronos <<<"${OPAL_TEST_OPENCL_LOADERS-}"
khronos=$khronos/targets/x86_64-linux/lib/libOpenCL.so.1
if [[ -r $khronos ]]; then
    check_loader "$khronos" ' one, , four+one+two, one, , , , , one, two, four, , ,'
    OCL_ICD_VENDORS=$WORK/first verdict opencl declined 'end it with a slash' \
        --mca device_opencl_library "$khronos"
    OCL_ICD_VENDORS=$WORK/lazy/ expect 0 opal_info --devices --mca device_opencl_library "$khronos"
    holds err 'undefined symbol: mock_unbound'
else
    skip_part "Khronos' loader: OPAL_TEST_OPENCL_LOADERS names no environment with cuda-opencl"
fi

if [[ ! -r $conda/lib/libOpenCL.so.1 ]]; then
    skip_part "conda-forge's loader: OPAL_TEST_OPENCL_LOADERS names no environment with ocl-icd"
    exit
fi
# Moves the environment as conda does, which leaves room for a longer prefix.
mkdir -p env/{lib,conda-meta,etc/OpenCL/vendors}
python3 - "$conda" "$WORK/env" <<'EOF'
import pathlib, re, sys
old, new = (pathlib.Path(name, "lib/libOpenCL.so.1") for name in sys.argv[1:])
folder = sys.argv[2].encode() + b"/etc/OpenCL/vendors"
new.write_bytes(re.sub(rb"(?<=\0)/[^\0]+/etc/OpenCL/vendors\0+",
                       lambda found: folder.ljust(len(found[0]), b"\0"), old.read_bytes()))
EOF
ln -s "$WORK/second" env/etc/OpenCL/vendors/system
# Only the loader's own run-time path leads to this one, and a sanitizer's dlopen() ignores that.
folder=${SANITIZER:+$WORK/env/lib/}
cp lib/plain-four.so env/lib/
echo "${folder}plain-four.so" >env/etc/OpenCL/vendors/four.icd
check_loader "$WORK/env/lib/libOpenCL.so.1" \
    ' one+three, one+three, two, , two, two, two, two, one, lazy+two, four+one, two, four+two,'

# A host that is linked with that loader gets its drivers, with no setting.
needs device/hwloc
cp lib/plain-one.so env/lib/located.so
echo "${folder}located.so" >env/etc/OpenCL/vendors/located.icd
compile server "$SOURCE/examples/database_server.c" -Wl,--no-as-needed env/lib/libOpenCL.so.1 \
    -Wl,-rpath,"$WORK/env/lib:$PREFIX/lib"
OPAL_MCA_device=opencl,hwloc expect 0 ./server 1
holds out 'Mock GPU at 0001:3b:00.0'
