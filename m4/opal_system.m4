# OPAL_CHECK_SYSTEM
#
# Refuses now a compiler, C library or tool that the build would fail on later.
AC_DEFUN([OPAL_CHECK_SYSTEM], [
AC_MSG_CHECKING([whether $CC is gcc 8, clang 7 or newer])
AC_COMPILE_IFELSE([AC_LANG_PROGRAM([[
#if defined __clang__ ? __clang_major__ < 7 : __GNUC__ < 8
#error too old
#endif
#include <stdatomic.h>]])], [AC_MSG_RESULT([yes])], [
    AC_MSG_RESULT([no])
    AC_MSG_ERROR([libopal needs gcc 8 or clang 7, or a newer one; name it with CC=])])

AS_IF([test "$(realpath --canonicalize-missing --no-symlinks --relative-to=/a /b 2>&1)" != ../b],
      [AC_MSG_ERROR([the build needs the realpath of GNU coreutils 8.23 or newer])])

AS_IF([test "$windows" = no], [
    AC_CHECK_HEADER([linux/futex.h], [],
                    [AC_MSG_ERROR([the kernel's headers are missing; install linux-libc-dev])])
    dnl glibc 2.28 and musl 1.1.20 were the first with this constant.
    AC_CHECK_DECL([SHM_STAT_ANY], [],
                  [AC_MSG_ERROR([libopal needs glibc 2.28 or a newer one, or a recent musl])], [[
#define _GNU_SOURCE
#include <sys/shm.h>]])
    dnl Before glibc 2.34 these have libraries of their own.
    AC_SEARCH_LIBS([dladdr], [dl])
    AC_SEARCH_LIBS([shm_open], [rt])])
])
