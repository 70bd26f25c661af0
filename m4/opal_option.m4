# OPAL_SUMMARY(WHAT, STATE)
#
# Adds a line to what configure prints last.
AC_DEFUN([OPAL_SUMMARY], [
opal_summary="$opal_summary
  $(printf '%-24s %s' "$1" "$2")"
])

# OPAL_OPTION(NAME, PURPOSE, PACKAGE, TEST)
#
# An optional dependency, with --with-NAME and --without-NAME. TEST is shell code that sets
# found=yes. Sets have_NAME and the conditional WITH_<NAME>, and adds a line to the summary.
# A PURPOSE with a slash is a component's name.
AC_DEFUN([OPAL_OPTION], [
AC_ARG_WITH([$1], [AS_HELP_STRING([--with-$1], [$2 (default: if $3 is installed)])],
            [], [with_$1=check])
found=no
m4_bmatch([$2], [/], [OPAL_IF_LEFT_OUT([$2], [
AS_CASE([$with_$1], [check], [with_$1=left_out], [yes],
        [AC_MSG_ERROR([--with-$1 was given, but this build loads no plugins and $2 is not built in;
see --enable-mca-static])])])])
AS_CASE([$with_$1], [no|left_out], [], [yes|check], [$4],
        [AC_MSG_ERROR([--with-$1 takes no directory; set PKG_CONFIG_PATH or CPPFLAGS instead])])
AS_IF([test "$with_$1,$found" = yes,no],
      [AC_MSG_ERROR([--with-$1 was given, but $1 is missing or too old; install $3])])
AS_IF([test "$found" = yes], [state=yes],
      [test "$with_$1" = no], [state="no (--without-$1)"],
      [test "$with_$1" = left_out], [state="no (neither a plugin nor built in)"],
      [state="no (needs $3)"])
have_$1=$found
OPAL_SUMMARY([$2], [$state])
AM_CONDITIONAL(m4_toupper([WITH_$1]), [test "$found" = yes])
])

# OPAL_PKG_OPTION(NAME, PURPOSE, PACKAGE, MODULE)
#
# The same for a pkg-config module; also sets <NAME>_CFLAGS and <NAME>_LIBS.
AC_DEFUN([OPAL_PKG_OPTION], [
OPAL_OPTION([$1], [$2], [$3], [PKG_CHECK_MODULES(m4_toupper([$1]), [$4], [found=yes], [found=no])])
])
