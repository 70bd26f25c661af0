AC_PREREQ([2.69])
AC_INIT([libopal], [0.1.0])
AC_CONFIG_SRCDIR([opal/include/opal.h])
AC_CONFIG_AUX_DIR([build-aux])
AC_CONFIG_MACRO_DIRS([m4])
AC_CANONICAL_HOST
AM_INIT_AUTOMAKE([1.16 foreign subdir-objects -Wall -Wno-portability tar-ustar])
AM_SILENT_RULES([yes])

AC_PROG_CC
: "${ARFLAGS=cr}" "${AR_FLAGS=cr}"
AC_SUBST([ARFLAGS])
AM_PROG_AR
LT_INIT([disable-static dlopen win32-dll])

dnl Libtool would write the prefix into each binary, and a moved installation would then load the
dnl old library. The Makefile links with $ORIGIN instead.
hardcode_into_libs=no

AS_CASE([$host_os], [mingw*], [windows=yes], [linux*], [windows=no],
        [AC_MSG_ERROR([libopal runs on Linux and Windows, not on $host_os])])
AM_CONDITIONAL([WINDOWS], [test "$windows" = yes])

AC_CHECK_LIB([ltdl], [lt_dlopen], [AC_SUBST([LTDL_LIBS], [-lltdl])],
             [AC_MSG_ERROR([libltdl is missing; install libltdl-dev])])

PKG_PROG_PKG_CONFIG
OPAL_PKG_OPTION([hwloc], [device/hwloc], [libhwloc-dev], [hwloc >= 2.4])
OPAL_OPTION([opencl], [device/opencl], [ocl-icd-opencl-dev],
            [AC_CHECK_HEADER([CL/cl.h], [found=yes], [], [#define CL_TARGET_OPENCL_VERSION 300])])
OPAL_OPTION([hsa], [device/hsa], [libhsa-runtime-dev], [AC_CHECK_HEADER([hsa/hsa.h], [found=yes])])
OPAL_PKG_OPTION([ucx], [transport/ucx], [libucx-dev], [ucx >= 1.13])
OPAL_PKG_OPTION([pmix], [job/pmix], [libpmix-dev], [pmix >= 3])
OPAL_PKG_OPTION([jansson], [opal_info --json], [libjansson-dev], [jansson])
OPAL_PKG_OPTION([check], [the unit tests], [check], [check])

AC_CONFIG_FILES([Makefile opal.pc])
AC_OUTPUT
AC_MSG_NOTICE([libopal $VERSION will be installed in $prefix, with:$opal_summary])
