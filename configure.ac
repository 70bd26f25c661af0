AC_PREREQ([2.69])
AC_INIT([libopal], [0.2.0])
AC_CONFIG_SRCDIR([opal/include/opal.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects -Wall -Wno-portability -Wno-override tar-ustar])
AM_SILENT_RULES([yes])

dnl Libtool's current:revision:age. docs/internals/contributing.md says when each moves.
AC_SUBST([LIBRARY_VERSION], [1:0:1])

OPAL_CHECK_DIRECTORIES

AS_CASE([$host_os], [mingw*], [windows=yes], [linux*], [windows=no],
        [AC_MSG_ERROR([libopal runs on Linux and Windows, not on $host_os])])
AM_CONDITIONAL([WINDOWS], [test "$windows" = yes])

dnl This comes first, since LT_INIT overwrites $enable_dlopen.
AC_ARG_ENABLE([dlopen],
              [AS_HELP_STRING([--disable-dlopen], [load no plugins, and build the components in])],
              [plugins=$enableval])

# ---- The compiler ----

AC_PROG_CC
OPAL_CHECK_SYSTEM
: "${ARFLAGS=cr}" "${AR_FLAGS=cr}"
AC_SUBST([ARFLAGS])
AM_PROG_AR
LT_INIT([disable-static win32-dll])

dnl Libtool would write the prefix into each binary, and a moved installation would then load the
dnl old library. The Makefile links with $ORIGIN instead.
hardcode_into_libs=no

AC_ARG_VAR([WERROR], [set to -Werror to make warnings errors])
AC_ARG_VAR([EMULATOR], [the command that runs the tests of a cross build])
AS_CASE([$windows,$build_os,$EMULATOR], [yes,linux*,], [EMULATOR='$(abs_srcdir)/test/windows/wine'])
AS_CASE(["$CC $CFLAGS"], [*-fsanitize=*address*], [SANITIZER=address],
        [*-fsanitize=*thread*], [SANITIZER=thread], [SANITIZER=])
AC_SUBST([SANITIZER])

# ---- The form of the library ----

AC_ARG_ENABLE([embedded],
              [AS_HELP_STRING([--enable-embedded],
                              [build only libopal.la, to be hidden inside another library])],
              [], [enable_embedded=no])

dnl A plugin links the shared library, so any other copy of libopal must load none.
AS_IF([test "$enable_embedded,$enable_static" != no,no], [
    AS_IF([test "$plugins" = yes],
          [AC_MSG_ERROR([a static or embedded libopal cannot load plugins; drop --enable-dlopen])])
    plugins=no])
: "${plugins=yes}"

AM_CONDITIONAL([EMBEDDED], [test "$enable_embedded" = yes])
AM_CONDITIONAL([SHARED], [test "$enable_embedded,$enable_shared" = no,yes])
AM_CONDITIONAL([DLOPEN], [test "$plugins" = yes])
AS_IF([test "$enable_embedded" = yes], [AC_CONFIG_FILES([GNUmakefile:mk/embedded.mk])])

included_ltdl=no
AS_IF([test "$plugins" = yes],
      [AC_CHECK_LIB([ltdl], [lt_dlopen], [AC_SUBST([LTDL_LIBS], [-lltdl])], [included_ltdl=yes])])
AS_IF([test "$included_ltdl" = yes],
      [AS_IF([test "$cross_compiling,$windows" = no,no || test ! -f "$srcdir/libltdl/configure"],
             [AC_MSG_ERROR([libltdl is missing; install libltdl-dev, or pass --disable-dlopen])])])
AM_CONDITIONAL([INCLUDED_LTDL], [test "$included_ltdl" = yes])

AS_IF([test "$windows" = yes], [components="shmem-windows transport-self job-singleton"],
      [components="shmem-mmap shmem-posix shmem-sysv transport-self transport-sm transport-tcp"
       components="$components job-local job-pmi job-singleton"])
OPAL_BUILT_IN_OPTION([$components])

# ---- Optional dependencies ----

PKG_PROG_PKG_CONFIG
dnl This machine's packages are of no use in a cross build.
AS_IF([test "$build" != "$host" && test -z "$PKG_CONFIG_LIBDIR$ac_cv_env_PKG_CONFIG_set"],
      [AS_CASE([$PKG_CONFIG], [*-pkg-config], [], [PKG_CONFIG=])])

OPAL_PKG_OPTION([hwloc], [device/hwloc], [libhwloc-dev 2.4 or newer], [hwloc >= 2.4])
OPAL_OPTION([opencl], [device/opencl], [ocl-icd-opencl-dev with headers of 2021 or newer],
            [AC_CHECK_DECL([CL_DEVICE_PCI_BUS_INFO_KHR], [found=yes], [], [[
#define CL_TARGET_OPENCL_VERSION 300
#include <CL/cl_ext.h>]])])
OPAL_OPTION([hsa], [device/hsa], [libhsa-runtime-dev 3.7 or newer],
            [AC_CHECK_DECL([HSA_AMD_AGENT_INFO_UUID], [found=yes], [],
                           [[#include <hsa/hsa_ext_amd.h>]])])
OPAL_PKG_OPTION([ucx], [transport/ucx], [libucx-dev 1.13 or newer], [ucx >= 1.13])
dnl Only the headers are used: tcp loads libssl.so.3 when it first needs it.
OPAL_PKG_OPTION([openssl], [encryption for tcp], [libssl-dev 3], [openssl >= 3 openssl < 4])
OPAL_PKG_OPTION([pmix], [job/pmix], [libpmix-dev 4 or newer], [pmix >= 4])
dnl Debian's pmix.pc gives a run-time path, though the library is also in the usual place.
AS_CASE([$PMIX_LIBS], [*'-Wl,-rpath -Wl,/usr/lib/'*],
        [AC_CHECK_LIB([pmix], [PMIx_Init], [PMIX_LIBS=-lpmix])])
dnl The plugin links the shared library, and needs the internal headers that Debian installs.
OPAL_OPTION([openmpi], [opal_mpirun], [libopenmpi-dev 4.1], [
    AS_IF([test "$enable_embedded,$enable_shared,$windows" = no,yes,no],
          [PKG_CHECK_MODULES([OPENMPI], [ompi-c >= 4.1 ompi-c < 4.2], [
        AS_IF([test -f "$($PKG_CONFIG --variable=includedir ompi-c)/openmpi/ompi/mca/pml/pml.h"],
              [found=yes])], [found=no])])])
OPAL_PKG_OPTION([jansson], [opal_info --json], [libjansson-dev 2.8 or newer], [jansson >= 2.8])
OPAL_OPTION([check], [the unit tests], [check 0.13 or newer], [
    PKG_CHECK_MODULES([CHECK], [check >= 0.13], [found=yes],
                      [AS_IF([test "$build" != "$host"], [
        found=yes included_check=yes CHECK_CFLAGS='-I$(srcdir)/test/support/cross'])])])
AM_CONDITIONAL([INCLUDED_CHECK], [test "$included_check" = yes])

# ---- Built-in components ----

AS_IF([test "$windows" = no],
      [components="$components device-cuda"
       test "$have_hwloc" = no || components="$components device-hwloc"
       test "$have_opencl" = no || components="$components device-opencl"
       test "$have_hsa" = no || components="$components device-hsa"
       test "$have_ucx" = no || components="$components transport-ucx"
       test "$have_pmix" = no || components="$components job-pmix"])
OPAL_BUILT_IN([$components])

AC_CONFIG_FILES([Makefile])
AC_OUTPUT
AC_MSG_NOTICE([libopal $VERSION will be installed in $prefix, with:$opal_summary])
