#!/bin/bash
# <opal/reent.h> compiles for GPUs with no warning, and the code reads the launch geometry.
# None of it runs here.
. "$SOURCE/test/support/harness.sh"

echo '#include <test/device/reent_kernel.h>' >kernel.c
includes=(-I"$PREFIX/include" -I"$SOURCE")
tried=0

if have nvcc; then
    tried=1
    expect 0 nvcc -x cu --Werror all-warnings "${includes[@]}" -ptx -o kernel.ptx kernel.c
    holds kernel.ptx '.entry test_kernel' %{ctaid,ntid,tid}.{x,y,z} atom.
    # The same file may hold the host's side.
    echo 'int main() { return opal_reent_report(0, 0, 0) != OPAL_ERR_ARGUMENT; }' >>kernel.c
    expect 0 nvcc -x cu --Werror all-warnings "${includes[@]}" -c -o kernel.o kernel.c
    nm kernel.o >symbols
    holds symbols ' U opal_reent_report'
    sed -i 2d kernel.c
else
    skip_part "opal/reent.h as CUDA: nvcc is not installed"
fi

if clang --print-targets 2>/dev/null | grep amdgcn >/dev/null; then
    tried=1
    amdgcn=(clang -target amdgcn-amd-amdhsa -mcpu=gfx90a -nogpulib -O2 -Wall -Wextra -Wconversion
        -Werror "${includes[@]}")
    for standard in CL1.2 CL2.0 CL3.0; do
        expect 0 "${amdgcn[@]}" -x cl -cl-std=$standard -S -o kernel.s kernel.c
        holds kernel.s '.amdhsa_kernel test_kernel' get_global_id get_global_offset atomic_inc
    done
    expect 0 "${amdgcn[@]}" -std=c11 -ffreestanding -c -o kernel.o kernel.c
    expect 0 "${amdgcn[@]}" -std=c11 -ffreestanding -S -emit-llvm -o kernel.ll kernel.c
    holds kernel.ll llvm.amdgcn.{workgroup,workitem}.id.{x,y,z} atomicrmw
else
    skip_part "opal/reent.h for amdgcn: there is no clang with that target"
fi

((tried)) || skip "no GPU compiler is installed"
