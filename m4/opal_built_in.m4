# Components are written as FRAMEWORK-NAME here, and $plugins is no if none can be loaded.

# OPAL_BUILT_IN_OPTION(DEFAULT)
#
# Sets $wanted from --enable-mca-static. DEFAULT lists what is built in when that has no list.
AC_DEFUN([OPAL_BUILT_IN_OPTION], [
AC_ARG_ENABLE([mca-static],
              [AS_HELP_STRING([--enable-mca-static@<:@=LIST@:>@],
                              [build components into the library: FRAMEWORK-NAME or FRAMEWORK, with
                               commas (default: all that have no dependency)])],
              [], [AS_IF([test "$plugins" = no], [enable_mca_static=yes])])
AS_CASE([$enable_mca_static], [yes], [wanted="$1"], [no], [wanted=],
        [wanted=$(echo "$enable_mca_static" | tr ,/ ' -')])
])

# OPAL_IF_LEFT_OUT(FRAMEWORK/NAME, ACTION)
#
# Runs ACTION if that component could be neither loaded nor built in.
AC_DEFUN([OPAL_IF_LEFT_OUT], [
component=$(echo $1 | tr / -)
AS_CASE(["$plugins $component $wanted "], [yes*], [],
        [*" $component"*" $component "* | *" ${component%-*} "*], [], [$2])
])

# OPAL_BUILT_IN(AVAILABLE)
#
# Substitutes BUILT_IN: the wanted components, each as FRAMEWORK_NAME.
AC_DEFUN([OPAL_BUILT_IN], [
chosen=
for item in $wanted; do
    matches=
    for component in $1; do
        AS_CASE([$component], ["$item" | "$item"-*], [matches="$matches $component"])
    done
    AS_IF([test -z "$matches"],
          [AC_MSG_ERROR([--enable-mca-static: this build has no $item; it has $1])])
    chosen="$chosen$matches"
done
chosen=$(echo $(printf '%s\n' $chosen | sort -u))
AS_IF([test "$plugins,$chosen" = no,],
      [AC_MSG_ERROR([with no plugins and none built in, libopal would have no components])])

AC_SUBST([BUILT_IN], [$(echo "$chosen" | tr - _)])
OPAL_SUMMARY([built-in components], [${chosen:-none}])
AS_IF([test "$plugins" = yes], [state=yes],
      [state="no: components that are not built in are left out"])
OPAL_SUMMARY([plugins], [$state])
])
